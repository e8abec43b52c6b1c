"""Shared arenas and the leases on them."""

from ._arena import Arena, Lease, OutOfMemory, Packer, aligned, open_file, size_class
from ._mapping import Memory, nbytes_of

__all__ = [
    "Arena",
    "Lease",
    "Memory",
    "OutOfMemory",
    "Packer",
    "aligned",
    "nbytes_of",
    "open_file",
    "size_class",
]
