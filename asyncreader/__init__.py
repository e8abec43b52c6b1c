"""An asyncio streaming data reader."""

from . import config, feed, metrics, ops, sources
from ._batcher import Batcher
from ._batching import Buckets, Pack
from ._epoch import Epoch
from ._reader import Reader
from .base.errors import ConfigError, QueueFull, ReaderError, SampleError
from .config import from_config, register_operator
from .data.async_step import Async
from .data.batch import Batch
from .data.context import Context
from .data.failures import Failures
from .data.histogram import Histogram
from .data.settled import Settled
from .data.stats import BatcherStats, PoolStats, StageStats, Stats
from .order import Sampler, Step, WeightedSampler
from .pool import Pool

__all__ = [
    "Async",
    "Batch",
    "Batcher",
    "BatcherStats",
    "Buckets",
    "ConfigError",
    "Context",
    "Epoch",
    "Failures",
    "Histogram",
    "Pack",
    "Pool",
    "PoolStats",
    "QueueFull",
    "Reader",
    "ReaderError",
    "SampleError",
    "Sampler",
    "Settled",
    "StageStats",
    "Stats",
    "Step",
    "WeightedSampler",
    "config",
    "feed",
    "from_config",
    "metrics",
    "ops",
    "register_operator",
    "sources",
]
