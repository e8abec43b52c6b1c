"""What the plugins use of the core to run work of their own on its pool. None of it is public."""

from collections.abc import Sequence

from ._options import DefaultSeconds
from ._reader import Reader
from .aio.lifetime import Lifetime, is_open, leave_soon
from .aio.threads import Loop, Notifier, in_thread, wait_until
from .base.checks import seconds, whole
from .base.errors import SampleError, explain, first_error, in_the_worker, name_sample
from .core.failure import Failure, Loss
from .core.limits import Losses
from .core.retries import WorkerLost, fatal_failure
from .core.sharing import INSTALLING
from .data.context import digest
from .data.failures import Failures
from .engine import Delivery, Meter, Outbox
from .memory import Arena, Lease, Memory, map_pages
from .order import BuiltInOrder
from .pool import Job, ScriptWorkers, Session
from .worker import JobContext, Withdrawn

__all__ = [
    "INSTALLING",
    "Arena",
    "DefaultSeconds",
    "Delivery",
    "Failure",
    "Job",
    "JobContext",
    "Lease",
    "Lifetime",
    "Loop",
    "Loss",
    "Losses",
    "Memory",
    "Meter",
    "Notifier",
    "Outbox",
    "ScriptWorkers",
    "Session",
    "Withdrawn",
    "WorkerLost",
    "digest",
    "explain",
    "fatal_failure",
    "first_error",
    "in_the_worker",
    "in_thread",
    "is_open",
    "leave_soon",
    "map_pages",
    "name_sample",
    "plans_padding",
    "record_failures",
    "seconds",
    "wait_until",
    "whole",
    "world_size_of",
]


def record_failures(failures: Failures, errors: Sequence[SampleError]) -> None:
    failures._add(errors, 0)


def plans_padding(reader: Reader) -> bool:
    """Whether an epoch's last step is padded, as far as that is known beforehand."""
    ranks, order = reader._options.world_size, reader._order
    if ranks == 1 or reader._options.drop_last:
        return False
    return order is None or (isinstance(order, BuiltInOrder) and order.samples % ranks > 0)


def world_size_of(reader: Reader) -> int:
    return reader._options.world_size
