import itertools
import re
import tempfile
from importlib import metadata
from pathlib import Path

import pytest

from asyncreader import ops, sources
from tests.cli.support import save, use_reader


def samples(result):
    return int(re.search(r"samples/s: (\d+) in", result.out)[1])


def test_the_demo_reports_and_leaves_nothing(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    result = cli("demo", "--images", 12, "--seconds", 0)
    assert (result.status, result.err, samples(result)) == (0, "", 12)
    assert "starved" in result.out and "Verdict: " in result.out and "\x1b" not in result.out
    assert not list(tmp_path.iterdir())


def test_the_demo_keeps_its_images_on_request(cli):
    cli("demo", "--images", 12, "--seconds", 0, "--workers", 0, "--keep", "shapes")
    kept = sources.ImageFolder("shapes")
    assert (len(kept), len(kept.classes)) == (12, 6)
    assert cli("demo", "--keep", "shapes").status == 2


@pytest.mark.parametrize(
    ("limits", "expected"),
    [("", 6), ("--epochs 3", 18), ("--batches 3", 10), ("--epochs 1 --batches 9", 6)],
)
def test_a_run_ends_at_its_first_limit(cli, photos, limits, expected):
    result = cli("run", photos / "list.txt", "-b", 4, "-w", 0, "--size", 16, *limits.split())
    assert (result.status, samples(result)) == (0, expected)
    assert "image float32[4, 3, 16, 16]" in result.out


def test_a_slow_step_makes_the_consumer_the_bottleneck(cli, photos):
    result = cli("run", photos, "-b", 1, "-w", 0, "--size", 8, "--step-ms", 150)
    assert "the consumer is the bottleneck" in result.out


def test_an_endless_stream_can_be_run(cli, monkeypatch):
    config = use_reader(monkeypatch, ({"x": x} for x in itertools.count()), [])
    assert samples(cli("run", config, "--batches", 5, "-w", 0)) == 20


def test_a_run_without_a_good_sample_ends(cli, tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"")
    result = cli("run", ".", "--seconds", 600, "-w", 0)
    assert result.status == 1 and "No batch" in result.out and "a.jpg" in result.out


def test_too_few_samples_for_a_batch(cli, monkeypatch):
    result = cli("run", use_reader(monkeypatch, [{"x": 1}] * 3, [], drop_last=True))
    assert result.status == 2 and "3 samples. Lower --batch-size" in result.err


def test_a_config_takes_its_mode_and_overrides(cli, photos, tmp_path):
    (tmp_path / "model.yaml").write_text(
        "VALID: {batch_size: 2, data_dir: photos, file_list: gone.txt, transforms: "
        "[DecodeImage: {}, ResizeImage: {size: 8}]}\nuse_gpu: false"
    )
    overrides = ["-o", "VALID.file_list=photos/list.txt", "-o", "VALID.batch_size=3"]
    result = cli("run", "model.yaml", "--mode", "valid", "-w", 0, *overrides)
    assert samples(result) == 6 and "uint8[3, 8, 8, 3]" in result.out


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("run gone.txt", "gone.txt does not exist"),
        ("check gone.yaml", "gone.yaml does not exist"),
        ("check photos/red/0.png", "is an image"),
        ("check train-{0..3}.tar.gz", "No shard is found at train-0.tar.gz"),
        ("run train.PARQUET", "No shard is found"),
        ("run photos/list.txt --root photos/red", "is not the root"),
        ("run photos/list.txt -o a=1", "--override is for a config"),
        ("run photos --root x", "--root is for a list"),
        ("run photos --mode eval", "'valid'"),
        ("run photos --batch-size 0", "--batch-size"),
        ("run photos --step-ms nan", "--step-ms"),
        ("run photos --cache lots", "lots"),
        ("run photos/red --mix mixup", "needs labels"),
        ("run broken.yaml", "broken.yaml:"),
        ("check photos --clean gone/list.txt", "gone/list.txt"),
        ("check photos --timeout 1 -w 0", "worker processes"),
        ("preview photos --output photos/list.txt", "must end in .png"),
        ("preview photos --output gone/a.png", "gone/a.png"),
        ("preview photos --font photos/list.txt", "not a font"),
        ("preview photos -o a.png", "--output a.png"),
        ("check", "TARGET"),
        ("chekc", "chekc"),
    ],
)
def test_a_mistake_is_one_line(cli, photos, tmp_path, arguments, named):
    (tmp_path / "broken.yaml").write_text("a: [1\n")
    result = cli(*arguments.split())
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert result.err.startswith("error: ") and named in result.err


@pytest.mark.parametrize("command", ["run", "check", "preview"])
def test_names_are_printed_as_text(cli, tmp_path, command):
    name = "[bold]:smile:\x1b[31m\u202e\udcff\n"
    save(tmp_path / "in" / name / "good.png")
    (tmp_path / "in" / name / "bad.png").write_bytes(b"")
    result = cli(command, "in")
    assert r"[bold]:smile:\x1b[31m\u202e\udcff\n/bad.png" in result.out
    assert not {"\x1b", "\u202e"} & set(result.out + cli(command, "in", name).err)


def test_a_users_own_failure_has_no_traceback(cli, photos, monkeypatch):
    chain = [ops.Decode(), lambda sample, ctx: 1 / 0]
    result = cli("run", use_reader(monkeypatch, sources.ImageFolder(photos), chain), "-w", 0)
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert "blue/0.png" in result.err and "ZeroDivisionError" in result.err


def test_the_manuals_commands_run(cli):
    manual = (Path(__file__).parents[2] / "docs/command-line.md").read_text()
    commands = re.findall(r"^asyncreader (.*)", manual, re.MULTILINE)
    assert len(commands) == 4
    for command in commands:
        smaller = ["--images", 24, "--seconds", 0] if command.startswith("demo") else []
        assert cli(*command.split(), *smaller).status == 0


def test_help_and_version(cli):
    assert cli("--version") == (0, f"asyncreader {metadata.version('asyncreader')}\n", "")
    for command in ("demo", "run", "check", "preview"):
        assert command in cli().out
        result = cli(command, "--help")
        assert result.status == 0 and f"Usage: asyncreader {command}" in result.out
        assert result.out.isascii() and "\x1b" not in result.out
