import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asyncreader import ConfigError, config

ALIASED = "Train: &both\n  batch_size: 8\n  ops:\n    - Flip:\n    - Crop: {size: 4}\nEval: *both\n"


def write(folder, text, name="c.yaml", encoding="utf-8"):
    (folder / name).write_bytes(text.encode(encoding))
    return folder / name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.yaml", "名: café\r\nb: !!python/tuple [1]\r\n"),
        ("c.json", '{"名": "café",\r\n\t"b": [1]}'),
    ],
)
def test_files_as_people_save_them(tmp_path, name, text, encoding):
    assert config.load(write(tmp_path, text, name, encoding)) == {"名": "café", "b": [1]}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.yaml", "a: 1\nb: c: d\n", ":2: not valid YAML"),
        ("c.yaml", "a: [1,\nb: 2\n", ":3: .* on line 1"),
        ("c.yaml", "a:\n\tb: 1\n", ":2: .*not tabs"),
        ("c.yaml", "a: é\nb: \x01\n", ":2: not valid YAML"),
        ("c.yaml", "a: 1\nb: 2024-13-45\n", ":2: .*timestamp"),
        ("c.yaml", "a: 1\nb: !!python/name:os.getcwd\n", ":2: .*python/name"),
        ("c.yaml", "a: &a\n  b: *a\n", r":2: the alias \*a is inside"),
        ("c.yaml", "a: 1" + ":1" * 1000, ":1: .*longer than 1,000"),
        ("c.yaml", "[" * 5000, ":1: .*nest"),
        ("c.yaml", "- " * 101, ":1: the YAML is nested"),
        ("c.yaml", "# nothing\n", " is empty"),
        ("c.yaml", "a.jpg 1\n", ": expected keys and values"),
        ("c.json", '{"a": 1,\n"b" 2}', ":2: not valid JSON"),
        ("c.yaml", "é: 1\na:\n\xa0\xa0b: 1\n", ":3: the indentation .*no-break"),
        ("c.yaml", "a:\n  b:\xa01\n  c: 2\n", ":3: .*no-break"),
        ("c.yaml", "```yaml\na: 1\n```\n", ":1: .*Markdown"),
        ("c.json", "\n", " is empty"),
        ("c.json", '// note\n{"a": 1}', ":1: .*no comments"),
        ("c.json", '{"a": 1,}', ":1: .*comma"),
        ("c.json", "[" * 100_000, ": the JSON is nested"),
    ],
    ids=lambda value: value[:20],
)
def test_errors_name_file_and_line(tmp_path, name, text, message):
    with pytest.raises(ConfigError, match=name + message):
        config.load(write(tmp_path, text, name))


def test_limits_are_adjustable(tmp_path):
    path = write(tmp_path, ALIASED)
    assert config.load(path, max_bytes=len(ALIASED), max_nodes=29)["Eval"]["batch_size"] == 8
    with pytest.raises(ConfigError, match="max_bytes"):
        config.load(path, max_bytes=len(ALIASED) - 1)
    with pytest.raises(ConfigError, match=r"c.yaml:6: .*max_nodes"):
        config.load(path, max_nodes=28)


def test_runaway_aliases_are_refused(tmp_path):
    text = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
    with pytest.raises(ConfigError, match="max_nodes"):
        config.load(write(tmp_path, text))


@pytest.mark.parametrize("value", ["x" * 100_000, f"[{'x' * 100_000}]"], ids=["text", "list"])
def test_aliases_of_long_text_are_refused(tmp_path, value):
    assert len(config.load(write(tmp_path, f"a: &a {value}\nb: [{'*a,' * 100}]"))["b"]) == 100
    path = write(tmp_path, f"a: &a {value}\nb: [{'*a,' * 200}]")
    with pytest.raises(ConfigError, match=r"c.yaml:2: .*16,777,216 characters.*max_bytes"):
        config.load(path)
    assert len(config.load(path, max_bytes=1 << 23)["b"]) == 200


def test_overrides_change_one_place_only(tmp_path):
    original = config.load_yaml(write(tmp_path, ALIASED))
    before = copy.deepcopy(original)
    as_dict = {"Train.batch_size": 2, "Train.ops.0.Flip.p": "a=b", "Train.ops.-1.Crop.size": [1, 2]}
    for overrides in (as_dict, [f"{key}={value}" for key, value in as_dict.items()]):
        changed = config.load(original, overrides)
        assert changed["Train"] == {
            "batch_size": 2,
            "ops": [{"Flip": {"p": "a=b"}}, {"Crop": {"size": [1, 2]}}],
        }
        assert changed["Eval"] == before["Eval"]
        assert original == before


@pytest.mark.parametrize(
    ("text", "value"),
    [("true", True), ("", None), (",", ","), ("C:\\data", "C:\\data"), ("1./255.", "1./255.")],
)
def test_override_values(text, value):
    assert config.load({}, f"a={text}") == {"a": value}


def test_plus_adds_any_key():
    assert config.load({"weight": 1}, ["+weights.a=2"]) == {"weight": 1, "weights": {"a": 2}}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("Trian.batch_size=1", "has no 'Trian'. Did you mean 'Train'"),
        ("Train.batch_sise=1", "Train has no 'batch_sise'. Did you mean 'batch_size'"),
        ("Train.ops.2.x=1", "Train.ops has 2 items"),
        ("Train.ops.Flip=1", "Train.ops is a list"),
        ("Train.batch_size.x=1", "Train.batch_size is 8"),
        ("Train..x=1", "empty key"),
        ("Train.batch_size", "key=value"),
        ("Train.ops=[1", "not valid YAML"),
    ],
)
def test_bad_overrides(tmp_path, override, message):
    with pytest.raises(ConfigError, match=f"c.yaml: .*{message}"):
        config.load(write(tmp_path, ALIASED), [override])


WORDS = [
    "a",
    ": ",
    "- ",
    "&x ",
    "*x",
    "<<",
    "? ",
    "!!int ",
    "!!set ",
    "!!binary ",
    "0x_",
    "=",
    "---",
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*WORDS, *"[]{},\n\t '\"\\1%"]), max_size=12).map("".join))
def test_any_yaml_gives_a_config_or_our_error(tmp_path_factory, text):
    try:
        assert config.load(write(tmp_path_factory.getbasetemp(), text)).file.endswith("c.yaml")
    except ConfigError as error:
        assert "c.yaml" in str(error)


def test_a_key_given_twice_in_json_is_refused(tmp_path):
    (path := tmp_path / "videos.json").write_text('{"a": {"n": 1},\n"b": {"n": 2},\n"a": {}}')
    with pytest.raises(ConfigError, match=r"videos\.json:3: the key 'a' is given twice"):
        config.load_json(path)
