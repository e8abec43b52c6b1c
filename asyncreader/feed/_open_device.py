"""Picks the stage for a reader's device."""

from __future__ import annotations

from .._options import Options
from ._stage import DeviceStage


def open_device(options: Options) -> DeviceStage:
    from .cuda import open_stage  # Importing asyncreader loads no CUDA.

    return open_stage(options.device, options.transforms, options.collate, options.mix)
