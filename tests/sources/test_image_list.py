import csv
import io
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from asyncreader import ConfigError
from asyncreader.sources import ImageList
from asyncreader.sources.lists.layout import Layout

CLEAN = [("x/a.jpg", 3), ("x/b.JPEG", 0), ("c.png", 12)]


def parse(folder, text, **options):
    path = folder / "list.txt"
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return ImageList(path, "/data", check_root=False, **options)


def rows(source):
    return [(record["path"].removeprefix("/data/"), record.get("label")) for record in source]


def spell(template, head=""):
    return head + "".join(template.format(*row, n) + "\n" for n, row in enumerate(CLEAN))


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize(
    "text",
    [
        *map(spell, ["{} {}", "  {}   {} \t", "{}\t{}", "{},{}", "{}, {}", "{} ; {}", "{}|{}"]),
        *map(spell, ['"{}","{}"', '"{}" {}', "'{}' '{}'", "'{}',{}", "{},{},,", "{}\t{}\t"]),
        *map(spell, ["{} {}.0", "{} {:.18e}", "{} {:+04}", "{} {}\r\n", "{},{}\n,"]),
        *map(spell, ["{}\u00a0{}", "{}\u3000{}", "# a note\n{} {}", "\ufeff{} {}"]),
        spell("{} {}").replace(" ", "\t", 1),
        spell("{} {}").replace("/", "\\").rstrip(),
        spell("{} {}", "path label\n"),
        spell("{} {}", "Training set 2024\n\n"),
        spell("{} {}", "3\n"),
        spell("{},{}", "Exported 12/03/2024,\n,\n文件,类别\n"),
        spell("{};{}", "sep=;\nfile;class\n"),
        spell("{},{}", "path,label\n") + "path,label\n",
        spell("{},{}", "```csv\npath,label\n") + "Total,15\n```",
        spell("{1},{0}", "label,path\n"),
        spell("{2}\t{0}\t{1}", "\tpath\tlabel\n"),
        spell("{1} {0}", "label path\n"),
        spell("{2},{0},{1}", ",path,label\n"),
        spell("{2},{0},640,{1}", "id,filename,width,class_id\n"),
    ],
)
def test_every_form_gives_the_clean_list(tmp_path, text):
    source = parse(tmp_path, text)
    assert rows(source) == CLEAN
    assert source.classes is None
    assert source.fingerprint() == parse(tmp_path, spell("{} {}")).fingerprint()


@pytest.mark.parametrize("template", ["{} {}", "{},{}", "{}\t{}", "{};{}", '"{}",{}'])
@pytest.mark.parametrize(
    "name",
    [
        "my photo 2.jpg",
        "猫/图 片.jpg",
        "Paris, France.jpg",
        "a;b.png",
        "it's.jpg",
        "#1.jpg",
        "x.jpg 2.jpg",
    ],
)
def test_awkward_names(tmp_path, template, name):
    for expected in ([(name, 1), *CLEAN], [*CLEAN, (name, 1)], [(name, 1)]):
        text = "\n".join(template.format(*row) for row in expected)
        assert rows(parse(tmp_path, text)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a 1\nb 2\n", [("a", 1), ("b", 2)]),
        ("id,label\n0007,1\n0008,2\n", [("0007", 1), ("0008", 2)]),
        ("id,breed\n0a1,pug\n0b2,boxer\n", [("0a1", 1), ("0b2", 0)]),
        ("x/a 1\nb.jpg 2\n", [("x/a", 1), ("b.jpg", 2)]),
        ("a 1\nb.jpg 2\n", [("a", 1), ("b.jpg", 2)]),
        ("a.jpg -1\n", [("a.jpg", -1)]),
    ],
)
def test_names_without_extensions(tmp_path, text, expected):
    assert rows(parse(tmp_path, text)) == expected


@pytest.mark.parametrize("head", ["", "filename\n", "My pictures\n"])
@pytest.mark.parametrize("template", ["{}", '"{}"', "{},"])
def test_no_labels(tmp_path, head, template):
    names = ["a 1.jpg", "b, c.jpg", "d.jpg"]
    source = parse(tmp_path, head + "\n".join(map(template.format, names)), delimiter=" ")
    assert list(source) == [{"path": f"/data/{name}"} for name in names]
    assert source.labels is None


@pytest.mark.parametrize("head", ["", "image class\n"])
def test_class_names_are_numbered_in_sorted_order(tmp_path, head):
    source = parse(tmp_path, head + "a.jpg tabby cat\nb c.jpg dog\nd.jpg tabby cat\n")
    assert rows(source) == [("a.jpg", 1), ("b c.jpg", 0), ("d.jpg", 1)]
    assert source.classes == ["dog", "tabby cat"]


def test_composed_and_decomposed_names_are_one_class(tmp_path):
    source = parse(tmp_path, "a.jpg \u00e9meu\nb.jpg e\u0301meu\nc.jpg a\nd.jpg A")
    assert (source.labels.tolist(), source.classes) == ([2, 2, 1, 0], ["A", "a", "\u00e9meu"])


def test_given_classes_fix_the_numbers(tmp_path):
    assert rows(parse(tmp_path, "a.jpg 7\nb.jpg A", classes=["A", "B", "7"])) == [
        ("a.jpg", 2),
        ("b.jpg", 0),
    ]
    numbered = parse(tmp_path, "a.jpg 1", classes=["cat", "dog"])
    assert (rows(numbered), numbered.classes) == ([("a.jpg", 1)], ["cat", "dog"])
    with pytest.raises(ConfigError, match=r"list.txt:2: the label 'emu' is not in `classes`"):
        parse(tmp_path, "a.jpg cat\nb.jpg emu", classes=["cat"])


def test_given_delimiter_and_extra_fields(tmp_path):
    assert rows(parse(tmp_path, spell("{}::{}"), delimiter="::")) == CLEAN
    for template in ("{} {} 99", "{},{},note", "{} {} mask.png"):
        assert rows(parse(tmp_path, spell(template), ignore_extra=True)) == CLEAN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.jpg 1\n\nb.jpg\nc.jpg 2", ":3: the label is missing"),
        ("a.jpg\nb.jpg 1\nc.jpg 2", ":1: the label is missing"),
        ("a.jpg cat\nmy b.jpg\nc.jpg dog", ":2: the label is missing"),
        ("a.jpg\nb.jpg\nc.jpg 2", ":3: the line has a label"),
        ("a.jpg\nb.jpg\nc.jpg,2", ":3: the line has a label"),
        ("a.jpg,1\nb.jpg,\n", ":2: the label is missing"),
        ("a.jpg,1\n,2\n", ":2: the line names no file"),
        ("a.jpg 1\nb.jpg 1.5", ":2: the label '1.5' is not plainly a whole number"),
        ("a.jpg;1\nb.jpg;1.000", ":2: the label '1.000' is not plainly"),
        ("a.jpg\t1,0,1", ":1: the label '1,0,1' is not plainly"),
        ("a.jpg 1\nb.jpg NaN", ":2: the label 'NaN' is not a number, as '1' on line 1"),
        ("a.jpg l\nb.jpg 1", ":2: the label '1' is not a class name, as 'l' on line 1"),
        ("a.jpg cat\nb.jpg Cat", ":2: the label 'Cat' looks like another spelling of 'cat'"),
        ("a.jpg 1 2", ":1: there are 2 fields after 'a.jpg'.*ignore_extra"),
        ('a.jpg,1\n"b.jpg,2\nc.jpg",3', ":2: a quotation mark is not closed"),
        ("path,x,y\na.jpg,1,2", ":1: the header does not tell"),
        ("\n\n", " lists no images"),
        ("path,label\n", " lists no images"),
    ],
)
def test_unclear_lists_name_the_line_and_the_cause(tmp_path, text, message):
    with pytest.raises(ConfigError, match=f"list.txt{message}"):
        parse(tmp_path, text)


def test_is_an_ordinary_sequence(tmp_path):
    source = pickle.loads(pickle.dumps(parse(tmp_path, spell("{} {}\n", "path label\n"))))
    assert source[np.int64(1)] == source[-2] == {"path": "/data/x/b.JPEG", "label": 0}
    assert rows(source[::-1]) == CLEAN[::-1]
    assert source.locate(2) == f"{tmp_path}/list.txt:6"
    assert source.labels.tolist() == [3, 0, 12]
    assert not source.labels.flags.writeable
    with pytest.raises(IndexError):
        source[3]


def test_fingerprint_ignores_the_root_only(tmp_path):
    prints = [parse(tmp_path, text).fingerprint() for text in ("b.jpg 1", "a.jpg 2", "a.jpg 1")]
    assert len(set(prints)) == 3
    assert ImageList(tmp_path / "list.txt", "s3://bucket").fingerprint() == prints[-1]


def test_default_root(tmp_path, monkeypatch):
    touch(tmp_path, "lists/a.jpg", "a.jpg", "b.jpg")
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "lists" / "list.txt"
    path.write_text("a.jpg 0")
    assert ImageList("lists/list.txt")[0]["path"] == str(tmp_path / "lists" / "a.jpg")
    path.write_text("a.jpg 0\nb.jpg 1")
    assert ImageList("lists/list.txt")[0]["path"] == str(tmp_path / "a.jpg")


def test_wrong_root_is_refused_but_missing_files_are_not(tmp_path):
    touch(tmp_path, *(f"train/{n}.jpg" for n in range(450, 500)))
    path = tmp_path / "list.txt"
    path.write_text("".join(f"{n}.jpg 0\n" for n in range(500)))
    assert len(ImageList(path, tmp_path / "train")) == 500
    with pytest.raises(ConfigError, match=r"nowhere is not the root of .*does not exist"):
        ImageList(path, tmp_path / "nowhere")
    with pytest.raises(ConfigError, match=rf"0.jpg.*list.txt:1.*They are in {tmp_path}/train"):
        ImageList(path)


def test_absolute_names_and_urls_override_the_root(tmp_path):
    source = parse(tmp_path, "/other/a.jpg 1\nhttps://example.com/b.jpg?v=1 2\nc.jpg 3")
    assert [record["path"] for record in source] == [
        "/other/a.jpg",
        "https://example.com/b.jpg?v=1",
        "/data/c.jpg",
    ]


@pytest.mark.parametrize(
    ("root", "expected"),
    [
        ("https://example.com/set/", "https://example.com/set/x/%C3%A9%20%231%25.jpg"),
        ("http://example.com?sig=a/b", "http://example.com/x/%C3%A9%20%231%25.jpg?sig=a/b"),
        ("s3://bucket/set", "s3://bucket/set/x/é #1%.jpg"),
    ],
)
def test_url_root(tmp_path, root, expected):
    (tmp_path / "list.txt").write_bytes(".\\x\\é #1%.jpg 1".encode())
    assert ImageList(tmp_path / "list.txt", root)[0] == {"path": expected, "label": 1}


def test_long_list_is_compact(tmp_path):
    count = 200_000
    path = tmp_path / "list.txt"
    path.write_text(
        "".join(f"train/n{n % 999:08}/{n:09}.JPEG c{-n % 999:03}\n" for n in range(count))
    )
    tracemalloc.start()
    try:
        source = ImageList(path, check_root=False)
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 1.5 * path.stat().st_size
    assert np.array_equal(source.labels, -np.arange(count) % 999)
    assert source[-1]["path"].endswith("/000199999.JPEG")
    assert source.locate(count - 1).endswith(":200000")


STEMS = st.text("ab1 ,;'\"图é#-/", max_size=6).map(lambda stem: f"n{stem}.jpg")


@settings(max_examples=300)
@given(
    st.lists(st.tuples(STEMS, st.integers(-1, 2**63 - 1)), min_size=1, max_size=6),
    st.sampled_from(" \t,;"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    st.booleans(),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_reads_what_csv_writes(tmp_path_factory, expected, delimiter, quoting, header, encoding):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
    writer.writerows([("path", "label")] * header + expected)
    assert rows(parse(tmp_path_factory.getbasetemp(), text.getvalue().encode(encoding))) == expected


WORDS = ["a.jpg", "path", "label", "3", "1e99", ".", "#", "/", "²", "\x1c", *" \t,;|\"'\\\n\n\r"]


@settings(max_examples=600)
@given(
    st.binary(max_size=30) | st.lists(st.sampled_from(WORDS), max_size=20).map("".join),
    st.sampled_from([None, " ", ",", '"', "::"]),
    st.booleans(),
)
@example("a.jpg " + "9" * 5000, None, False)
@example('"' + "a" * 200_000 + '",1', None, False)
@example("total" + " " * 60_000 + "x", None, False)
@example("a.jpg?" * 10_000 + '"x', None, False)
def test_any_input_gives_a_result_or_our_error(tmp_path_factory, text, delimiter, ignore_extra):
    folder = tmp_path_factory.getbasetemp()
    try:
        source = parse(folder, text, delimiter=delimiter, ignore_extra=ignore_extra)
    except ConfigError as error:
        assert "list.txt" in str(error)
    else:
        assert all(name for name, _ in rows(source))
        assert source.labels is None or len(source.labels) == len(source)


FIELDS = st.sampled_from(["a.jpg", "b c.PNG", "x,y.jpg", "3", "3.0", "big cat", "Total", "#", ""])
CELLS = st.builds(str.format, st.sampled_from(["{}", "{}", "{}", '"{}"', "'{}'", " {} "]), FIELDS)


@settings(max_examples=600)
@given(
    st.lists(st.lists(CELLS, min_size=1, max_size=3), min_size=1, max_size=2),
    st.sampled_from([None, " ", "\t", ","]),
    st.sampled_from([None, None, (1, 0)]),
    st.booleans(),
)
def test_fast_splitting_agrees_with_the_careful_one(table, delimiter, columns, ignore_extra):
    lines = list(filter(str.strip, map((delimiter or " ").join, table)))
    columns = (delimiter and columns) or ()
    layout = Layout(delimiter, ignore_extra=ignore_extra, suffix=".jpg", columns=columns)
    if lines and (fast := layout.split_all(lines)):
        assert list(map(layout.split, lines)) == list(map(list, zip(*fast, strict=True)))
