"""A worker prepares a chunk's native calls ahead. That must change nothing that a user sees."""

import numpy as np
import pytest

import asyncreader as ar
from asyncreader import ops
from asyncreader.ops.internal import Fused
from tests.ops.images import exif, jpeg, noise, saved, segment


def turned(data, orientation):
    return data[:2] + segment(0xE1, b"Exif\0\0" + exif(orientation)) + data[2:]


PHOTO = jpeg(noise(40, 56))
FILES = [
    PHOTO,
    *(turned(PHOTO, orientation) for orientation in range(1, 9)),
    jpeg(noise(33, 47), progressive=True),
    jpeg(noise(17, 19)),  # So small that the cache pickles it.
    jpeg(noise(8, 8)),  # Smaller than a crop.
    jpeg(noise(80, 80)),  # Past a limit.
    saved(noise(40, 56), "PNG"),
    PHOTO[:-200] + b"\xff\xd3" + PHOTO[-200:],  # Only decoding finds this.
    PHOTO[:-200],
    b"",
]
END = [ops.Normalize(), ops.ToCHW()]
CHAINS = {
    "recipe": [ops.Decode(), ops.RandomResizedCrop(24), ops.RandomFlip(), *END],
    "limited": [ops.Decode(order="bgr", upright=False, max_pixels=3000), ops.RandomCrop(16), *END],
    "two filters": [
        ops.Decode(),
        ops.RandomResizedCrop(24, interpolation=["box", "nearest"]),
        *END,
    ],
    "strict": [ops.Decode(strict=True), ops.RandomResizedCrop(24), ops.ToCHW()],
    "any size": [ops.Decode(), ops.RandomFlip(), *END],
}


def two_epochs(records, chain, **options):
    options |= {"batch_size": 8, "seed": 3, "on_error": "skip", "max_errors": None}
    with ar.Reader(records, chain, workers=0, **options) as reader:
        batches = [batch for _ in range(2) for batch in reader]
    rows = [
        (list(batch), batch["label"].tolist(), [image.tobytes() for image in batch["image"]])
        for batch in batches
    ]
    stats = reader.stats()
    return rows, sorted(map(str, reader.failures)), stats.native_samples, stats.declined


@pytest.mark.parametrize("cache", [None, "20MB"])
@pytest.mark.parametrize("name", CHAINS)
def test_preparing_changes_no_batch_error_or_count(tmp_path, monkeypatch, name, cache):
    records = [{"path": str(tmp_path / str(n)), "label": n} for n in range(len(FILES))]
    for number, data in enumerate(FILES):
        (tmp_path / str(number)).write_bytes(data)
    if name == "any size":  # Those that are turned on their side fill a batch of their own.
        records = records[:5] * 8 + records[5:9] * 2 + records[:4] * 10
    else:
        records = records[:1] * 40 + records
    prepare, calls = Fused.prepare, []

    def noted(*arguments):
        calls.append(prepare(*arguments))
        return calls[-1]

    monkeypatch.setattr(Fused, "prepare", noted)
    found = two_epochs(records, CHAINS[name], cache=cache)
    # After the cache, a limit is a step of its own.
    assert any(calls) == (name != ("limited" if cache else "strict"))
    monkeypatch.setattr(Fused, "prepare", lambda *_: None)
    assert found == two_epochs(records, CHAINS[name], cache=cache)


@pytest.mark.parametrize("cache", [None, "20MB"])
def test_a_mask_is_still_not_left_behind(tmp_path, cache):
    (path := tmp_path / "photo").write_bytes(PHOTO)
    records = [{"path": str(path), "label": 0}] * 40
    records.append(records[0] | {"mask": np.zeros((40, 56), np.uint8)})
    _, failures, *_ = two_epochs(records, CHAINS["recipe"], cache=cache)
    assert len(failures) == 2 and all("but not 'mask'" in failure for failure in failures)
