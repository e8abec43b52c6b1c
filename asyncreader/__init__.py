"""An asyncio streaming data reader."""

from . import config, feed, ops, sources
from ._batch import Batch
from ._batcher import Batcher
from ._context import Context
from ._errors import ConfigError, ReaderError, SampleError
from ._reader import Reader
from .config import from_config, register_operator
from .engine import Stats
from .engine._desk import QueueFull
from .order import Step, WeightedSampler
from .pool import Pool

__all__ = [
    "Batch",
    "Batcher",
    "ConfigError",
    "Context",
    "Pool",
    "QueueFull",
    "Reader",
    "ReaderError",
    "SampleError",
    "Stats",
    "Step",
    "WeightedSampler",
    "config",
    "feed",
    "from_config",
    "ops",
    "register_operator",
    "sources",
]
