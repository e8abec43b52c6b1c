"""The project's C code, and its binding. Internal: everything works without it, more slowly."""

from ._job import PACKED_BYTES, PLANAR_BYTES, Filter, Format, Geometry
from ._kernel import Kernel, Turn, kernel, why_absent
from ._library import library

__all__ = [
    "PACKED_BYTES",
    "PLANAR_BYTES",
    "Filter",
    "Format",
    "Geometry",
    "Kernel",
    "Turn",
    "kernel",
    "library",
    "why_absent",
]
