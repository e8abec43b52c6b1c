"""The command line on real images, and on a config of each dialect."""

import json
import shutil
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

from tests.cli.support import command_line, watch_cards


class Case(NamedTuple):
    config: str
    overrides: dict
    samples: int
    panels: list[str]
    mode: str = "train"


def ocr(part, folder):
    return {
        f"{part}.dataset.data_dir": f"data/ocr/{folder}",
        f"{part}.dataset.label_file_list": f"[data/ocr/{folder}/labels.txt]",
    }


def video(folder, listed):
    return {
        "DATASET.train.data_prefix": f"data/video/{folder}",
        "DATASET.train.file_path": f"data/video/{listed}.list",
    }


def lines(reference, name):
    return (reference / "data" / name).read_text().splitlines()


MAPS = ["threshold_map", "threshold_mask", "shrink_map", "shrink_mask"]
CASES = {
    "clas": Case(
        "paddleclas/ImageNet__DataAugment__ResNet50_Cutmix.yaml",
        {
            "DataLoader.Train.dataset.image_root": "data/imagenet",
            "DataLoader.Train.dataset.cls_label_path": "data/imagenet/list.txt",
        },
        250,
        ["image"],
    ),
    "clas-2020": Case(
        "paddleclas-2020/AlexNet__AlexNet.yaml",
        {"TRAIN.data_dir": "data/imagenet", "TRAIN.file_list": "data/imagenet/list.txt"},
        250,
        ["image"],
    ),
    "det": Case("paddleocr/det_mv3_db.yml", ocr("Train", "det"), 7, ["image", *MAPS]),
    "det-valid": Case("paddleocr/det_mv3_db.yml", ocr("Eval", "det"), 7, ["image"], "valid"),
    "rec": Case(
        "paddleocr/PP-OCRv4_mobile_rec.yml",
        {
            **ocr("Train", "rec"),
            "Global.character_dict_path": "configs/paddleocr/dicts/ppocr_keys_v1.txt",
        },
        43,
        ["image"],
    ),
    "lmdb": Case(
        "paddleocr/rec_mv3_none_bilstm_ctc.yml",
        {"Train.dataset.data_dir": "data/ocr/rec_lmdb"},
        43,
        ["image"],
    ),
    "cls": Case("paddleocr/cls_mv3.yml", ocr("Train", "cls"), 20, ["image"]),
    "frames": Case(
        "paddlevideo/pptsm_k400_frames_uniform.yaml", video("frames", "frames"), 3, ["image"] * 8
    ),
    "timesformer": Case(
        "paddlevideo/timesformer_k400_videos.yaml", video("videos", "videos"), 3, ["image"] * 8
    ),
    "slowfast": Case(
        "paddlevideo/slowfast.yaml", video("videos", "videos"), 3, ["slow"] * 4 + ["fast"] * 8
    ),
    "bmn": Case(
        "bmn/bmn.yaml",
        {"MODEL.anno_file": "data/bmn/annotations_small.json", "MODEL.feat_path": "data/bmn/feat"},
        5,
        ["feat", "iou_map", "start", "end"],
    ),
}


def arguments(name, **changes):
    case = CASES[name]
    pairs = [f"--override={key}={value}" for key, value in (case.overrides | changes).items()]
    return [f"configs/{case.config}", "--mode", case.mode, *pairs]


@pytest.fixture
def cli(capsys, reference, monkeypatch):
    monkeypatch.chdir(reference)
    return command_line(capsys)


def test_check_names_each_bad_odd_image(cli, reference, tmp_path):
    folder = reference / "data/odd-images"
    cases = json.loads((folder / "cases.json").read_text())
    listed, cleaned = tmp_path / "list.txt", tmp_path / "good.txt"
    listed.write_text("".join(f"{case['file']} 0\n" for case in cases))
    result = cli("check", listed, "--root", folder, "--json", "--clean", cleaned)
    found = {bad["path"].rpartition("/")[2]: bad["reason"] for bad in result.report["bad"]}
    expected = {case["file"]: case["error"] for case in cases if "error" in case}
    expected["stray-bytes.jpg"] = "a reader decodes it all the same"
    assert result.status == 1 and found.keys() == expected.keys()
    assert all(cause in found[name] for name, cause in expected.items())
    assert set(result.report["formats"]) == {"JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP"}
    again = cli("check", cleaned, "--root", folder, "--json")
    assert (again.status, again.report["good"]) == (0, len(cases) - len(expected))


def test_run_and_preview_pass_over_bad_odd_images(cli, tmp_path):
    result = cli("run", "data/odd-images")
    assert result.status == 1 and "4 samples failed" in result.out
    result = cli("preview", "data/odd-images", "-n", 48, "--output", tmp_path / "odd.png")
    assert "44 samples, in that order" in result.out and "猫 photo (1).JPG" in result.out


@pytest.mark.parametrize("name", CASES)
def test_check_covers_a_config(cli, name):
    result = cli("check", *arguments(name), "--json", "--workers", 0)
    report = result.report
    assert (result.status, report["bad"]) == (0, [])
    assert report["good"] + len(report["rejected"]) == report["samples"] == CASES[name].samples


@pytest.mark.parametrize("name", CASES)
def test_run_streams_a_config(cli, name):
    result = cli("run", *arguments(name), "--batch-size", 1, "--batches", 2, "--workers", 1)
    assert (result.status, result.err) == (0, "")
    assert f"Reading {CASES[name].samples} samples" in result.out and "Verdict: " in result.out


@pytest.mark.parametrize("name", CASES)
def test_preview_shows_a_config(cli, name, tmp_path, monkeypatch):
    cards = watch_cards(monkeypatch)
    result = cli("preview", *arguments(name), "-n", 2, "-b", 1, "--output", tmp_path / "sheet.png")
    assert (result.status, len(cards)) == (0, 2)
    panels = [panel for strip in cards[0].strips for panel in strip]
    assert [panel.title.split()[0] for panel in panels] == CASES[name].panels
    assert panels[0].pixels.std() > 2
    assert bool(cards[0].caption) == (name not in ("det", "det-valid", "bmn"))
    assert Image.open(tmp_path / "sheet.png").format == "PNG"


def test_preview_gives_back_the_true_colours_and_outlines_the_text(
    cli, reference, tmp_path, monkeypatch
):
    cards = watch_cards(monkeypatch)
    cli("preview", *arguments("det-valid"), "-n", 1, "--output", tmp_path / "sheet.png")
    name, label = lines(reference, "ocr/det/labels.txt")[0].split("\t")
    shown = cards[0].strips[0][0].pixels.astype(int)
    photo = Image.open(reference / "data/ocr/det" / name)
    assert np.abs(shown - photo.resize(shown.shape[1::-1])).mean() < 2
    x, y = json.loads(label)[0]["points"][0]
    assert shown[round(y * len(shown) / photo.height), x].tolist() == [0, 230, 90]


def test_check_tells_rejections_from_bad_lines(cli, reference, tmp_path):
    good = [f"{line}\n" for line in lines(reference, "ocr/rec/labels.txt")]
    listed, cleaned = tmp_path / "labels.txt", tmp_path / "good.txt"
    listed.write_text("".join([*good, "images/gone.png\tgone\n", "no delimiter\n"]))
    given = arguments("rec", **{"Train.dataset.label_file_list": f"[{listed}]"})
    report = cli("check", *given, "--json", "--clean", cleaned).report
    assert [bad["origin"] for bad in report["bad"]] == [f"{listed}:44", f"{listed}:45"]
    assert any("gen_too_long" in each["path"] for each in report["rejected"])
    assert cleaned.read_text() == "".join(good)


@pytest.mark.parametrize("name", ["lmdb", "bmn"])
def test_only_a_list_can_be_cleaned(cli, name, tmp_path):
    result = cli("check", *arguments(name), "--clean", tmp_path / "good.txt")
    assert result.status == 2 and "lines of a list" in result.err
    assert not (tmp_path / "good.txt").exists()


def test_check_names_a_bad_frame(cli, reference, tmp_path):
    shutil.copytree(
        reference / "data/video/frames", tmp_path / "frames", copy_function=shutil.copyfile
    )
    (tmp_path / "list.txt").write_text("archery 8 0\narchery 4 1\n")
    (tmp_path / "frames/archery/img_00007.jpg").write_bytes(b"")
    changes = {"data_prefix": tmp_path / "frames", "file_path": tmp_path / "list.txt"}
    given = arguments("frames", **{f"DATASET.train.{key}": path for key, path in changes.items()})
    [bad] = cli("check", *given, "--json").report["bad"]
    assert bad["path"].endswith("img_00007.jpg") and bad["origin"].endswith("list.txt:1")


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("frames", "DATASET.train.data_prefix"),
        ("slowfast", "DATASET.train.data_prefix"),
        ("bmn", "MODEL.feat_path"),
    ],
)
def test_a_wrong_root_is_one_message(cli, name, key):
    result = cli("check", *arguments(name, **{key: "elsewhere"}))
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert "elsewhere" in result.err
