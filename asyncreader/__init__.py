"""An asyncio streaming data reader."""

from . import config, feed, ops, sources
from ._batch import Batch
from ._batcher import Batcher
from ._context import Context
from ._epoch import Epoch
from ._errors import ConfigError, QueueFull, ReaderError, SampleError
from ._failures import Failures
from ._reader import Reader
from ._stats import StageStats, Stats
from .config import from_config, register_operator
from .order import Sampler, Step, WeightedSampler
from .pool import Pool

__all__ = [
    "Batch",
    "Batcher",
    "ConfigError",
    "Context",
    "Epoch",
    "Failures",
    "Pool",
    "QueueFull",
    "Reader",
    "ReaderError",
    "SampleError",
    "Sampler",
    "StageStats",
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
