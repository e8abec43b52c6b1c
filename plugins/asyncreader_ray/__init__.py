"""A pool whose workers are Ray actors."""

from ._pool import RayPool

__all__ = ["RayPool"]
