"""What asyncreader's other packages use of this one. None of it is public."""

from ._operator import uses_globals
from ._plan import Tail, fuse, split_head, split_tail

__all__ = ["Tail", "fuse", "split_head", "split_tail", "uses_globals"]
