"""What `device=` does without CUDA. The stage itself is tested in conformance/cuda and gpu."""

import subprocess
import sys

import numpy as np
import pytest

import asyncreader as ar
from asyncreader import feed, ops
from asyncreader.memory import Arena, Lease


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
        ([ops.Decode(), ops.RandAugment()], {}, r"RandAugment.* cannot run on the device"),
        ([ops.Decode(), ops.Pad(8), ops.Resize(4)], {}, "pads once, after that"),
        ([ops.Decode(), ops.Pad(8, dtype="float32")], {}, "no dtype="),
        ([ops.Decode(), ops.Normalize(), ops.RandomFlip()], {}, "Normalize.* cannot run"),
        ([ops.Decode(), ops.Resize(9), ops.RandomResizedCrop(8)], {}, "resizes once"),
        ([ops.Decode(), ops.Resize(8, interpolation="lanczos")], {}, "bilinear"),
        ([ops.Decode(), ops.Normalize([0, 1], 1)], {}, "values for 2 channels"),
        ([ops.Decode()], {"collate": dict}, "collate="),
        ([ops.Decode()], {"mix": [ops.Mixup(), ops.Cutmix()]}, "mix must be one"),
        ([ops.Decode()], {"mix": lambda batch, ctx: batch}, "mix must be one"),
    ],
)
def test_chain_that_cannot_be_decoded_on_the_device(transforms, options, message):
    with pytest.raises(ar.ConfigError, match=message):
        enter(feed.Cuda(decode=True), transforms, **options)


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
