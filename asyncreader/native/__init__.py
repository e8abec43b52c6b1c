"""The project's C code, and its binding. Internal: everything works without it, more slowly."""

from ._build import C_FOLDER, FOLDER
from ._files import NOT_A_FILE, TOO_LARGE, FileRun, ReadProgress
from ._job import PACKED_BYTES, PLANAR_BYTES, Filter, Format, Geometry
from ._kernel import DEVICE_FILTERS, DeviceNeeds, Kernel, Turn, kernel, why_absent
from ._library import library
from ._torch_filters import TORCH_FILTERS, resize_as_torch

__all__ = [
    "C_FOLDER",
    "DEVICE_FILTERS",
    "FOLDER",
    "NOT_A_FILE",
    "PACKED_BYTES",
    "PLANAR_BYTES",
    "TOO_LARGE",
    "TORCH_FILTERS",
    "DeviceNeeds",
    "FileRun",
    "Filter",
    "Format",
    "Geometry",
    "Kernel",
    "ReadProgress",
    "Turn",
    "kernel",
    "library",
    "resize_as_torch",
    "why_absent",
]
