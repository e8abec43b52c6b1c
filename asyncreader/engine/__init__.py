"""The stages, their queues and their statistics."""

from ._engine import Engine, open_engine
from ._options import Options
from ._outbox import Delivery, Outbox
from ._source import Source
from ._stats import Meter, StageStats, Stats

__all__ = [
    "Delivery",
    "Engine",
    "Meter",
    "Options",
    "Outbox",
    "Source",
    "StageStats",
    "Stats",
    "open_engine",
]
