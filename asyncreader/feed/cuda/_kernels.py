"""The arguments of the kernels in finish.cu and jpeg.cu, and their compilation."""

from __future__ import annotations

import functools
import importlib
from pathlib import Path
from typing import Any

import numpy as np

from ... import native
from ._driver import INSTALL, CudaError

NAMES = ("finish", "decode", "first_pass", "last_pass")
TYPES = ("uint8", "float32", "float16", "bfloat16")
FILES = (
    *(Path(__file__).with_name(name) for name in ("finish.cu", "jpeg.cu")),
    *(native.C_FOLDER / name for name in ("arithmetic.h", "packed.h", "symbols.h")),
)

_SOURCE = b'#include "finish.cu"\n#include "jpeg.cu"\n'
# NVRTC comes with no headers at all.
_STDINT = b"""#pragma once
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;
"""


def _struct(*groups: tuple[str, Any]) -> np.dtype[Any]:
    return np.dtype([(name, kind) for names, kind in groups for name in names.split()], align=True)


FINISH = _struct(
    ("pixels out stats pairs", "u8"),
    ("pixel_type value_type out_type planar rows height width channels out_channels", "i4"),
    ("box", "(6,)i4"),
    ("scale divisor own_weight partner_weight", "f4"),
)
SOURCE = _struct(("image scratch", "u8"), ("entry_points between declined", "i4"))
IMAGES = _struct(("sources out", "u8"), ("rows height width", "i4"))


def pack(struct: np.dtype[Any], **values: Any) -> np.ndarray[Any, Any]:
    return np.array([tuple(values[name] for name in struct.names or ())], struct)


@functools.cache
def compile_for(architecture: int) -> bytes:
    """Machine code, since a driver refuses PTX from a newer NVRTC. Needs no device."""
    return build(architecture)[0]


def build(architecture: int, more: bytes = b"", *options: bytes) -> tuple[bytes, str]:
    """The machine code of the kernels with `more` source after them, and the compiler's log."""
    headers = {path.name.encode(): path.read_bytes() for path in FILES} | {b"stdint.h": _STDINT}
    try:
        nvrtc = importlib.import_module("cuda.bindings.nvrtc")
        texts, names = list(headers.values()), list(headers)
        created = nvrtc.nvrtcCreateProgram(_SOURCE + more, b"kernels.cu", len(names), texts, names)
        program = _checked(created)
    except (ImportError, RuntimeError) as error:
        raise CudaError(f"NVRTC cannot be loaded. {INSTALL}") from error
    try:
        # A fused multiply-add would round differently from NumPy.
        flags = [b"--gpu-architecture=sm_%d" % architecture, b"--fmad=false", *options]
        failed = nvrtc.nvrtcCompileProgram(program, len(flags), flags)[0]
        log = _fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog, program)
        text = log.rstrip(b"\0").decode(errors="replace").strip()
        if failed:
            raise CudaError(f"NVRTC cannot compile for sm_{architecture}: {text}")
        return _fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN, program), text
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
