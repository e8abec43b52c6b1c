"""Feature files: plain `.npy` arrays of floats. Nothing in them is ever unpickled."""

from __future__ import annotations

import collections
import contextlib
import io
import os
from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np

from asyncreader import Context, SampleError

from ..operators import Array, DeterministicOp, Sample
from ..read import path_in


def feature_path(folder: str, video: str) -> str:
    return path_in(folder, f"{video}.npy")


def _read_header(file: BinaryIO) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    npy: Any = np.lib.format
    try:
        major, _ = npy.read_magic(file)
        shape, by_columns, dtype = (
            npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        )(file)
    except Exception as error:  # The header is parsed as Python, which fails in many ways.
        raise SampleError(f"not a .npy file: {error}") from None
    return shape, by_columns, dtype


def usual_channels(paths: Iterable[str], declared: int | None) -> int | None:
    """The width that these files agree on, so that an odd file can fail alone.

    `declared` is the model's, and wins if any of them has it.
    """
    widths: collections.Counter[int] = collections.Counter()
    for path in filter(os.path.isfile, paths):
        with contextlib.suppress(OSError, SampleError), open(path, "rb") as file:
            widths.update(_read_header(file)[0][1:2])
    return declared if declared in widths else max(widths, key=widths.__getitem__, default=None)


class DecodeFeature(DeterministicOp):
    """Turns a file of [time, channels] in "data" into "feat": float32, [channels, time]."""

    def __init__(self, tscale: int | None = None, channels: int | None = None) -> None:
        self.tscale, self.channels = tscale, channels

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        values = self._parse(sample.pop("data")).T
        sample["feat"] = ctx.empty("feat", values.shape, np.float32)
        sample["feat"][...] = values
        return sample

    def _parse(self, data: bytes) -> Array:
        file = io.BytesIO(data)
        shape, by_columns, dtype = _read_header(file)
        if dtype.kind != "f":
            raise SampleError(f"the features must be floats, not {dtype}")
        wanted = self.tscale, self.channels
        if len(shape) != 2 or any(
            side < 1 or side != (size or side) for side, size in zip(shape, wanted, strict=True)
        ):
            raise SampleError(
                f"the features have shape {list(shape)}, but [time, channels] must be "
                f"[{self.tscale or 'any'}, {self.channels or 'any'}]"
            )
        count = shape[0] * shape[1]
        if len(data) - file.tell() < count * dtype.itemsize:
            raise SampleError("the feature file is truncated")
        values = np.frombuffer(data, dtype, count, file.tell())
        return values.reshape(shape, order="F" if by_columns else "C")
