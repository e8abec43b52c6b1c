"""The kernels alone: compiled for the device, and run on the CPU against NumPy."""

import re

import numpy as np
import pytest

from asyncreader.feed.cuda import _kernels
from asyncreader.feed.cuda._driver import CudaError
from asyncreader.feed.cuda._kernels import FINISH, IMAGES, SOURCE, TYPES, pack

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
        "value_type": TYPES.index("float32"),
        "planar": False,
        "rows": rows,
        "height": height,
        "width": width,
        "channels": channels,
        "out_channels": channels,
        "box": [0] * 6,
        "scale": 1,
        "divisor": 1,
        "own_weight": 1,
        "partner_weight": 0,
    }
    # Spare threads across, and too few down, so that both of the grid's edges are tried.
    grid = (height * width // 64 + 2, 2)
    kernels.run("finish", grid, 64, pack(FINISH, **job | options).tobytes())


@pytest.mark.parametrize("architecture", [75, 90, 120])
def test_every_kernel_compiles_without_spills(architecture, kernels):
    """And the device's compiler lays out the structs as NumPy and the host's compiler do."""
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    sizes = {"Finish": FINISH.itemsize, "Source": SOURCE.itemsize, "Images": IMAGES.itemsize}
    sizes["Packed"] = kernels.size_of("Packed")
    checks = "".join(f"static_assert(sizeof({name}) == {size});" for name, size in sizes.items())
    # A cached build would have no log. Older versions have no cache.
    fresh = [b"--no-cache"] if nvrtc.nvrtcVersion()[1:] >= (12, 9) else []
    cubin, log = _kernels.build(architecture, checks.encode(), b"--ptxas-options=-v", *fresh)
    source = b"".join(path.read_bytes() for path in _kernels.FILES)
    declared = re.findall(rb"__global__ void (\w+)", source)
    assert sorted(declared) == sorted(name.encode() for name in _kernels.NAMES)
    assert all(b"\0.text." + name + b"\0" in cubin for name in declared)
    assert re.findall(r"(\d+) bytes spill", log) == ["0", "0"] * len(declared)


def test_compilers_message_is_passed_on():
    pytest.importorskip("cuda.bindings.nvrtc")
    with pytest.raises(CudaError, match=r"(?s)cannot compile for sm_90: .*static assertion"):
        _kernels.build(90, b"static_assert(sizeof(Source) == 1);")


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("weight", [0, 0.3])
def test_finish_against_numpy(kernels, planar, weight):
    pixels = np.random.default_rng(0).integers(0, 256, (5, 23, 25, 3), np.uint8)
    mean, std = np.float32([[0.4, 0.5, 0.6], [0.2, 0.3, 0.25]])
    own, partners = [0, 1, 2, 3, 3], [2, 1, 3, 0, 0]
    plain = (pixels.astype(np.float32) * np.float32(1 / 255) - mean) / std
    expected = plain[own]
    mixed = expected.astype(np.longdouble) * np.float32(weight)  # Rounded once, after the sum.
    mixed += plain[partners] * np.float32(1 - weight)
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
