import numpy as np
import pytest

import asyncreader as ar
from asyncreader.feed import PerDevice, Ragged, Slot

SLOTS = [Slot("words", [-1], "int32", level=1), Slot("label", [-1, 1], "float32")]


def records(count):
    return [{"words": [n] * (n % 3), "label": n, "text": str(n)} for n in range(count)]


@pytest.mark.parametrize("workers", [0, 2])
def test_fields_of_varying_length_arrive_ragged(workers):
    source = records(11)
    with ar.Reader(source, batch_size=4, shuffle=True, slots=SLOTS, workers=workers) as reader:
        batches = list(reader)
    assert sorted(index for batch in batches for index in batch.indices) == list(range(11))
    for batch in batches:
        assert isinstance(batch["words"], Ragged) and batch["words"].values.dtype == "int32"
        assert batch["words"].tolist() == [source[index]["words"] for index in batch.indices]
        expected = batch.indices.astype("float32")[:, None]
        np.testing.assert_array_equal(batch["label"], expected, strict=True)
        assert batch["text"] == [str(index) for index in batch.indices]


def test_arrays_from_transforms_outlive_the_memory_they_were_made_in():
    def frames(sample, ctx):
        # Equal lengths at first, so that a reader could take the shape as settled.
        count = 4 if sample["n"] < 16 else sample["n"] % 5
        return {"frames": np.full((count, 512), sample["n"], "float64")}

    slots = [Slot("frames", [-1, 512], "float32", level=1)]
    source = [{"n": n} for n in range(48)]
    with ar.Reader(source, [frames], batch_size=4, slots=slots, workers=1) as reader:
        samples = [sample for batch in reader for sample in batch["frames"]]
    for record, sample in zip(source, samples, strict=True):
        expected = frames(record, None)["frames"].astype("float32")
        np.testing.assert_array_equal(sample, expected, strict=True)


def test_an_error_names_the_slot_and_the_file(tmp_path):
    source = records(8)
    for n, record in enumerate(source):
        (path := tmp_path / f"{n}.txt").write_text("x")
        record["path"] = str(path)
    source[6]["words"] = 5
    with (
        ar.Reader(source, batch_size=4, slots=SLOTS, workers=1) as reader,
        pytest.raises(ar.ReaderError, match=r"slot 'words'.*needs a sequence") as caught,
    ):
        list(reader)
    assert "6.txt" in str(caught.value)


def test_bad_slots_fail_when_the_reader_is_built():
    with pytest.raises(ar.ConfigError, match="two slots are named"):
        ar.Reader(records(1), batch_size=1, slots=SLOTS * 2)


@pytest.mark.anyio
async def test_a_batch_for_each_device():
    async with ar.Reader(records(8), batch_size=2, slots=SLOTS, workers=0) as reader:
        groups = [[b.indices.tolist() for b in group] async for group in PerDevice(reader, 2)]
    assert groups == [[[0, 1], [2, 3]], [[4, 5], [6, 7]]]
