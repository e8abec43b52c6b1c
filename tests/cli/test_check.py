import codecs
import io
import os
import time

import numpy as np
import pytest
from PIL import Image

from asyncreader import ops, sources
from tests.cli.support import save, use_reader


def damaged_jpeg():
    """Stray bytes before a marker, which only a strict decoder minds."""
    Image.new("RGB", (16, 16)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue().replace(b"\xff\xc0", b"\x12\x34\xff\xc0", 1)


def test_a_good_folder_is_described(cli, photos):
    result = cli("check", photos, "--json", "--workers", 2)
    report = result.report
    assert (result.status, result.err) == (0, "")
    assert (report["samples"], report["good"], report["bad"]) == (6, 6, [])
    assert report["formats"] == {"PNG": 6}
    assert report["sizes"]["height"] == {"min": 30, "median": 30, "max": 50}
    assert report["sizes"]["commonest"][0] == {"height": 30, "width": 60, "count": 3}
    assert report["sizes"]["total_bytes"] == sum(f.stat().st_size for f in photos.glob("*/*"))
    assert [(c["name"], c["count"]) for c in report["classes"]] == [
        ("blue", 3),
        ("green", 2),
        ("red", 1),
    ]


def test_each_bad_sample_has_its_line_and_cause(cli, photos):
    (photos / "blue/1.png").unlink()
    (photos / "green/0.png").write_bytes(damaged_jpeg())
    (photos / "red/0.png").write_text("<html>")
    (photos / "names.txt").write_text("sky\ngrass\nrose\n")
    result = cli("check", photos / "list.txt", "--classes", photos / "names.txt")
    missing, damaged, page = (line for line in result.out.splitlines() if "list.txt:" in line)
    assert "list.txt:2" in missing and "No such file" in missing
    assert "list.txt:4" in damaged and "a reader decodes it all the same" in damaged
    assert "list.txt:6" in page and "not an image" in page and "all the same" not in page
    assert result.status == 1 and "3 good, 3 bad." in result.out
    assert ["rose", "0"] in [line.split() for line in result.out.splitlines()]


def test_long_runs_of_bad_samples_are_all_listed(cli, tmp_path):
    save(tmp_path / "a.png")
    names = ["a.png" if number == 2499 else f"gone{number}.png" for number in range(2500)]
    (tmp_path / "list.txt").write_text("\n".join(names))
    report = cli("check", "list.txt", "--json").report
    assert [bad["sample"] for bad in report["bad"]] == list(range(2499))
    assert report["good"] == 1


def test_files_that_are_all_damaged_are_not_a_wrong_root(cli, tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.jpg").write_bytes(b"")
    result = cli("check", ".")
    assert result.status == 1 and result.out.count("the file is empty") == 3


def test_a_wrong_root_is_one_message_and_stops_early(cli, monkeypatch):
    records = [{"path": f"gone/{number}.png"} for number in range(100_000)]
    result = cli("check", use_reader(monkeypatch, records, [ops.Decode()]), "--json")
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert "None of the 510 samples" in result.err and "gone/0.png" in result.err


def test_a_config_is_covered_once_whatever_its_order(cli, photos, monkeypatch):
    (photos / "blue/0.png").write_bytes(damaged_jpeg())

    def fussy(sample, ctx):
        assert ctx.settings == {"side": 7} and ctx.source_size == 6
        if ctx.index == 1:
            raise ValueError("too blue")
        return None if sample["label"] == 1 else sample

    class FirstOnly:
        def steps(self, *_):
            return [([5, 5], None, {"side": 7})]

    options = {"sampler": FirstOnly(), "on_error": "replace", "rank": 1, "world_size": 2}
    config = use_reader(monkeypatch, sources.ImageFolder(photos), [ops.Decode(), fussy], **options)
    report = cli("check", config, "--json").report
    assert [bad["sample"] for bad in report["bad"]] == [0, 1]
    assert "too blue" in report["bad"][1]["reason"]
    assert [each["path"] for each in report["rejected"]] == [
        str(photos / "green" / name) for name in ("0.png", "1.png")
    ]
    assert report["good"] == 2


def test_rejections_alone_are_not_bad(cli, monkeypatch):
    result = cli("check", use_reader(monkeypatch, [{"x": 1}] * 1500, [lambda sample, ctx: None]))
    assert result.status == 0 and "0 good, 0 bad, 1,500 rejected." in result.out


def test_files_read_late_are_decoded_strictly_and_each_class_counts(cli, tmp_path, monkeypatch):
    save(tmp_path / "a.png")
    (tmp_path / "b.jpg").write_bytes(damaged_jpeg())
    records = [{"frame": name, "label": np.float32([1, 0, 1])} for name in ("a.png", "b.jpg")]
    config = use_reader(monkeypatch, records, [lambda s, ctx: {"x": ctx.read([s["frame"]])}])
    report = cli("check", config, "--json").report
    assert [bad["path"] for bad in report["bad"]] == ["b.jpg"]
    assert [(c["label"], c["count"]) for c in report["classes"]] == [(0, 1), (2, 1)]


def test_a_stuck_sample_is_bad(cli, monkeypatch):
    def stuck(sample, ctx):
        time.sleep(600 * (ctx.index == 1))
        return sample

    config = use_reader(monkeypatch, [{"x": 1}] * 3, [stuck])
    report = cli("check", config, "--json", "--timeout", 1, "--workers", 1).report
    assert [bad["sample"] for bad in report["bad"]] == [1] and report["good"] == 2


def test_a_stream_is_refused(cli, monkeypatch):
    result = cli("check", use_reader(monkeypatch, iter([{"x": 1}]), []))
    assert result.status == 2 and "stream" in result.err


def test_images_beside_class_folders_are_checked_with_a_warning(cli, photos):
    save(photos / "loose.png")
    result = cli("check", photos, "--json")
    assert (result.report["good"], result.report["classes"]) == (7, [])
    assert "warning" in result.err and "loose.png" in result.err


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "codec", "named"),
    [
        (b"", "utf-8", False),
        (codecs.BOM_UTF8, "utf-8", False),
        (codecs.BOM_UTF16_LE, "utf-16-le", False),
        (codecs.BOM_UTF16_BE, "utf-16-be", False),
        (b"", "utf-16-le", True),
        (b"", "gbk", True),
    ],
)
def test_a_cleaned_list_keeps_the_other_bytes(cli, tmp_path, mark, codec, named, ending):
    save(tmp_path / "猫 上.png")
    lines = ["gone.png 1", "猫 上.png  3.0 ", "", "# 注", "lost.png 2", '"猫 上.png" 1']
    original = mark + ending.join(lines).encode(codec)
    (tmp_path / "list.txt").write_bytes(original)
    result = cli("check", "list.txt", "--clean", "good.txt", *["--encoding", codec] * named)
    kept = ending.join([*lines[1:4], lines[5]]).encode(codec)
    assert result.status == 1
    assert (tmp_path / "good.txt").read_bytes() == mark + kept
    assert (tmp_path / "list.txt").read_bytes() == original


@pytest.mark.parametrize("name", ["list.txt", "link.txt"])
def test_cleaning_overwrites_nothing(cli, photos, name):
    (photos / "red/0.png").unlink()
    (photos / "link.txt").symlink_to("list.txt")
    before = (photos / "list.txt").read_bytes()
    result = cli("check", photos / "list.txt", "--clean", photos / name)
    assert (result.status, result.out) == (2, "") and "exists already" in result.err
    assert (photos / "list.txt").read_bytes() == before


def test_a_cleaned_folder_is_a_list_of_the_same_records(cli, photos):
    for name in ['#1/a "b", c.png', "10/x.jpg 2.png", "'q'/猫.png"]:
        save(photos / name)
    (photos / "red/0.png").write_bytes(b"")
    cli("check", photos, "--clean", "good.txt")
    listed = [
        (os.path.normpath(r["path"]), r["label"]) for r in sources.ImageList("good.txt", photos)
    ]
    assert listed == [tuple(r.values()) for r in sources.ImageFolder(photos)][:-1]


def test_a_name_that_no_list_can_hold_leaves_the_report_and_no_half_list(cli, photos, tmp_path):
    save(photos / "red/two\nlines.png")
    result = cli("check", photos, "--clean", "good.txt")
    assert result.status == 2 and "7 good" in result.out and "two\\nlines.png" in result.err
    assert not (tmp_path / "good.txt").exists()
