"""Where records come from."""

from ._dataset import Dataset
from ._protocol import Read

__all__ = ["Dataset", "Read"]
