import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.cli.support import COLOURS, watch_cards
from tests.remote.server import Server
from tests.remote.tars import pack


def png(colour):
    file = io.BytesIO()
    Image.new("RGB", (40, 30), colour).save(file, "PNG")
    return file.getvalue()


PICTURES = [png(colour) for colour in COLOURS.values()]


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def archive(pictures):
    pairs = [[(f"{n}.png", data), (f"{n}.cls", b"%d" % n)] for n, data in enumerate(pictures)]
    return pack(member for pair in pairs for member in pair)


def write(folder, kind, name, pictures):
    """A shard whose labels count from 0."""
    folder.mkdir(exist_ok=True)
    path, labels = folder / f"{name}.{kind}", list(range(len(pictures)))
    if kind == "tar":
        path.write_bytes(archive(pictures))
    elif kind == "parquet":
        images = [{"bytes": data, "path": "a.png"} for data in pictures]
        pq.write_table(pa.table({"image": images, "label": labels}), path)
    else:
        for label, data in enumerate(pictures):
            (folder.parent / f"{name}{label}.png").write_bytes(data)
        path.write_bytes(jsonl({"path": f"../{name}{n}.png", "label": n} for n in labels))
    return path


EACH_FORMAT = pytest.mark.parametrize("kind", ["tar", "parquet", "jsonl"])


@EACH_FORMAT
@pytest.mark.parametrize("target", ["shards", "shards/*", "shards/{a,b}.KIND"])
def test_run(cli, tmp_path, kind, target):
    for name in "ab":
        write(tmp_path / "shards", kind, name, PICTURES)
    done = cli("run", target.replace("KIND", kind), "--size", 16, "-b", 6, "--epochs", 2)
    assert (done.status, done.err) == (0, "")
    assert "float32[6, 3, 16, 16]" in done.out and "samples/s: 12 in" in done.out


@EACH_FORMAT
def test_check_goes_on_past_bad_records_and_broken_shards(cli, tmp_path, kind):
    folder = tmp_path / "shards"
    write(folder, kind, "a", [b"damaged", *PICTURES])
    (folder / f"b.{kind}{'.gz' * (kind == 'jsonl')}").write_bytes(b"")
    write(folder, kind, "c", [*PICTURES, b"damaged"])
    done = cli("check", folder, "--json", "--workers", int(kind == "tar"))
    report = done.report
    assert (done.status, report["samples"], report["good"]) == (1, 8, 6)
    assert [bad["sample"] for bad in report["bad"]] == [0, 7]
    names = ["a0.png", "c3.png"] if kind == "jsonl" else [f"a.{kind}", f"c.{kind}"]
    assert all(name in bad["path"] for name, bad in zip(names, report["bad"], strict=True))
    assert [f"b.{kind}" in shard["path"] for shard in report["broken_shards"]] == [True]
    assert (report["formats"], report["sizes"]["width"]["max"]) == ({"PNG": 6}, 40)
    assert [each["count"] for each in report["classes"]] == [1, 2, 2, 1]
    assert "6 good, 2 bad, 1 broken shard." in cli("check", folder).out


@EACH_FORMAT
def test_preview(cli, tmp_path, monkeypatch, kind):
    path, cards = write(tmp_path / "shards", kind, "a", PICTURES), watch_cards(monkeypatch)
    (tmp_path / "classes.txt").write_text("\n".join(COLOURS))
    done = cli("preview", path, "--mode", "valid", "--size", 16, "--classes", "classes.txt")
    assert (done.status, [card.caption for card in cards]) == (0, [[name] for name in COLOURS])
    assert ("a2.png" if kind == "jsonl" else f"a.{kind}") in done.out
    assert (tmp_path / "preview.png").exists()


@pytest.mark.parametrize("name", ["t.jsonl", "t.json.gz", "t.tar", "t.parquet"])
def test_text_is_taken_as_it_is(cli, tmp_path, name):
    texts = ["first\x1b", "second"]
    content = jsonl({"txt": text} for text in texts)
    if name == "t.tar":
        content = pack((f"{n}.txt", text.encode()) for n, text in enumerate(texts))
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    if name == "t.parquet":
        pq.write_table(pa.table({"txt": texts}), name)
    assert "samples/s: 2 in" in cli("run", name).out
    assert "2 good, 0 bad." in cli("check", name).out
    shown = cli("preview", name)
    assert (shown.status, "second" in shown.out, "\x1b" in shown.out) == (0, True, False)
    assert not (tmp_path / "preview.png").exists()


def test_every_bad_line_is_counted(cli, tmp_path):
    (tmp_path / "t.jsonl").write_bytes(jsonl([{"n": 1}] * 70) + b"{\n" * 1500)
    report = cli("check", "t.jsonl", "--json").report
    assert (report["samples"], report["good"]) == (1570, 70)
    assert len(report["bad"]) + report["unlisted"] == 1500
    assert "t.jsonl:1570" in str(report["bad"][-1])


def test_archives_win_over_the_tables_beside_them_and_images_over_archives(cli, tmp_path):
    write(tmp_path / "d", "tar", "0", PICTURES)
    write(tmp_path / "d", "parquet", "0", PICTURES[:2])
    (tmp_path / "d" / "0_stats.json").write_text("{}")
    assert cli("check", "d", "--json").report["samples"] == 3
    (tmp_path / "d" / "a.png").write_bytes(PICTURES[0])
    assert cli("check", "d", "--json").report["samples"] == 1


def test_data_and_root(cli, tmp_path):
    pq.write_table(pa.table({"jpg": PICTURES}), "t.parquet")
    assert cli("check", "t.parquet", "--data", "jpg", "--json").report["formats"] == {"PNG": 3}
    write(tmp_path / "d", "jsonl", "a", PICTURES).rename(tmp_path / "a.jsonl")
    assert "Is the root right?" in cli("check", "a.jsonl").out
    assert cli("check", "a.jsonl", "--root", "d", "--json").report["good"] == 3


def test_a_url_shows_no_secret(cli, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with Server() as server:
        server.files["0.tar"] = archive(PICTURES)
        done = cli("check", f"{server.url}/{{0,1}}.tar?token=secret")
    assert "3 good, 0 bad, 1 broken shard." in done.out
    assert "404" in done.out and "secret" not in done.out + done.err


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("check t.jsonl --clean good.txt", "not for shards"),
        ("run t.jsonl --mix mixup", "need images"),
        ("run t.jsonl --data x", "--data for tar shards and Parquet"),
        ("run t.jsonl --masks", "--masks is for a COCO file"),
        ("run *.txt", "not named like a shard"),
    ],
)
def test_mistakes(cli, tmp_path, arguments, named):
    for name in ("t.jsonl", "t.txt"):
        (tmp_path / name).write_bytes(jsonl([{"n": 1}]))
    done = cli(*arguments.split())
    assert (done.status, named in done.err) == (2, True)
