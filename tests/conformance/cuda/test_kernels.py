"""The kernels alone: compiled for the device, and run on the CPU against NumPy."""

import re

import cv2
import numpy as np
import pytest
from PIL import Image

from asyncreader.feed.cuda import _kernels
from asyncreader.feed.cuda._driver import CudaError
from asyncreader.feed.cuda._kernels import FINISH, RESAMPLE, SOURCE, TYPES, pack

from .cpu import fenced


def exact(array):
    copy = fenced(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def finish(kernels, pixels, out, stats, pairs, **options):
    pixels, stats, pairs = map(exact, (pixels, np.float32(stats), np.int32(pairs)))
    rows, height, width, channels = pixels.shape
    job = {
        "pixels": pixels.ctypes.data,
        "out": out.ctypes.data,
        "stats": stats.ctypes.data,
        "pairs": pairs.ctypes.data,
        "pixel_type": TYPES.index(pixels.dtype.name),
        "planar": False,
        "rows": rows,
        "height": height,
        "width": width,
        "channels": channels,
        "out_channels": channels,
        "box": [0] * 6,
        "scale": 1,
        "own_weight": 1,
        "partner_weight": 0,
    }
    # Spare threads across, and too few down, so that both of the grid's edges are tried.
    grid = (height * width // 64 + 2, 2)
    kernels.run("finish", grid, 64, pack(FINISH, **job | options).tobytes())


@pytest.mark.parametrize("architecture", [75, 90, 120])
def test_every_kernel_compiles(architecture):
    pytest.importorskip("cuda.bindings.nvrtc")
    cubin = _kernels.compile_for(architecture)
    declared = re.findall(rb"__global__ void (\w+)", _kernels.source())
    assert sorted(declared) == sorted(name.encode() for name in _kernels.NAMES)
    assert cubin.startswith(b"\x7fELF")
    assert all(b"\0.text." + name + b"\0" in cubin for name in declared)


def test_device_compiler_lays_out_the_structs_as_numpy_does(monkeypatch):
    pytest.importorskip("cuda.bindings.nvrtc")
    structs = {"Finish": FINISH, "Axis": _kernels.AXIS, "Source": SOURCE, "Resample": RESAMPLE}
    sizes = "".join(f"static_assert(sizeof({n}) == {t.itemsize});" for n, t in structs.items())
    source = _kernels.source()
    monkeypatch.setattr(_kernels, "source", lambda: source + sizes.encode())
    assert _kernels.compile_for.__wrapped__(90)
    sizes += "static_assert(sizeof(Axis) == 1);"
    with pytest.raises(CudaError, match=r"cannot compile for sm_90: .*static assertion"):
        _kernels.compile_for.__wrapped__(90)


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("weight", [0, 0.3])
def test_finish_against_numpy(kernels, planar, weight):
    pixels = np.random.default_rng(0).integers(0, 256, (5, 23, 25, 3), np.uint8)
    mean, std = np.float32([[0.4, 0.5, 0.6], [0.2, 0.3, 0.25]])
    own, partners = [0, 1, 2, 3, 3], [2, 1, 3, 0, 0]
    plain = (pixels.astype(np.float32) * np.float32(1 / 255) - mean) / std
    expected = plain[own]
    mixed = expected * np.float32(weight) + plain[partners] * np.float32(1 - weight)
    inside = np.s_[[0, 2, 3, 4], 4:23, 0:11]
    expected[inside] = mixed[inside]
    expected = np.pad(expected, [(0, 0)] * 3 + [(0, 1)])
    expected = expected.transpose(0, 3, 1, 2) if planar else expected
    out = exact(np.full(expected.shape, np.nan, np.float32))
    finish(
        kernels,
        pixels,
        out,
        np.c_[mean, std],
        np.c_[own, partners],
        out_type=TYPES.index("float32"),
        planar=planar,
        out_channels=4,
        box=[0, 3, 4, 23, 0, 11],
        scale=1 / 255,
        own_weight=weight,
        partner_weight=1 - weight,
    )
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_tie_rounds_as_in_torch(kernels, dtype):
    torch = pytest.importorskip("torch")
    # Each sign, exponent and leading 11 bits; then the rest at zero, just over, and just under.
    leading = np.arange(1 << 20, dtype=np.uint32) << 12
    values = np.concatenate([leading, leading + 1, leading + 0xFFF]).view(np.float32)
    out = exact(np.zeros(len(values), np.int16))
    finish(kernels, values.reshape(1, 1, -1, 1), out, [0, 1], [0, 0], out_type=TYPES.index(dtype))
    found = torch.from_numpy(out).view(getattr(torch, dtype)).float().numpy()
    expected = torch.from_numpy(values).to(getattr(torch, dtype)).float().numpy()
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("antialias", [False, True])
def test_resample_against_opencv_and_pillow(kernels, antialias):
    rng = np.random.default_rng(1)
    sizes = [(1, 1), (2, 300), (31, 37), (62, 74), (200, 9), (333, 251)]
    images = [exact(rng.integers(0, 256, (*size, 3), np.uint8)) for size in sizes]

    def axis(side, count, stride):
        step = side / count
        return (step - 1) / 2, step, max(step, 1) if antialias else 1, 0, side - 1, stride

    table = [
        (image.ctypes.data, axis(height, 31, 3 * width), axis(width, 37, 3), 0)
        for image, (height, width) in zip(images, sizes, strict=True)
    ]
    sources, out = exact(np.array(table, SOURCE)), exact(np.zeros((6, 31, 37, 3), np.uint8))
    job = pack(
        RESAMPLE, sources=sources.ctypes.data, out=out.ctypes.data, rows=6, height=31, width=37
    )
    kernels.run("resample", (20, 4), 64, job.tobytes())
    for image, found in zip(images, out, strict=True):
        expected = cv2.resize(image, (37, 31))
        if antialias:
            expected = np.array(Image.fromarray(image).resize((37, 31), Image.Resampling.BILINEAR))
        assert np.abs(found.astype(int) - expected).max() <= 1
