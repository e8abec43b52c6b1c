"""What the plugins use of the core to run work of their own on its pool. None of it is public."""

from ._reader import Reader
from .aio.lifetime import Lifetime, is_open, leave_soon
from .aio.threads import Loop, Notifier, in_thread
from .base.checks import seconds, whole
from .base.errors import explain, first_error, name_sample
from .core.failure import Failure, Loss
from .core.limits import Losses
from .core.retries import MOST_DEATHS, WorkerLost
from .data.context import digest
from .data.values import ScriptPickler, dumps
from .engine import Meter
from .memory import Arena, Lease
from .order import BuiltInOrder

__all__ = [
    "MOST_DEATHS",
    "Arena",
    "Failure",
    "Lease",
    "Lifetime",
    "Loop",
    "Loss",
    "Losses",
    "Meter",
    "Notifier",
    "ScriptPickler",
    "WorkerLost",
    "digest",
    "dumps",
    "explain",
    "first_error",
    "in_thread",
    "is_open",
    "leave_soon",
    "name_sample",
    "plans_padding",
    "seconds",
    "whole",
    "world_size_of",
]


def plans_padding(reader: Reader) -> bool:
    """Whether an epoch's last step is padded, as far as that is known beforehand."""
    ranks, order = reader._options.world_size, reader._order
    if ranks == 1 or reader._options.drop_last:
        return False
    return order is None or (isinstance(order, BuiltInOrder) and order.samples % ranks > 0)


def world_size_of(reader: Reader) -> int:
    return reader._options.world_size
