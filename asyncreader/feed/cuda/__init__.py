"""Delivery on a CUDA device. It is tested against a simulated driver, and has never run on a GPU.

CUDA itself is loaded when a reader's block is entered, and never in a worker.
"""

from ._array import DeviceArray, DeviceRagged
from ._stages import open_stage as open_stage

__all__ = ["DeviceArray", "DeviceRagged"]
