"""What default settings give, in every door. The torch door runs these from tests/conformance."""

import asyncio
import functools
import tracemalloc

import numpy as np
import pytest
from PIL import Image

import asyncreader as ar
from asyncreader import SampleError, ops

from .images import jpeg, noise, png, saved


def by_reader(record, chain, **options):
    records = record if isinstance(record, list) else [record]
    with ar.Reader(records, chain, batch_size=len(records), workers=0, **options) as reader:
        [batch] = reader
    return batch


def by_batcher(record, chain):
    async def submit():
        async with ar.Batcher(lambda batch: [{**batch}], chain, workers=0) as batcher:
            return await batcher.submit(record)

    return asyncio.run(submit())


DOORS = {
    "reader": by_reader,
    "unfused": functools.partial(by_reader, fuse=False),
    "batcher": by_batcher,
}


@pytest.fixture(params=DOORS)
def door(request):
    """Gives the batch that a chain makes of one record, or of a list."""
    return DOORS[request.param]


def drawing(level, kind="PNG", **options):
    """A square on a transparent ground that stores the same colour."""
    pixels = np.full((16, 16, 4), level, np.uint8)
    pixels[..., 3] = np.pad(np.full((8, 8), 255), 4)
    return {"data": saved(pixels, kind, **options)}


@pytest.mark.parametrize(
    "resize",
    [
        ops.Resize(16),
        ops.RandomResizedCrop(16, scale=(1, 1), ratio=(1, 1)),
        ops.Letterbox(16),
        ops.ScaleJitter(16, scale=(1, 1)),
    ],
    ids=repr,
)
def test_thin_lines_survive_shrinking(door, resize):
    page = np.full((128, 128, 3), 255, np.uint8)
    page[::16] = 0
    expected = np.asarray(Image.fromarray(page).resize((16, 16), Image.Resampling.BILINEAR))
    [image] = door({"data": saved(page, "PNG")}, [ops.Decode(), resize])["image"]
    assert np.array_equal(image, expected) and expected.min() < 240


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP"])
def test_a_transparent_drawing_is_laid_on_white(door, kind):
    record = drawing(0, kind, lossless=True)
    [image] = door(record, [ops.Decode()])["image"]
    assert np.array_equal(image[..., 0], np.pad(np.zeros((8, 8)), 4, constant_values=255))
    assert not door(drawing(0), [ops.Decode(background=None)])["image"].any()


@pytest.mark.parametrize("level", [255, 250])
def test_a_drawing_that_would_vanish_fails_by_name(door, level):
    with pytest.raises(SampleError, match=r"logo\.png.*vanishes.*background=0"):
        door(drawing(level) | {"path": "logo.png"}, [ops.Decode()])
    assert door(drawing(level), [ops.Decode(background=0)])["image"].max() == level


def test_twelve_bits_in_sixteen_are_not_delivered_as_black(door):
    record = {"data": png(np.arange(4096).reshape(64, 64, 1), 0, 16)}
    with pytest.raises(SampleError, match="nearly black"):
        door(record, [ops.Decode()])
    assert door(record, [ops.Decode(white=4095)])["image"].max() == 255


def by_mixing_reader(door, mix, **fields):
    """Each image is filled with its class's number."""
    if door is by_batcher:
        pytest.skip("A Batcher does not mix.")
    records = [
        {"image": np.full((1, 30, 30), n, np.float32), "label": n, **fields} for n in range(8)
    ]
    return [door(records, [], mix=mix, seed=seed) for seed in range(20)]


@pytest.mark.parametrize("kind", [ops.Mixup, ops.Cutmix, ops.FMix])
def test_the_label_is_the_class_with_the_larger_share(door, kind):
    swapped = 0
    for batch in by_mixing_reader(door, kind(0.3)):
        mean, lam = batch["image"].mean((1, 2, 3)), batch["lam"]
        assert mean == pytest.approx(lam * batch["label"] + (1 - lam) * batch["label_b"], abs=1e-4)
        assert (lam >= 0.5).all()
        swapped += batch["label"].tolist() != list(range(8))
    assert swapped


def test_a_mix_leaves_no_mask_behind(door):
    with pytest.raises(ar.ReaderError, match="mixes the pixels, but not 'mask'"):
        by_mixing_reader(door, ops.Cutmix(), mask=np.zeros((30, 30), np.uint8))


@pytest.mark.parametrize(
    "rest",
    [
        [ops.Resize(short=256)],
        [ops.Resize(short=256), ops.CenterCrop(224), ops.Normalize()],
        [ops.Pad(margins=(40_000, 0))],
        [ops.Joint([ops.Resize(short=256)])],
        [ops.Views({"view": (2, [ops.Resize(short=256)])})],
    ],
    ids=repr,
)
def test_a_thin_upload_is_refused_before_the_memory_is_taken(door, rest):
    record = {"data": saved(np.zeros((1, 2400, 3), np.uint8), "PNG")}
    tracemalloc.start()
    try:
        with pytest.raises(SampleError, match=r"would turn 1 × 2400 .* limit is 150,000,000"):
            door(record, [ops.Decode(), *rest])
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_the_decoders_limit_bounds_the_other_operators(door):
    record, decode = {"data": jpeg(noise(10, 10))}, ops.Decode(max_pixels=400)
    assert door(record, [decode, ops.Resize(20)])["image"].shape == (1, 20, 20, 3)
    with pytest.raises(SampleError, match="limit is 400"):
        door(record, [decode, ops.Resize(21)])


def test_the_limit_holds_behind_the_cache():
    chain = [ops.Decode(max_pixels=400), ops.ScaleJitter(20, scale=(0.5, 2))]

    def failures(**options):
        source, options = [{"data": jpeg(noise(10, 10))}] * 8, {"workers": 0, **options}
        with ar.Reader(source, chain, batch_size=1, on_error="skip", **options) as reader:
            return [[batch.indices.tolist() for batch in reader] for _ in range(2)]

    assert failures(cache="8MB") == failures() and len(failures()[1]) < 8


def test_a_tall_strip_is_not_widened_before_it_is_shortened():
    with pytest.raises(SampleError, match="too large"):
        ops.Resize(224)({"image": np.zeros((700_000, 1), np.uint8)}, ar.Context(0))


MAP = np.full((12, 20), 7, np.uint8)


@pytest.mark.parametrize(
    ("field", "value", "op"),
    [
        ("boxes", np.float32([[1, 1, 5, 5]]), ops.Resize(8)),
        ("bboxes", [[1, 1, 5, 5]], ops.RandomFlip(0)),
        ("bboxes", [[1, 1, 5, 5]], ops.Joint([ops.RandomFlip()])),
        ("keypoints", np.ones((3, 2)), ops.OneOf([ops.RandomRotate90()])),
        ("mask", MAP, ops.RandAugment()),
        ("masks", [MAP, MAP], ops.Letterbox(8)),
        ("mask", Image.fromarray(MAP), ops.Views({"view": (1, [ops.Joint([ops.Resize(8)])])})),
        ("label", MAP[None], ops.RandomResizedCrop(8)),
        ("label", MAP, ops.Joint([ops.Resize(8)])),
        ("bbox", [1, 1, 5, 5], ops.Resize(8)),
        ("boxes", [[1, 1, 5, 5]], ops.Apply(np.rot90)),
        ("landmarks", np.ones((5, 2)), ops.RandomFlip()),
        ("depth", np.float32(MAP), ops.RandomResizedCrop(8)),
        ("depth", Image.fromarray(np.uint16(MAP)), ops.RandomFlip()),
        ("objects", {"bbox": [[1, 1, 5, 5]]}, ops.Resize(8)),
        ("target", {"boxes": np.ones((1, 4))}, ops.Joint([ops.Resize(8)])),
        ("annotations", [{"id": 1, "bbox": [1, 1, 5, 5]}], ops.Resize(8)),
    ],
    ids=lambda value: str(value)[:12],
)
def test_targets_are_never_left_behind(door, field, value, op):
    with pytest.raises(SampleError, match=rf"moves the pixels.*'{field}[.'].*[Dd]rop or rename"):
        door({"data": jpeg(noise(12, 20)), field: value}, [ops.Decode(), op, ops.ToCHW()])


def test_other_fields_do_not_hinder(door):
    record = {"image": noise(12, 20), "raw": noise(12, 20), "mask": MAP[0], "label": MAP[:2, :9]}
    record["about"] = {"bbox": None, "tokens": np.ones((3, 4))}
    assert door(record, [ops.Resize(8)])["raw"].shape == (1, 12, 20, 3)
    record = {"image": noise(12, 20), "boxes": np.ones((1, 4)), "mask": MAP}
    assert door(record, [ops.ColorJitter(hue=0.1), ops.Normalize()])["mask"].shape == (1, 12, 20)
    planes = ops.Apply(lambda image: image.transpose(2, 0, 1))
    assert door(record, [planes])["image"].shape == (1, 3, 12, 20)
    told = ops.Joint([ops.Resize(8)], boxes=None, masks=None)
    assert door(record, [told])["mask"].shape == (1, 12, 20)


@pytest.mark.parametrize("boxes", [None, 0, 1, 2])
@pytest.mark.parametrize(
    ("given", "shape"),
    [
        (MAP, (24, 24)),
        (MAP[None], (1, 24, 24)),
        (MAP[..., None], (24, 24, 1)),
        (np.dstack([MAP] * 3), (24, 24, 3)),
    ],
    ids=range(4),
)
def test_a_class_map_is_padded_only_as_the_user_says(door, given, shape, boxes):
    record = {"image": noise(12, 20), "mask": given}
    if boxes is not None:
        record["boxes"] = np.tile([1.0, 1, 5, 5], (boxes, 1))
    [mask] = door(record, [ops.Joint([ops.Pad(24)], mask_fill=255)])["mask"]
    assert (mask.shape, (mask == 7).sum(), np.unique(mask).tolist()) == (
        shape,
        given.size,
        [7, 255],
    )
    with pytest.raises(SampleError, match=r"may pad 'mask'.*mask_fill=255"):
        door(record, [ops.Joint([ops.RandomCropOrPad(8)])])
