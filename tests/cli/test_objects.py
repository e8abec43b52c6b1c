import numpy as np

from asyncreader import ops
from tests.ops.images import jpeg, smooth
from tests.targets.support import coco_document, extent, write_coco

from .support import save, use_reader, watch_cards


def test_check_reports_odd_boxes(cli, tmp_path):
    document = coco_document()
    for annotation, box in zip(
        document["annotations"], ([24, 2, 5, 5], [1, 2, 0, 3], [30, 2, 12, 5]), strict=True
    ):
        annotation["bbox"] = box
    document["annotations"].append(
        {"id": 74, "image_id": 2, "category_id": 3, "bbox": [0, 0, 20.4, 9]}
    )
    result = cli("check", write_coco(tmp_path, document), "--json")
    assert (result.status, result.report["good"]) == (0, 3)
    assert [line.partition("): ")[2] for line in result.report["warnings"]] == [
        "the box of annotation 72, [1, 2, 0, 3], is empty.",
        "the box of annotation 73, [30, 2, 12, 5], reaches outside the image of 30 × 40.",
        "the box of annotation 71, [24, 2, 5, 5], lies outside the image of 24 × 24.",
    ]
    assert [(each["name"], each["count"]) for each in result.report["classes"]] == [
        ("猫", 2),
        ("bottle", 2),
    ]


def test_check_lists_every_broken_entry(cli, tmp_path):
    document = coco_document()
    sound = document["annotations"][0]
    document["images"][2] |= {"height": None}
    document["annotations"] += [
        *({**sound, "id": n, "image_id": 5, "bbox": [1]} for n in range(100, 140)),
        *({**sound, "id": n, "segmentation": {"size": [24, 24], "counts": [1]}} for n in (7, 8)),
        *({**sound, "id": n, "image_id": 77} for n in (200, 201)),
    ]
    path = write_coco(tmp_path, document)
    result = cli("check", path, "--masks", "--json", "--workers", 0)
    boxes, masks = (each["reason"] for each in result.report["bad"])
    assert all(f"annotation {n}: " in boxes for n in range(100, 140))
    assert "annotation 7: " in masks and "annotation 8: " in masks
    assert "annotation 201: no image has the id 77" in result.report["warnings"][-1]
    assert (result.status, result.report["good"]) == (1, 1)
    assert "annotation 139" in " ".join(cli("check", path, "--workers", 0).out.split())


def test_check_doubts_boxes_that_are_shares(cli, tmp_path):
    document = coco_document()
    for annotation in document["annotations"]:
        annotation["bbox"] = [0.1, 0.2, 0.5, 0.5]
    assert "shares of the image" in cli("check", write_coco(tmp_path, document)).out


def test_check_finds_images_and_masks_that_disagree(cli, tmp_path):
    document = coco_document()
    document["annotations"][1]["segmentation"]["counts"] = [5]
    path = write_coco(tmp_path, document)
    (tmp_path / "b.jpg").write_bytes(jpeg(smooth(18, 10)))
    (tmp_path / "c.jpg").write_bytes(jpeg(smooth(24, 24), orientation=6))
    result = cli("check", path, "--masks", "--json")
    mask, size, turn = (each["reason"] for each in result.report["bad"])
    assert result.status == 1 and mask.startswith("annotation 72: its run lengths")
    assert size == "its annotation is for 36 × 20 pixels, but it has 18 × 10"
    assert "EXIF orientation 6" in turn
    assert len(cli("check", path, "--upright", "--json").report["bad"]) == 1
    assert "--clean needs" in cli("check", path, "--clean", "new.json").err


def test_preview_draws_boxes_and_masks(cli, tmp_path, monkeypatch):
    document, cards = coco_document(), watch_cards(monkeypatch)
    path = write_coco(tmp_path, document)
    save(tmp_path / "c.jpg", (0, 0, 0), (24, 24))
    for flags in [], ["--masks"]:
        assert cli("preview", path, "--mode", "valid", "--size", 240, *flags).status == 0
    assert [card.caption for card in cards[:3]] == [["猫, bottle"], ["no objects"], ["bottle"]]
    outlined, filled = (card.strips[0][0].pixels.any(2) for card in cards[2::3])
    assert extent(outlined) == extent(filled) == [40, 20, 140, 120]
    assert not outlined[50:110, 50:130].any() and filled[20:120, 40:140].all()


def test_preview_draws_a_joints_own_fields(cli, monkeypatch):
    cards = watch_cards(monkeypatch)
    record = {"image": np.zeros((40, 40, 3), np.uint8), "tips": [[10, 20]], "mask": np.eye(40)}
    joint = ops.Joint([ops.RandomFlip(1)], points="tips", pairs=())
    assert cli("preview", use_reader(monkeypatch, [record], [joint])).status == 0
    [[image, mask]] = cards[0].strips
    assert (extent(image.pixels.any(2)), mask.title) == ([28, 18, 33, 23], "mask")


def test_preview_draws_views(cli, photos, monkeypatch):
    cards = watch_cards(monkeypatch)
    assert cli("preview", photos, "--views", "--size", 28, "--count", 2).status == 0
    large, small = cards[0].strips
    assert [(panel.title, panel.pixels.shape) for panel in large + small[-1:]] == [
        ("global 1/2", (28, 28, 3)),
        ("global 2/2", (28, 28, 3)),
        ("local 8/8", (12, 12, 3)),
    ]


def test_run_streams_a_coco_file(cli, tmp_path):
    result = cli("run", write_coco(tmp_path), "--size", 32, "--masks")
    assert result.status == 0 and "Joint" in result.out


def test_flags_for_other_targets_are_refused(cli, tmp_path, photos):
    assert "is taken for a COCO file" in cli("run", write_coco(tmp_path), "--mix", "mixup").err
    assert "--masks is for a COCO file" in cli("run", photos, "--masks").err
