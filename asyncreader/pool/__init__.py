"""Workers that run opaque jobs, and their supervisor.

The worker protocol, which docs/scale-out.md describes, is provisional.
"""

from ..memory import Memory
from ._pool import Pool
from ._seat import stall_seconds
from ._session import Session, WorkerLost
from ._supervisor import Supervisor
from ._worker import (
    IDLE,
    INSTALLING,
    JobError,
    Listener,
    Progress,
    Runtime,
    Station,
    Withdrawn,
    Worker,
)

__all__ = [
    "IDLE",
    "INSTALLING",
    "JobError",
    "Listener",
    "Memory",
    "Pool",
    "Progress",
    "Runtime",
    "Session",
    "Station",
    "Supervisor",
    "Withdrawn",
    "Worker",
    "WorkerLost",
    "stall_seconds",
]
