"""Workers that run opaque jobs, and their supervisor.

The worker protocol, which docs/scale-out.md describes, is provisional.
"""

from ..core.sharing import IDLE, INSTALLING, Progress
from ..memory import Memory
from ..worker import JobError, Runtime
from ._job import WARM_UP_SECONDS, Job, Session, WarmUpJob
from ._pool import Pool
from ._script_workers import ScriptWorkers
from ._supervisor import Supervisor
from ._worker import Listener, Worker

__all__ = [
    "IDLE",
    "INSTALLING",
    "WARM_UP_SECONDS",
    "Job",
    "JobError",
    "Listener",
    "Memory",
    "Pool",
    "Progress",
    "Runtime",
    "ScriptWorkers",
    "Session",
    "Supervisor",
    "WarmUpJob",
    "Worker",
]
