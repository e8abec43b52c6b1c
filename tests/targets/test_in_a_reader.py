import pickle
import random

import numpy as np
import pytest

import asyncreader as ar
from asyncreader import feed, ops
from tests.ops.images import jpeg, noise

from .support import painted, plain, run

END = [ops.Normalize(), ops.ToCHW()]
TARGETS = {"masks": ("mask", "masks"), "points": "points", "pairs": (), "mask_fill": -1}
JITTER = [ops.ScaleJitter(48), ops.RandomCropOrPad(48), ops.RandomFlip()]
VIEW = [ops.RandomResizedCrop(24), ops.ColorJitter(hue=0.2), ops.GaussianBlur(p=0.5), *END]
CHAINS = {
    "random": [ops.Decode(), ops.Joint(JITTER, **TARGETS), *END],
    "fixed": [ops.Decode(), ops.Joint([ops.Letterbox(48)], **TARGETS), *END],
    "views": [
        ops.Decode(),
        ops.Joint([ops.RandomCropOrPad(48)], **TARGETS),
        lambda sample, ctx: {name: sample[name] for name in ("image", "labels")},
        ops.Views({"large": (2, VIEW), "small": (3, [ops.RandomCrop(8)])}),
    ],
}


def records(count=12):
    samples = [painted(random.Random(seed)) for seed in range(count)]
    for sample in samples:
        sample["data"] = jpeg(sample.pop("image"))
    return samples


def batches(chain, epochs=2, **options):
    options = {"batch_size": 4, "shuffle": True, "workers": 0, **options}
    with ar.Reader(records(), chain, **options) as reader:
        got = [plain(batch) for epoch in range(epochs) for batch in reader.epoch(epoch)]
        assert "cache" not in options or reader.stats().cache_hits
        return got


@pytest.fixture(scope="module")
def pool():
    with ar.Pool(workers=2) as pool:
        yield pool


@pytest.mark.parametrize("name", CHAINS)
def test_the_same_batches_however_they_are_made(name, pool):
    expected = batches(CHAINS[name], fuse=False)
    assert expected[:3] != expected[3:]
    assert batches(CHAINS[name]) == expected
    assert batches(CHAINS[name], cache="64MB") == expected
    assert batches(CHAINS[name], workers=None, pool=pool, cache="64MB") == expected


@pytest.mark.parametrize("name", CHAINS)
def test_resuming(name):
    options = {"batch_size": 4, "shuffle": True, "workers": 0}
    with ar.Reader(records(), CHAINS[name], **options) as reader:
        next(iter(reader))
        state = reader.state_dict()
    with ar.Reader(records(), CHAINS[name], **options) as reader:
        reader.load_state_dict(state)
        assert list(map(plain, reader)) == batches(CHAINS[name], 1)[1:]


@pytest.mark.parametrize("batch_size", [1, 4])
def test_targets_are_ragged_even_when_their_lengths_agree(batch_size):
    with ar.Reader(records(4), CHAINS["fixed"], batch_size=batch_size, workers=0) as reader:
        batch = next(iter(reader))
    for name, shape in {"boxes": (4,), "labels": (), "points": (3,), "masks": (48, 48)}.items():
        assert isinstance(batch[name], feed.Ragged)
        assert type(batch[name].values) is np.ndarray
        assert batch[name].values.shape == (3 * batch_size, *shape)
    assert batch["mask"].shape == (batch_size, 48, 48)


def test_a_later_transform_keeps_them_ragged():
    def centres(sample, ctx):
        starts, ends = sample["boxes"][:, :2], sample["boxes"][:, 2:]
        sample["boxes"] = np.concatenate([(starts + ends) / 2, ends - starts], 1) / 10
        return {**sample, "most": sample["labels"].max(initial=0)}

    image = noise(10, 10)
    source = [
        {"image": image, "boxes": [], "labels": []},
        {"image": image, "boxes": [[0, 0, 5, 10]], "labels": np.uint8([7])},
    ]
    with ar.Reader(source, [ops.Joint([]), centres], batch_size=2, workers=0) as reader:
        [batch] = reader
    assert batch["boxes"].tolist() == [[], [[0.25, 0.5, 0.5, 1]]]
    assert (batch["labels"].values.dtype, batch["most"].tolist()) == (np.uint8, [0, 7])


@pytest.mark.parametrize("end", [[], END])
def test_padding_a_batch(end):
    chain = [ops.Decode(), ops.Joint([ops.Resize(short=30, long=50)], **TARGETS), *end]
    collate = ops.PadBatch(16, fill=(1, 2, 3), mask_fill=255)
    with ar.Reader(records(5), chain, batch_size=5, collate=collate, workers=0) as reader:
        [batch] = reader
    images = batch["image"].transpose(0, 2, 3, 1) if end else batch["image"]
    assert images.shape[1:3] == tuple(-(-batch["image_size"].max(0) // 16) * 16)
    assert len(set(map(tuple, batch["image_size"].tolist()))) > 1
    for row, (height, width) in enumerate(batch["image_size"]):
        alone = run(chain, records(5)[row])
        padding = np.ones(images.shape[1:3], bool)
        padding[:height, :width] = False
        image = alone["image"].transpose(1, 2, 0) if end else alone["image"]
        assert (images[row, :height, :width] == image).all()
        assert (images[row][padding] == (1, 2, 3)).all()
        assert (batch["mask"][row, :height, :width] == alone["mask"]).all()
        assert (batch["mask"][row][padding] == 255).all()
        assert (batch["masks"][row][:, :height, :width] == alone["masks"]).all()
        assert not batch["masks"][row][:, padding].any()
        assert batch["boxes"][row].tolist() == alone["boxes"].tolist()


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize(
    ("chain", "culprit"),
    [
        ([ops.Decode(), ops.Resize(8), ops.Joint([])], "Resize"),
        ([ops.Joint([]), ops.ColorJitter(), ops.RandomFlip()], "RandomFlip"),
        ([ops.Joint([]), ops.Apply(abs), ops.RandomRotate90()], "RandomRotate90"),
        ([ops.OneOf([ops.RandomGrayscale(), ops.RandAugment()]), ops.Joint([])], "RandAugment"),
        ([ops.OneOf([ops.Joint(JITTER), ops.Joint([])]), ops.Pad(64)], "Pad"),
    ],
)
def test_a_move_outside_the_joint_is_refused(chain, culprit, fuse):
    with pytest.raises(ar.ConfigError, match=rf"^{culprit}\(.*\) moves the pixels outside a Joint"):
        ar.Reader(records(1), chain, batch_size=1, fuse=fuse)


def padded_batch(records, **options):
    collate = ops.PadBatch(1, **options)
    with ar.Reader(records, batch_size=len(records), collate=collate, workers=0) as reader:
        [batch] = reader
    return batch


@pytest.mark.parametrize("index", [np.s_[:], np.s_[None], np.s_[..., None]])
def test_a_batch_pads_class_maps_only_as_the_user_says(index):
    source = [{"image": noise(n, 6), "mask": np.full((n, 6), 7)[index]} for n in (5, 8)]
    masks = padded_batch(source, mask_fill=-1)["mask"]
    assert masks[0].shape == source[1]["mask"].shape
    assert masks[0].squeeze()[:, 0].tolist() == [7] * 5 + [-1] * 3
    with pytest.raises(ar.ReaderError, match="PadBatch may pad 'mask'"):
        padded_batch(source)


def test_a_tall_image_and_a_wide_one_do_not_make_a_huge_batch():
    source = [{"image": noise(20_000, 5)}, {"image": noise(9, 9)}, {"image": noise(5, 20_000)}]
    with pytest.raises(ar.SampleError, match=r"20000 × 20000 .*sample 0 and sample 2"):
        padded_batch(source)


def test_unlike_images_are_named():
    source = [{"image": noise(8, 8)}, {"image": noise(9, 9)[..., 0]}]
    reader = ar.Reader(source, batch_size=2, collate=ops.PadBatch(), workers=0)
    with reader, pytest.raises(ar.SampleError, match=r"cannot join.*sample 0 and sample 1"):
        list(reader)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.uint16])
def test_masks_travel_without_their_zeros(dtype):
    masks = np.zeros((3, 200, 300), dtype)
    masks[0, 190:, :20], masks[2, 5, 299] = noise(10, 20)[..., 0], 1
    rows = run([ops.Joint([])], {"image": noise(200, 300), "masks": masks})["masks"]
    ragged = feed.Ragged(masks, [[1, 2]])
    for value in rows, ragged:
        pickled = pickle.dumps(value)
        back = pickle.loads(pickled)
        assert len(pickled) < 2000 and type(back) is type(value)
        assert plain({"masks": back}) == plain({"masks": value})
