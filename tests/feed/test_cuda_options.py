"""What `device=` does without CUDA. The stage itself is tested in conformance/cuda and gpu."""

import subprocess
import sys

import numpy as np
import pytest

import asyncreader as ar
from asyncreader import feed, ops
from asyncreader.feed.cuda._locate import DecodeHere, Locate
from asyncreader.memory import Arena, Lease
from asyncreader.ops._headers import read_jpeg_header
from tests.gpu.inputs import jpegs


def enter(device, transforms=(), source=({},), **options):
    with ar.Reader(source, transforms, batch_size=1, workers=0, device=device, **options):
        pass


@pytest.mark.parametrize(("device", "index"), [("cuda", 0), ("cuda:3", 3), (feed.Cuda(1), 1)])
def test_no_extra(monkeypatch, device, index):
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    with pytest.raises(ar.ConfigError, match=rf'cuda:{index} cannot be used: .*"cuda" extra'):
        enter(device)


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "cuda:0 ", 0, True])
def test_unknown_device(device):
    with pytest.raises(ar.ConfigError, match="device must be"):
        enter(device)


@pytest.mark.parametrize(
    "options", [{"index": -1}, {"index": "0"}, {"dtype": "int8"}, {"dtype": 16}, {"decode": "no"}]
)
def test_bad_options(options):
    with pytest.raises(ar.ConfigError, match=next(iter(options))):
        feed.Cuda(**options)


@pytest.mark.parametrize(
    ("transforms", "options", "message"),
    [
        ([], {}, "must begin with ops.Decode"),
        ([ops.Resize(8)], {}, "must begin with ops.Decode"),
        ([ops.Decode(strict=True)], {}, "cannot be strict"),
        ([ops.Decode(), ops.Pad(8)], {}, r"Pad\(8\) cannot run on the device"),
        ([ops.Decode(), ops.Normalize(), ops.RandomFlip()], {}, "Normalize.* cannot run"),
        ([ops.Decode(), ops.Resize(9), ops.RandomResizedCrop(8)], {}, "resizes once"),
        ([ops.Decode(), ops.Resize(8, interpolation="bicubic")], {}, "bilinear"),
        ([ops.Decode(), ops.Normalize([0, 1], 1)], {}, "values for 2 channels"),
        ([ops.Decode()], {"collate": dict}, "collate="),
        ([ops.Decode()], {"mix": [ops.Mixup(), ops.Cutmix()]}, "mix must be one"),
        ([ops.Decode()], {"mix": lambda batch, ctx: batch}, "mix must be one"),
    ],
)
def test_chain_that_cannot_be_decoded_on_the_device(transforms, options, message):
    with pytest.raises(ar.ConfigError, match=message):
        enter(feed.Cuda(decode=True), transforms, **options)


def test_regions_hold_every_tap_with_room_for_chroma():
    chain = [ops.Decode(upright=False), ops.RandomResizedCrop(20), ops.RandomCrop(9)]
    locate = Locate(chain, DecodeHere(chain, True))
    for seed, data in enumerate(jpegs(10) * 30):
        found = locate({"data": data}, ar.Context(seed))["image"]
        top, left, bottom, right = found.region
        height, width, *_ = read_jpeg_header(data)
        axes = (top, bottom, height, found.down), (left, right, width, found.across)
        for start, stop, side, (*_, low, high) in axes:
            assert start % 16 == 0 and 0 <= start < stop <= side
            assert (2 if start else 0) <= low <= high < stop - start - (2 if stop < side else 0)


def test_importing_loads_no_cuda():
    script = (
        "import sys, asyncreader.feed.cuda;"
        "print([name for name in sys.modules if name.startswith(('cuda.bindings', 'nvidia'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_pages_are_pinned_once_and_unpinned_before_they_go():
    arena, pinned, seen = Arena(shared=True), [], []

    def pin(address, nbytes):
        pinned.append(nbytes)
        return lambda: seen.append(int(pages[0]))

    for value in (1, 2):
        lease = arena.take(5000)
        array = lease.export(lease.offset, (10,), np.uint8)
        array[:] = value
        Lease.behind(array[2:]).pin(pin)
        del lease, array
    pages = arena.memory.array(0, (1,), np.uint8)
    assert (len(pinned), seen) == (1, [])
    arena.close()
    assert seen == [2]
    assert Lease.behind(np.zeros(3)[1:]) is None
