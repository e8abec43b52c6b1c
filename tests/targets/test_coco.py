import gc
import json
import re
import shutil
import sys

import numpy as np
import pytest

import asyncreader as ar
from asyncreader import ConfigError, SampleError, ops, sources
from tests.native.support import using
from tests.ops.images import each_decoder, jpeg, smooth

from .support import coco_document, extent, plain, run, write_coco


def changed(tmp_path, key, place, fields, **options):
    """A value of ... takes the field out."""
    document = coco_document()
    entry = document[key][place] | fields
    document[key][place] = {name: value for name, value in entry.items() if value is not ...}
    return sources.Coco(write_coco(tmp_path, document), **options)


def test_records(tmp_path):
    source = sources.Coco(write_coco(tmp_path))
    assert (source.classes, source.category_ids) == (["猫", "bottle"], [3, 44])
    assert [record["image_id"] for record in source] == [5, 2, 9]
    first, empty, last = source
    assert first["path"] == str(tmp_path / "a.jpg")
    assert first["boxes"].tolist() == [[1, 2, 3, 5], [4.5, 2, 14, 12]]
    assert (first["labels"].tolist(), first["crowd"].tolist()) == ([0, 1], [True, False])
    assert (empty["boxes"].shape, empty["boxes"].dtype) == ((0, 4), np.float32)
    assert (last["labels"].tolist(), empty["original"].size) == ([1], (36, 20))
    first["boxes"] += 1
    assert source[-3]["boxes"][0].tolist() == [1, 2, 3, 5]
    assert source.locate(2) == f"{tmp_path / 'instances.json'}, image 9"


def test_masks_and_crowd_flags_follow_without_being_named(tmp_path):
    source = sources.Coco(write_coco(tmp_path), masks=True)
    assert list(map(extent, np.asarray(source[0]["masks"]))) == [[1, 2, 3, 5], [4, 2, 14, 12]]
    chain = [ops.Decode(), ops.Joint([ops.CenterCrop(20), ops.RandomFlip(1)], masks=None)]
    made = []
    for options in {"workers": 1}, {"workers": 0, "cache": "8MB"}:
        with ar.Reader(source, chain, batch_size=3, **options) as reader:
            made += [batch for epoch in (0, 1) for batch in reader.epoch(epoch)]
    batch = made[0]
    assert all(plain(other) == plain(batch) for other in made)
    assert batch["boxes"].tolist() == [[[16, 0, 20, 7]], [], [[8, 0, 18, 10]]]
    assert list(map(extent, batch["masks"].values)) == batch["boxes"].values.tolist()
    assert (batch["crowd"].tolist(), batch["image_id"].tolist()) == (
        [[False], [], [False]],
        [5, 2, 9],
    )


def test_a_batch_is_padded_without_a_joint(tmp_path):
    source = sources.Coco(write_coco(tmp_path), masks=True)
    with ar.Reader(
        source, ops.Decode(), batch_size=3, collate=ops.PadBatch(8), workers=0
    ) as reader:
        [batch] = reader
    assert (batch["masks"].values.shape, batch["labels"].tolist()) == (
        (3, 40, 40),
        [[0, 1], [], [1]],
    )


SQUARE = [4, 2, 14, 2, 14, 12, 4, 12]


@pytest.mark.parametrize(
    "fields",
    [
        {"segmentation": []},
        {"segmentation": [[]]},
        {"segmentation": ...},
        {"segmentation": SQUARE},
        {"segmentation": [[4, 2, 14, 12]]},
        {"segmentation": [[4, 2], [14, 12]]},
        {"segmentation": [[4, 2, 10, 10]]},
        {"segmentation": np.reshape(SQUARE, (4, 2)).tolist()},
        {"bbox": []},
        {"bbox": ...},
        {"bbox": [0, 0, 0, 0]},
        {"bbox": None, "segmentation": {"size": [24, 24], "counts": [98, *[10, 14] * 9, 10, 252]}},
        {"bbox": [14, 12, -10, -10], "segmentation": None},
        {"bbox": ["4", "2.0", "10", "10"], "iscrowd": "0"},
        {"image_id": "9", "category_id": "44"},
        {"area": float("nan"), "note": "\udc80"},
        {"attributes": {"rotation": 0.0, "occluded": False}},
        {"attributes": {"rotation": 180}, "segmentation": []},
    ],
    ids=str,
)
def test_annotations_as_tools_export_them(tmp_path, fields):
    def last(source):
        return plain(source[2] | {"masks": np.asarray(source[2]["masks"])})

    expected = last(sources.Coco(write_coco(tmp_path), masks=True))
    assert last(changed(tmp_path, "annotations", 0, fields, masks=True)) == expected


def test_a_rotated_box_is_enclosed_and_its_mask_is_turned(tmp_path):
    fields = {"bbox": [2, 11, 20, 2], "segmentation": [], "attributes": {"rotation": 45}}
    record = changed(tmp_path, "annotations", 0, fields, masks=True)[2]
    reach = 11 / 2**0.5
    assert record["boxes"][0] == pytest.approx([12 - reach] * 2 + [12 + reach] * 2)
    mask = record["masks"][0]
    assert (mask[6, 6], mask[17, 17], mask[17, 6], mask[12, 4]) == (1, 1, 0, 0)


def test_a_box_is_taken_from_runs_that_go_on_in_the_next_column(tmp_path):
    fields = {"bbox": [], "segmentation": {"size": [24, 24], "counts": [46, 5, 525]}}
    assert changed(tmp_path, "annotations", 0, fields)[2]["boxes"].tolist() == [[1, 0, 3, 24]]


@pytest.mark.parametrize("size", [None, ..., 0])
@pytest.mark.parametrize("fuse", [True, False])
def test_an_image_of_unknown_size_takes_its_files(tmp_path, size, fuse):
    def batches(source):
        chain = [ops.Decode(), ops.Joint([ops.Resize(16)])]
        with ar.Reader(source, chain, batch_size=3, workers=0, fuse=fuse) as reader:
            return list(map(plain, reader))

    expected = batches(sources.Coco(write_coco(tmp_path), masks=True))
    source = changed(tmp_path, "images", 0, {"height": size, "width": size}, masks=True)
    assert batches(source) == expected
    turned = source[0] | {"data": jpeg(smooth(40, 30), orientation=6)}
    with pytest.raises(SampleError, match="its size does not tell"):
        run([ops.Decode()], turned)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"bbox": ..., "segmentation": []}, 'it has no "bbox"'),
        ({"bbox": [1, 2, 3]}, "must be the numbers"),
        ({"bbox": [1, 2, 3, 4, 0.5]}, "must be the numbers"),
        ({"bbox": ["1,5", "2", "3", "4"]}, "must be the numbers"),
        ({"bbox": [1, 2, float("nan"), 4]}, "must be the numbers"),
        ({"bbox": [1, 2, 10**400, 4]}, "must be the numbers"),
        ({"category_id": ...}, 'it has no "category_id"'),
        ({"category_id": 7}, "no category has the id 7"),
        ({"category_id": None}, "whole number or text"),
        ({"iscrowd": 2}, "must be 0 or 1"),
        ({"attributes": {"rotation": "left"}}, "number of degrees"),
        ({"segmentation": [1, 2, [3, 4, 5, 6]]}, r"must be \[\[x, y"),
        ({"segmentation": [[1, 2, 3, 4, 5]]}, r"must be \[\[x, y"),
        ({"segmentation": [[1, 2, 3, 4, 5, float("nan")]]}, r"must be \[\[x, y"),
        ({"segmentation": {"counts": [3, -1], "size": [30, 40]}}, r"must be \[\[x, y"),
    ],
)
def test_a_broken_annotation_fails_its_own_image(tmp_path, fields, message):
    source = changed(tmp_path, "annotations", 2, fields, masks=True)
    with ar.Reader(source, batch_size=1, workers=0, on_error="skip", collate=lambda s: {}) as r:
        assert [index for batch in r for index in batch.indices] == [1, 2]
        [failure] = r.failures
    assert re.search(rf"a\.jpg.*instances\.json, image 5.*annotation 73: .*{message}", str(failure))


def test_an_annotation_for_no_image_is_left_out_with_a_warning(tmp_path, caplog):
    source = changed(tmp_path, "annotations", 0, {"image_id": 6})
    assert [len(record["boxes"]) for record in source] == [2, 0, 0]
    assert "annotation 71: no image has the id 6" in caplog.text
    document = coco_document()
    document["images"] = document["images"][1:2]
    with pytest.raises(ConfigError, match="no annotation is for a listed image"):
        sources.Coco(write_coco(tmp_path, document))


def test_masks_are_refused_where_there_are_only_boxes(tmp_path):
    document = coco_document()
    for annotation in document["annotations"]:
        annotation["segmentation"] = []
    with pytest.raises(ConfigError, match="which masks=True needs"):
        sources.Coco(write_coco(tmp_path, document), masks=True)


def test_a_resize_outside_a_joint_is_refused_at_once(tmp_path):
    source = sources.Coco(write_coco(tmp_path))
    with pytest.raises(ConfigError, match=r"Resize\(8\) moves the pixels, but not 'boxes'.*Joint"):
        ar.Reader(source, [ops.Decode(), ops.Resize(8)], batch_size=3)
    chain = [ops.Decode(), lambda sample, ctx: {"image": sample["image"]}, ops.Resize(8)]
    with ar.Reader(source, chain, batch_size=3, workers=0) as reader:
        assert [batch["image"].shape for batch in reader] == [(3, 8, 8, 3)]


@pytest.mark.parametrize(
    ("segmentation", "message"),
    [
        ({"counts": [5, 5], "size": [30, 40]}, "do not add up to 30 × 40"),
        ({"counts": [1200], "size": [40, 30]}, "are for 40 × 30"),
        ({"counts": "5 5", "size": [30, 40]}, "not compressed run lengths"),
        ({"counts": "", "size": [30, 40]}, "not compressed run lengths"),
        ([[0, 0, 9, 0, 9, 1e12]], "far outside"),
    ],
)
def test_a_mask_that_cannot_be_drawn_is_named(tmp_path, segmentation, message):
    source = changed(tmp_path, "annotations", 2, {"segmentation": segmentation}, masks=True)
    with pytest.raises(SampleError, match=f"annotation 73: .*{message}"):
        np.asarray(source[0]["masks"])


@pytest.mark.parametrize(
    ("key", "fields", "message"),
    [
        ("images", {"id": 5}, "more than one image has the id 5"),
        ("images", {"width": -3}, 'image 2: its "width" must be'),
        ("images", {"file_name": ...}, 'image 2: it has no "file_name"'),
        ("images", {"file_name": "a\0"}, 'image 2: its "file_name" must be'),
        ("images", {"id": [2]}, "whole number or text"),
    ],
)
def test_a_broken_image_fails_alone(tmp_path, key, fields, message):
    source = changed(tmp_path, key, 1, fields)
    with pytest.raises(SampleError, match=message):
        source[1]
    assert source[2]["labels"].tolist() == [1]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"id": 44}, "more than one category has the id 44"),
        ({"id": ...}, 'number 2: it has no "id"'),
    ],
)
def test_a_broken_category_could_shift_every_label(tmp_path, fields, message):
    with pytest.raises(ConfigError, match=message):
        changed(tmp_path, "categories", 1, fields)


@pytest.mark.parametrize(
    "part", ['"id": 73', '"height": 36', '"name": "bottle"', '"size": [30, 40]']
)
@pytest.mark.parametrize("area", ["1", "NaN"])
def test_a_repeated_key_is_told(tmp_path, part, area):
    text = write_coco(tmp_path).read_text("utf-8").replace(part, f"{part}, {part}")
    (tmp_path / "a.json").write_text(text.replace('"id": 71', f'"area": {area}, "id": 71'), "utf-8")
    with pytest.raises(ConfigError, match=f"has '{part.split(chr(34))[1]}' twice"):
        sources.Coco(tmp_path / "a.json")


def test_ids_in_digits_sort_as_numbers(tmp_path):
    document = coco_document()
    document["categories"] = [{"id": each} for each in ("x", "100", "44", 5, "3")]
    source = sources.Coco(write_coco(tmp_path, document))
    assert (source.category_ids, source[0]["labels"].tolist()) == (
        ["3", 5, "44", "100", "x"],
        [0, 2],
    )


def test_given_classes_number_the_categories_by_name(tmp_path):
    source = sources.Coco(write_coco(tmp_path), classes=["bottle", "dog", "猫"])
    assert (source[0]["labels"].tolist(), source.category_ids) == ([2, 0], [44, None, 3])
    with pytest.raises(ConfigError, match="'猫' is not in `classes`"):
        sources.Coco(source.path, classes=["bottle"])
    twins = changed(tmp_path, "categories", 1, {"name": "bottle"}, classes=["bottle"] * 2)
    assert twins[0]["labels"].tolist() == [0, 1]
    # Roboflow's first category is named after the project, and often so after a class.
    assert sources.Coco(twins.path, classes=["dog", "bottle"])[0]["labels"].tolist() == [1, 1]


def test_crowds_can_be_left_out(tmp_path):
    source = sources.Coco(write_coco(tmp_path), masks=True, crowds=False)
    assert [record["labels"].tolist() for record in source] == [[1], [], [1]]
    assert source[0]["boxes"].tolist() == [[4.5, 2, 14, 12]]
    assert list(map(extent, np.asarray(source[0]["masks"]))) == [[4, 2, 14, 12]]


@pytest.mark.parametrize(
    ("images", "saved", "prefix", "advice"),
    [
        ("images/default", "annotations", "", r"They are in .*images/default"),
        ("val2017", "annotations", "", r"They are in .*val2017"),
        ("images", ".", "../../media/upload/1/", r"is .*images/a\.jpg, so take the folders out"),
    ],
)
def test_an_export_is_told_where_its_images_are(tmp_path, images, saved, prefix, advice):
    for folder in images, saved:
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    text = write_coco(tmp_path / images).read_text("utf-8")
    path = tmp_path / saved / "result.json"
    path.write_text(text.replace('"file_name": "', f'"file_name": "{prefix}'), "utf-8")
    with pytest.raises(ConfigError, match=advice):
        sources.Coco(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"images": [\n{"id": 1,}]}', r"json:2: not valid JSON"),
        ('[{"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4]}]', "A list of results"),
        ('{"images": [], "images": []}', "has 'images' twice"),
        ('{"images": []}', 'needs a list of "categories"'),
        ('{"images": [], "categories": []}', "lists no images"),
        ("[" * 100_000, "not valid JSON"),
        ('{"images": [', "where the file ends"),
    ],
    ids=range(7),
)
def test_files_that_are_no_instance_files(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(ConfigError, match=message):
        sources.Coco(tmp_path / "a.json")


def test_files_as_tools_write_them(tmp_path):
    expected = list(map(plain, sources.Coco(write_coco(tmp_path))))
    document = coco_document()
    document["images"][0] |= {"height": 30.0, "image_id": 5, "category_id": 3, "bbox": [1, 1, 2, 2]}
    document["annotations"][1] |= {"image_id": 5.0, "iscrowd": True, "attributes": {"a": 1}}
    document["annotations"][2] |= {"iscrowd": None, "segmentation": None, "file_name": "a.jpg"}
    document = {"predictions": [document["annotations"][0]], **document}
    text = json.dumps(document, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    for saved, named in ("utf-8-sig", None), ("utf-16", None), ("gbk", "gbk"):
        (tmp_path / "other.json").write_bytes(text.encode(saved))
        source = sources.Coco(tmp_path / "other.json", encoding=named)
        assert (list(map(plain, source)), source.classes) == (expected, ["猫", "bottle"])


def test_run_lengths_may_have_a_decimal_point(tmp_path):
    runs = {"size": [30.0, 40.0], "counts": [32.0, 3.0, 27.0, 3.0, 1135.0]}
    source = changed(tmp_path, "annotations", 1, {"segmentation": runs}, masks=True)
    assert extent(source[0]["masks"][0]) == [1, 2, 3, 5]


def test_a_category_without_a_name_goes_by_its_id(tmp_path):
    assert changed(tmp_path, "categories", 0, {"name": None}).classes == ["猫", "44"]


def test_ids_may_be_text(tmp_path):
    source = changed(tmp_path, "images", 1, {"id": "007", "file_name": ".\\b.jpg"})
    assert [record["image_id"] for record in source] == [5, "007", 9]
    assert source[1]["path"].endswith("./b.jpg")


def test_a_file_without_annotations_is_read_with_a_warning(tmp_path, caplog):
    document = coco_document()
    del document["annotations"]
    assert [len(each["boxes"]) for each in sources.Coco(write_coco(tmp_path, document))] == [0] * 3
    assert 'no "annotations"' in caplog.text


def test_roots_and_fingerprints(tmp_path):
    (tmp_path / "train").mkdir()
    moved = shutil.copy(write_coco(tmp_path / "train"), tmp_path)
    with pytest.raises(ConfigError, match=r"They are in .*train"):
        sources.Coco(moved)
    fingerprint = sources.Coco(moved, tmp_path / "train").fingerprint()
    assert sources.Coco(write_coco(tmp_path), masks=True).fingerprint() == fingerprint
    assert changed(tmp_path, "annotations", 0, {"category_id": 3}).fingerprint() != fingerprint


def test_stored_states_keep_their_fingerprint(tmp_path):
    """The digest is the first release's, which did not turn the box."""
    source = changed(tmp_path, "annotations", 0, {"attributes": {"rotation": 30}})
    assert source.fingerprint() == "01e8a784516c502a8d887b34007ab533"


def test_there_is_no_object_for_each_annotation(tmp_path):
    document = coco_document()
    document["annotations"] *= 2000
    path = write_coco(tmp_path, document)
    gc.collect()
    before = sys.getallocatedblocks()
    source = sources.Coco(path, masks=True)
    gc.collect()
    assert sys.getallocatedblocks() - before < 1000
    assert len(source[0]["boxes"]) == 4000


# The annotation is for 30 × 40.
@each_decoder
@pytest.mark.parametrize(
    ("stored", "orientation", "said_upright", "turns", "message"),
    [
        ((30, 40), 1, False, True, None),
        ((31, 40), 1, False, True, "is for 30 × 40 pixels, but it has 31 × 40"),
        ((40, 30), 1, False, True, "is for 30 × 40 pixels, but it has 40 × 30"),
        ((40, 30), 6, False, True, None),
        ((40, 30), 6, False, False, r"as viewers show it. That needs Decode\(upright=True\)"),
        ((30, 40), 6, False, True, r"as it is stored. That needs Decode\(upright=False\)"),
        ((30, 40), 6, False, False, None),
        ((30, 40), 6, True, False, "but it has 40 × 30"),
        ((30, 40), 3, False, True, "its size does not tell"),
        ((30, 40), 3, False, False, None),
        ((30, 40), 3, True, True, None),
        ((30, 40), 3, True, False, r"Decode\(upright=True\)"),
    ],
)
def test_an_image_that_disagrees(
    tmp_path, kernel, stored, orientation, said_upright, turns, message
):
    record = sources.Coco(write_coco(tmp_path), upright=said_upright)[0]
    record["data"] = jpeg(smooth(*stored), orientation=orientation)
    chain = [ops.Decode(upright=turns), ops.Joint([ops.RandomFlip()])]
    with using(kernel):
        if message is None:
            assert run(chain, record)["image"].shape == (30, 40, 3)
        else:
            with pytest.raises(SampleError, match=message):
                run(chain, record)
