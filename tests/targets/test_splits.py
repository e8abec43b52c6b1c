"""A held-out split that lacks a class never numbers the others differently in silence."""

import json

import pytest

from asyncreader import ConfigError, sources


def folder(path, names, **options):
    for name in names:
        (path / name).mkdir(parents=True, exist_ok=True)
        (path / name / "a.jpg").touch()
    return sources.ImageFolder(path, **options)


def listed(path, names, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{name}.jpg {name}\n" for name in names))
    return sources.ImageList(path, check_root=False, **options)


def coco(path, names, saved_as="utf-8", **options):
    document = {
        "images": [{"id": n, "file_name": "a.jpg"} for n in range(len(names))],
        "categories": [{"id": n, "name": name} for n, name in enumerate(names)],
        "annotations": [
            {"image_id": n, "category_id": n, "bbox": [0, 0, 1, 1]} for n in range(len(names))
        ],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document), saved_as)
    return sources.Coco(path, check_root=False, **options)


def last_label(source):
    return source[-1].get("label") or source[-1]["labels"][0]


@pytest.mark.parametrize("make", [folder, listed, coco])
@pytest.mark.parametrize(
    ("training", "held_out"),
    [
        ("train", "val"),
        ("instances_train2017", "instances_val2017"),
        ("train/_annotations", "valid/_annotations"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("dev/Training", "dev/Testing"),
        ("trainset", "testset"),
        ("petsTrainData", "petsValData"),
        ("trainval", "test"),
        ("TRAINING", "HOLDOUT"),
    ],
)
def test_a_split_that_would_number_its_classes_otherwise(tmp_path, make, training, held_out):
    classes = make(tmp_path / training, ["ant", "bee", "cat"]).classes
    with pytest.raises(ConfigError, match=r"'cat' would be 1 here and 2 there.*`classes`"):
        make(tmp_path / held_out, ["ant", "cat"])
    assert last_label(make(tmp_path / held_out, ["ant", "cat"], classes=classes)) == 2


@pytest.mark.parametrize("make", [folder, listed, coco])
@pytest.mark.parametrize("names", [["ant", "bee"], ["elk", "fox"]])
def test_a_split_that_agrees_or_shares_no_class(tmp_path, make, names):
    make(tmp_path / "train", ["ant", "bee", "cat"])
    assert last_label(make(tmp_path / "val", names)) == 1


def test_a_training_file_in_another_encoding_counts_and_a_broken_one_does_not(tmp_path):
    coco(tmp_path / "train.json", ["ant", "cat"], saved_as="utf-16")
    with pytest.raises(ConfigError, match="would be 0 here"):
        coco(tmp_path / "val.json", ["cat"])
    (tmp_path / "train.json").write_bytes(b'{"categories": [{"name": "\xff"}]}')
    assert coco(tmp_path / "val.json", ["cat"]).classes == ["cat"]
