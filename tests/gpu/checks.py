"""What a device must deliver. The same checks run on hardware and on the simulated driver.

The `gpu` fixture is the consumer: `tensor(array)` takes an array into torch, and
`read_later(array, stream, named)` queues a slow read on one stream, having named another.
"""

import asyncio
import logging

import numpy as np
import pytest

import asyncreader as ar
from asyncreader import feed, ops, sources
from asyncreader.feed.cuda import DeviceArray, DeviceRagged

from .inputs import arrays, encode, jpegs, on_disk, overflowing, picture, read, reader

TAIL = [ops.Normalize(), ops.ToCHW()]
ROUNDING = {"float32": 0, "float16": 2**-10, "bfloat16": 2**-8}


def host(gpu, array):
    tensor = gpu.tensor(array).cpu()
    assert str(tensor.dtype) == f"torch.{array.dtype}"
    return (tensor.float() if array.dtype == "bfloat16" else tensor).numpy()


def compare(gpu, source, transforms, device="cuda:0", rounding=0, **options):
    """Checks all but "image" exactly, and returns both readers' images."""
    expected = read(source, transforms, **options)
    found = read(source, transforms, device=device, **options)
    assert len(found) == len(expected) > 0
    pairs = []
    for ours, theirs in zip(found, expected, strict=True):
        assert list(ours) == list(theirs)
        assert ours.indices.tolist() == theirs.indices.tolist()
        assert ours.valid.tolist() == theirs.valid.tolist()
        assert list(map(str, ours.failures)) == list(map(str, theirs.failures))
        for name, value in theirs.items():
            if isinstance(value, list):
                assert ours[name] == value
            elif name == "image":
                assert ours[name].shape == value.shape
                pairs.append((host(gpu, ours[name]), value))
            else:
                np.testing.assert_array_equal(host(gpu, ours[name]), value, strict=True)
    for ours, theirs in pairs:
        np.testing.assert_allclose(ours, theirs, rtol=rounding, atol=2 * rounding)
    return pairs


def compare_decoded(gpu, source, transforms, **options):
    for ours, theirs in compare(gpu, source, transforms, feed.Cuda(decode=True), **options):
        assert (ours.dtype, ours.tobytes()) == (theirs.dtype, theirs.tobytes())


def as_type(dtype):
    return ops.Apply(lambda image: image.astype(dtype))


def grey():
    return ops.Apply(lambda image: image[..., 0])


class Blackout(ops.Mixup):
    uses_globals = False

    def mix_pixels(self, images, draw):
        images[0] = 0


CHAINS = {
    "chw": TAIL,
    "hwc": [ops.Normalize()],
    "chw first": [ops.ToCHW(), ops.Normalize(layout="chw")],
    "added channel": [ops.Normalize(zero_channel=True), ops.ToCHW()],
    "added channel, hwc": [ops.Normalize(zero_channel=True)],
    "divided": [ops.Normalize(divide=True), ops.ToCHW()],
    "half": [ops.Normalize(dtype="float16"), ops.ToCHW()],
    "grey": [grey(), ops.Normalize(0.5, 0.2)],
    "grey, chw": [grey(), ops.Normalize(0.5, 0.2), ops.ToCHW()],
    "doubles": [as_type("float64"), *TAIL],
    "bytes and floats": [ops.OneOf([as_type("uint8"), as_type("float32")]), *TAIL],
    "random": [ops.RandomResizedCrop((17, 19)), ops.RandomFlip(), *TAIL],
    "tail that stays": [ops.Normalize(), ops.RandomErasing(p=1), ops.ToCHW()],
    "layout alone": [ops.ToCHW()],
    "nothing": [],
}
MIXES = {
    "mixup": [ops.Mixup(1)],
    "cutmix": [ops.Cutmix(1)],
    "soft": [ops.Cutmix(1, num_classes=10, p=0.7)],
    "choice": [ops.OneOf([ops.Mixup(1), ops.Cutmix(1)], p=[0.4, 0.4])],
    "other axes": [ops.Cutmix(1, channels_last=True)],
    "two": [ops.Mixup(1, num_classes=10), ops.Cutmix(1, num_classes=10)],
    "own pixels": [Blackout()],
}
GEOMETRY = {
    "train": [ops.RandomResizedCrop((40, 48), antialias=False), ops.RandomFlip()],
    "evaluate": [ops.Resize(short=56, antialias=False), ops.CenterCrop(48)],
    "antialiased": [ops.RandomResizedCrop(24, antialias=True)],
    "antialiased, then cut": [ops.Resize(short=40, antialias=True), ops.RandomCrop(17)],
    "enlarged": [ops.RandomCrop(9), ops.Resize((50, 33), antialias=False)],
    "bicubic": [ops.RandomResizedCrop(30, antialias=True, interpolation="bicubic")],
    "padded": [ops.Resize(long=40), ops.Pad(44, fill=(1, 2, 3)), ops.RandomFlip()],
    "cut alone": [ops.RandomCrop((33, 50))],
    "flips first": [
        ops.RandomFlip(direction="vertical"),
        ops.RandomFlip(direction="both"),
        ops.RandomResizedCrop(45),
        ops.RandomCrop(30),
    ],
}

# The stream that reads a batch, and the one that was named when it was taken.
CONSUMERS = {
    "default stream": ("default", "default"),
    "own stream": ("own", "own"),
    "JAX": ("own", "side"),
    "no stream": ("own", -1),
    "prefetcher": ("default", "side"),
}


class Checks:
    @pytest.mark.parametrize("name", CHAINS)
    def test_chain_gives_the_same_bits(self, gpu, name):
        for ours, theirs in compare(gpu, arrays(12), CHAINS[name]):
            assert ours.dtype == theirs.dtype

    @pytest.mark.parametrize("chain", ["chw", "hwc", "grey"])
    @pytest.mark.parametrize("mix", MIXES)
    def test_mix_matches(self, gpu, mix, chain):
        if (mix, chain) == ("other axes", "grey"):
            chain = "grey, chw"
        compare(gpu, arrays(28), CHAINS[chain], mix=MIXES[mix])

    @pytest.mark.parametrize("mix", ["mixup", "soft"])
    def test_padding_is_no_partner(self, gpu, mix):
        options = {"mix": MIXES[mix], "world_size": 2, "rank": 1, "sampler": Gappy()}
        compare(gpu, arrays(12), TAIL, **options)

    @pytest.mark.parametrize("chain", ["chw", "tail that stays", "half", "nothing"])
    @pytest.mark.parametrize("dtype", ROUNDING)
    def test_dtype(self, gpu, dtype, chain):
        device = feed.Cuda(dtype=dtype)
        compare(gpu, arrays(7), CHAINS[chain], device, ROUNDING[dtype], mix=MIXES["mixup"])
        assert read(arrays(2), CHAINS[chain], device=device)[0]["image"].dtype == dtype

    def test_worker_processes_fill_pinned_memory(self, gpu, caplog):
        source = arrays(60, 64, 64)
        compare(gpu, source, CHAINS["random"], workers=2, mix=MIXES["choice"])
        assert "staged" not in caplog.text

    def test_every_kind_of_field(self, gpu):
        kinds = ["?", "i1", "u1", "i2", "i4", "i8", "f2", "f4", "f8", "c8"]
        record = {kind: np.arange(6).astype(kind).reshape(2, 3) for kind in kinds}
        source = [record | {"name": f"n{n}", "none": np.zeros((0, 4))} for n in range(6)]
        compare(gpu, source, [], "cuda")

    def test_arrays_that_a_collate_function_makes(self, gpu):
        made = {
            "strided": np.arange(24).reshape(4, 6).T[::2],
            "swapped": np.arange(5, dtype=">i4"),
            "single": np.array(2.5),
            "large": np.arange(5_000_001, dtype=np.float32),
        }
        words = np.array(["a", "b"])
        (batch,) = read(arrays(2), collate=lambda _: made | {"words": words}, device="cuda")
        for name, value in made.items():
            assert batch[name].shape == value.shape
            np.testing.assert_array_equal(host(gpu, batch[name]), value)
        assert batch["words"].tolist() == ["a", "b"]

    def test_ragged_fields(self, gpu):
        source = [{"ids": [list(range(k)) for k in range(n)]} for n in range(5)]
        slots = [feed.Slot("ids", [-1, 1], "int64", 2)]
        expected = read(source, slots=slots)[0]["ids"]
        found = read(source, slots=slots, device="cuda")[0]["ids"]
        assert isinstance(found, DeviceRagged)
        assert (len(found), found.level) == (5, 2)
        for ours, theirs in zip(
            [found.values, *found.lengths, *found.offsets],
            [expected.values, *expected.lengths, *expected.offsets],
            strict=True,
        ):
            np.testing.assert_array_equal(host(gpu, ours), theirs, strict=True)

    def test_sample_that_the_tail_refuses_fails_alone(self, gpu):
        source = arrays(8)
        source[2]["image"] = np.zeros((21, 30, 4), np.uint8)
        source[6]["image"] = np.zeros((3, 21, 30), np.uint8)
        compare(gpu, source, TAIL, on_error="skip", mix=MIXES["cutmix"])

    def test_failed_mix_names_its_batch(self, gpu):
        with pytest.raises(ar.SampleError, match=r"sample 5.*the label 7, outside 0 to 6"):
            read(arrays(10), TAIL, mix=ops.Mixup(num_classes=7), device="cuda")

    def test_kept_tensors_outlive_batches_and_reader(self, gpu):
        source, kept = arrays(80), []
        with reader(source, TAIL, device="cuda") as batches:
            for number, batch in enumerate(batches):
                assert isinstance(batch["image"], DeviceArray)
                if number % 3 == 0:
                    kept.append(gpu.tensor(batch["image"])[1:])
        for tensor, batch in zip(kept, read(source, TAIL)[::3], strict=True):
            np.testing.assert_array_equal(tensor.cpu().numpy(), batch["image"][1:])

    @pytest.mark.parametrize("consumer", CONSUMERS)
    def test_memory_waits_for_queued_reads(self, gpu, consumer):
        source, addresses, reads = arrays(120, 100, 100), set(), []
        with reader(source, TAIL, device="cuda") as batches:
            for batch in batches:
                address, result = gpu.read_later(batch["image"], *CONSUMERS[consumer])
                addresses.add(address)
                reads.append(result)
        del batch
        if consumer != "no stream":  # That one's memory is freed, not reused.
            assert len(addresses) < len(reads)  # Or this would show nothing.
        for result, batch in zip(reads, read(source, TAIL), strict=True):
            np.testing.assert_array_equal(result(), batch["image"])

    def test_copy_is_a_copy_even_after_the_block(self, gpu):
        (batch,), (expected,) = read(arrays(3), device="cuda"), read(arrays(3))
        copied = gpu.tensor(batch["image"], copy=True)
        np.testing.assert_array_equal(copied.cpu().numpy(), expected["image"])
        copied.zero_()
        np.testing.assert_array_equal(host(gpu, batch["image"]), expected["image"])

    def test_cancelled_waits_and_abandoned_passes(self, gpu):
        source, found = arrays(60), []

        async def consume():
            async with reader(source, TAIL, device="cuda") as batches:
                for _ in range(5):
                    await anext(batches.epoch(0))
                epoch = batches.epoch(0)
                for _ in range(len(batches)):
                    wait = asyncio.ensure_future(anext(epoch))
                    await asyncio.sleep(0)
                    wait.cancel()
                    await asyncio.wait([wait])
                    found.append(await anext(epoch) if wait.cancelled() else wait.result())
                await anext(batches.epoch(1))

        asyncio.run(consume())  # The machine with the GPU may have no pytest plugins.
        for ours, theirs in zip(found, read(source, TAIL), strict=True):
            np.testing.assert_array_equal(host(gpu, ours["image"]), theirs["image"])

    def test_absent_device(self, gpu):
        with pytest.raises(ar.ConfigError, match="cuda:99 cannot be used: there is no such device"):
            read(arrays(1), device="cuda:99")

    @pytest.mark.parametrize("name", GEOMETRY)
    def test_decoded_geometry_matches(self, gpu, tmp_path, caplog, name):
        compare_decoded(gpu, on_disk(tmp_path, jpegs(24)), [ops.Decode(), *GEOMETRY[name]])
        assert "could not take" not in caplog.text

    @pytest.mark.parametrize("tail", ["chw", "half", "added channel, hwc", "nothing"])
    def test_decoding_with_tail_and_mix(self, gpu, tmp_path, tail):
        chain = [ops.Decode(order="bgr", upright=False), *GEOMETRY["train"], *CHAINS[tail]]
        source, workers = on_disk(tmp_path, jpegs(40)), 2 if tail == "chw" else 0
        compare_decoded(gpu, source, chain, mix=MIXES["choice"], workers=workers)

    @pytest.mark.parametrize("cache", [None, "4MB"])
    def test_decoded_overflow_goes_back_to_a_worker(self, gpu, tmp_path, cache):
        files = [*jpegs(3), overflowing(), overflowing(), encode(picture(0, 50, 60), "PNG")]
        source, chain = on_disk(tmp_path, files), [ops.Decode(), *GEOMETRY["train"]]
        device = feed.Cuda(decode=True)
        with (
            reader(source, chain, device=device, cache=cache) as ours,
            reader(source, chain) as cpu,
        ):
            for _ in range(2):
                for found, expected in zip(ours, cpu, strict=True):
                    np.testing.assert_array_equal(host(gpu, found["image"]), expected["image"])
            assert ours.stats().cache_hits == (6 if cache else 0)

    def test_decoding_for_a_data_set_with_other_large_fields(self, gpu):
        items = [(data, np.full(500, n, np.float32)) for n, data in enumerate(jpegs(12))]
        source = sources.Dataset(items, ("data", "target"))
        compare_decoded(gpu, source, [ops.Decode(), *GEOMETRY["antialiased"]])

    @pytest.mark.parametrize("policy", ["skip", "replace"])
    def test_odd_files_fall_back_and_bad_ones_fail(self, gpu, tmp_path, caplog, policy):
        pixels, files = picture(1, 90, 120), jpegs(14)
        plain = encode(pixels)
        tables = plain.index(b"\xff\xdb")
        files[1] = encode(pixels, "PNG")
        files[2] = encode(pixels, mode="CMYK")
        files[3] = encode(pixels, keep_rgb=True)
        files[4] = encode(pixels, progressive=True)
        files[5] = plain[:-2]
        files[6] = plain[:tables] + b"stray" + plain[tables:]
        files[7] = plain[: len(plain) // 2]
        files[8] = b"<html>"
        files[9] = b""
        files[11] = plain[:tables] + plain[plain.index(b"\xff\xc0") :]  # Nobody can decode it.
        files[12] = plain[:-900] + b"\xff\xd3" + plain[-900:]  # Declined only after the draws.
        source = on_disk(tmp_path, files)
        chain = [ops.Decode(order="bgr"), *GEOMETRY["train"]]
        with caplog.at_level(logging.WARNING, "asyncreader"):
            compare_decoded(gpu, source, chain, on_error=policy)
        assert "which the GPU could not take" in caplog.text
        with pytest.raises(ar.SampleError, match=r"7\.jpg.*truncated"):
            read(source, chain, device=feed.Cuda(decode=True))

    def test_decoded_sizes_must_agree(self, gpu, tmp_path):
        with pytest.raises(ar.SampleError, match=r"cannot be stacked.*0\.jpg.*1\.jpg"):
            read(on_disk(tmp_path, jpegs(2)), ops.Decode(), device=feed.Cuda(decode=True))


class Gappy:
    """Steps with padding at the start, in the middle, at the end and throughout."""

    def steps(self, size, epoch, seed, rank, world_size):
        return [
            ar.Step(range(start, start + 6), padding=padding) for start, padding in enumerate(GAPS)
        ]


GAPS = [[bool(int(flag)) for flag in row] for row in ("100100", "000011", "111111", "101111")]
