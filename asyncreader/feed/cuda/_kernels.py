"""The arguments of kernels.cu, and its compilation."""

from __future__ import annotations

import functools
import importlib
from importlib import resources
from typing import Any

import numpy as np

from ._driver import INSTALL, CudaError

NAMES = ("finish", "resample")
TYPES = ("uint8", "float32", "float16", "bfloat16")


def _struct(*groups: tuple[str, Any]) -> np.dtype[Any]:
    return np.dtype([(name, kind) for names, kind in groups for name in names.split()], align=True)


FINISH = _struct(
    ("pixels out stats pairs", "u8"),
    ("pixel_type out_type planar rows height width channels out_channels", "i4"),
    ("box", "(6,)i4"),
    ("scale own_weight partner_weight", "f4"),
)
AXIS = _struct(("first step reach", "f4"), ("low high stride", "i4"))
SOURCE = _struct(("pixels", "u8"), ("down across", AXIS), ("reversed", "i4"))
RESAMPLE = _struct(("sources out", "u8"), ("rows height width", "i4"))


def pack(struct: np.dtype[Any], **values: Any) -> np.ndarray[Any, Any]:
    return np.array([tuple(values[name] for name in struct.names or ())], struct)


def source() -> bytes:
    return resources.files(__package__).joinpath("kernels.cu").read_bytes()


@functools.cache
def compile_for(architecture: int) -> bytes:
    """Machine code, since a driver refuses PTX from a newer NVRTC. Needs no device."""
    try:
        nvrtc = importlib.import_module("cuda.bindings.nvrtc")
        program = _checked(nvrtc.nvrtcCreateProgram(source(), b"kernels.cu", 0, [], []))
    except (ImportError, RuntimeError) as error:
        raise CudaError(f"NVRTC cannot be loaded. {INSTALL}") from error
    try:
        # A fused multiply-add would round differently from NumPy.
        options = [b"--gpu-architecture=sm_%d" % architecture, b"--fmad=false"]
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            log = _fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog, program)
            reason = log.rstrip(b"\0").decode(errors="replace").strip()
            raise CudaError(f"NVRTC cannot compile for sm_{architecture}: {reason}")
        return _fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN, program)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetch(get_size: Any, get: Any, program: Any) -> bytes:
    buffer = bytearray(_checked(get_size(program)))
    _checked(get(program, buffer))
    return bytes(buffer)


def _checked(result: tuple[Any, ...]) -> Any:
    if result[0]:
        raise CudaError(f"NVRTC failed with {result[0].name}.")
    return result[-1]
