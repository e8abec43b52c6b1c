"""The project's C code, and its binding. Internal: everything works without it, more slowly."""

from ._library import library

__all__ = [
    "library",
]
