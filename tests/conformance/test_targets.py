"""Joint and the colour operators against torchvision v2, and Coco against pycocotools."""

import json
import random
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

from asyncreader import Context, ops, sources
from tests.conformance import ROOT
from tests.ops.images import noise, smooth
from tests.targets.support import run


def scene(seed):
    """Both sides are odd, so that no resized pixel's centre falls on the edge between two."""
    rng = np.random.default_rng(seed)
    height, width = (rng.integers(20, 60, 2) * 2 + 1).tolist()
    corners = np.sort(rng.random((6, 2, 2)) * (width, height), 1)
    return {
        "image": smooth(height, width, seed),
        "boxes": np.float32(corners.reshape(6, 4)),
        "labels": np.arange(6),
        "masks": np.uint8(rng.random((6, height, width)) < 0.5),
        "mask": rng.integers(0, 200, (height, width), np.uint8),
        "points": np.float32(corners.mean(1)),
    }


def as_tensors(sample):
    size = sample["image"].shape[:2]
    return {
        "image": tv_tensors.Image(sample["image"].transpose(2, 0, 1).copy()),
        "boxes": tv_tensors.BoundingBoxes(sample["boxes"], format="XYXY", canvas_size=size),
        "masks": tv_tensors.Mask(sample["masks"]),
        "mask": tv_tensors.Mask(sample["mask"]),
        "points": tv_tensors.KeyPoints(sample["points"], canvas_size=size),
    }


def resize(value, size, **options):
    # torchvision's default for masks, "nearest", is half a pixel off its own images and boxes.
    if isinstance(value, tv_tensors.Mask):
        options["interpolation"] = v2.InterpolationMode.NEAREST_EXACT
    return F.resize(value, size, **options)


def flip(value, kernel, axis):
    flipped = kernel(value)
    if isinstance(value, tv_tensors.KeyPoints):  # It mirrors them as pixels' numbers, unlike boxes.
        flipped[:, axis] += 1
    return flipped


def pad(value, margins):
    return F.pad(
        value,
        margins,
        fill=255 if value.shape == value.shape[-2:] and isinstance(value, tv_tensors.Mask) else 0,
    )


def resized_crop(size, seed):
    op = ops.RandomResizedCrop((37, 45), antialias=True)
    box = op.box(*size, Context(seed))
    return [op], lambda value: resize(F.crop(value, *box), [37, 45])


def short_and_long(size, seed):
    op = ops.Resize(short=55, long=70, antialias=True)
    return [op], lambda value: resize(value, [55], max_size=70)


def jitter(size, seed):
    scale = 0.4 + seed / 31
    theirs = v2.ScaleJitter((64, 64), (scale, scale)).make_params([torch.zeros(3, *size)])["size"]
    rng = Context(seed).rng
    rng.random()
    top, left = (int(rng.random() * (max(side - 64, 0) + 1)) for side in theirs)
    kept = [min(side, 64) for side in theirs]

    def transform(value):
        value = F.crop(resize(value, theirs), top, left, *kept)
        return flip(pad(value, [0, 0, 64 - kept[1], 64 - kept[0]]), F.horizontal_flip, 0)

    first = ops.ScaleJitter(64, scale=(scale, scale), antialias=True)
    return [first, ops.RandomCropOrPad(64), ops.RandomFlip(1)], transform


def pad_crop_flip(size, seed):
    chain = [
        ops.Pad(margins=(1, 2, 3, 4)),
        ops.CenterCrop(40),
        ops.RandomFlip(1, direction="vertical"),
    ]
    return chain, lambda value: flip(
        F.center_crop(pad(value, [3, 1, 4, 2]), [40]), F.vertical_flip, 1
    )


@pytest.mark.parametrize("case", [resized_crop, short_and_long, jitter, pad_crop_flip])
def test_the_same_parameters_give_torchvisions_targets(case):
    for seed in range(30):
        given = scene(seed)
        chain, transform = case(given["image"].shape[:2], seed)
        joint = ops.Joint(chain, masks=("mask", "masks"), points="points", pairs=(), mask_fill=255)
        ours = run([joint], given, seed)
        theirs = {name: transform(value) for name, value in as_tensors(given).items()}
        boxes, kept = F.sanitize_bounding_boxes(theirs["boxes"])
        assert ours["labels"].tolist() == kept.nonzero().ravel().tolist()
        np.testing.assert_allclose(ours["boxes"], boxes, atol=1e-3)
        np.testing.assert_allclose(ours["points"][:, :2], theirs["points"], atol=1e-3)
        assert np.abs(ours["image"] - theirs["image"].permute(1, 2, 0).int().numpy()).max() <= 2
        # On the edge between two pixels, torch's float32 takes either.
        height, width = ours["mask"].shape
        centres = np.dstack(np.meshgrid(np.arange(width), np.arange(height))) + 0.5
        clear = (np.abs((ours["original"].points(centres) + 0.5) % 1 - 0.5) > 1e-4).all(2)
        assert clear.mean() > 0.4
        assert (ours["mask"] == theirs["mask"].numpy())[clear].all()
        assert (ours["masks"] == theirs["masks"][kept].numpy())[:, clear].all()


def test_turns_are_torchvisions():
    for seed in range(12):
        given = scene(seed)
        ours = run([ops.Joint([ops.RandomRotate90(1)], min_size=0)], given, seed)
        theirs = as_tensors(given)
        quarters = 1 + int(3 * Context(seed).rng.random(2)[1])
        assert (ours["masks"] == torch.rot90(theirs["masks"], quarters, (1, 2)).numpy()).all()
        boxes = F.rotate(theirs["boxes"], 90 * quarters, expand=True)
        np.testing.assert_allclose(ours["boxes"], boxes[ours["labels"].tolist()], atol=1e-3)


def test_crops_by_overlap_have_torchvisions_distribution():
    torch.manual_seed(0)
    given, count = scene(1), 800
    joint, crop = ops.Joint([ops.RandomIoUCrop()], min_size=0), v2.RandomIoUCrop()
    tensors, ours, theirs = as_tensors(given), [], []
    for seed in range(count):
        got = run([joint], {name: given[name] for name in ("image", "boxes")}, seed)
        ours.append([*got["image"].shape[:2], len(got["boxes"])])
        image, boxes = crop(tensors["image"], tensors["boxes"])
        theirs.append([*image.shape[1:], int(boxes.any(1).sum())])
    error = np.sqrt((np.var(ours, 0) + np.var(theirs, 0)) / count)
    assert (np.abs(np.mean(ours, 0) - np.mean(theirs, 0)) < 4 * error).all()
    np.testing.assert_allclose(np.std(ours, 0), np.std(theirs, 0), rtol=0.1)


@pytest.mark.parametrize(
    ("op", "theirs", "most"),
    [
        (ops.RandomGrayscale(1), v2.RandomGrayscale(1), 1),
        (ops.RandomSolarize(100, p=1), v2.RandomSolarize(100, 1), 0),
        (ops.GaussianBlur(sigma=0.4), v2.GaussianBlur(5, 0.4), 1),
        (ops.GaussianBlur(sigma=1.7, kernel_size=9), v2.GaussianBlur(9, 1.7), 1),
        (ops.GaussianBlur(sigma=2, kernel_size=23), v2.GaussianBlur(23, 2.0), 1),
    ],
    ids=repr,
)
def test_colour_is_torchvisions(op, theirs, most):
    image = noise(60, 70)
    expected = theirs(torch.from_numpy(image).permute(2, 0, 1)).permute(1, 2, 0).int().numpy()
    assert np.abs(run([op], {"image": image})["image"] - expected).max() <= most


def segmentation(pick, height, width):
    if pick.random() < 0.5:
        return [
            [
                round(pick.uniform(-5, side + 5), 2)
                for _ in range(corners)
                for side in (width, height)
            ]
            for corners in pick.choices(range(3, 12), k=pick.randint(1, 3))
        ]
    edges = sorted(pick.choices(range(height * width + 1), k=pick.choice([0, 1, 2, 3, 9, 400])))
    runs = {"size": [height, width], "counts": np.diff([0, *edges, height * width]).tolist()}
    if pick.random() < 0.6:
        runs["counts"] = coco_mask.frPyObjects(runs, height, width)["counts"].decode()
    return runs


@pytest.mark.filterwarnings("ignore:__array__ implementation")
def test_masks_are_pycocotools(tmp_path):
    pick = random.Random(0)
    images = [
        {
            "id": n,
            "file_name": f"{n}.jpg",
            "height": pick.randint(1, 400),
            "width": pick.randint(1, 400),
        }
        for n in range(60)
    ]
    annotations = [
        {"id": n, "image_id": image["id"], "category_id": 1, "bbox": [0, 0, 1, 1]}
        | {"segmentation": segmentation(pick, image["height"], image["width"])}
        for n, image in enumerate(pick.choices(images, k=600))
    ]
    path = tmp_path / "instances.json"
    path.write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": [{"id": 1}]})
    )
    theirs, compared = COCO(path), 0
    for record in sources.Coco(path, masks=True, check_root=False):
        objects = theirs.imgToAnns[record["image_id"]]
        for mask, annotation in zip(np.asarray(record["masks"]), objects, strict=True):
            np.testing.assert_array_equal(mask, theirs.annToMask(annotation), strict=True)
            compared += 1
    assert compared == 600


def test_the_detector_learns():
    command = [sys.executable, ROOT / "examples/detector.py"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert float(re.search(r"AP50 on unseen images: (.*)%", printed)[1]) > 70
