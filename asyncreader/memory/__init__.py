"""Shared arenas and the leases on them."""

from ._arena import Arena, Lease, OutOfMemory, Packer, aligned, size_class
from ._descriptors import duplicate, open_file, socket_pair
from ._mapping import Memory, map_pages, nbytes_of

__all__ = [
    "Arena",
    "Lease",
    "Memory",
    "OutOfMemory",
    "Packer",
    "aligned",
    "duplicate",
    "map_pages",
    "nbytes_of",
    "open_file",
    "size_class",
    "socket_pair",
]
