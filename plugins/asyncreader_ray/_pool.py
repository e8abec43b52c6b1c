"""The pool that users hold."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from typing import Any

import numpy as np

from asyncreader import ConfigError, Pool
from asyncreader.pool import Listener, Worker

from ._actor_count import ActorCount
from ._connection import connected_ray
from ._worker import RayWorker

# The supervisor replaces actors and runs their jobs again, and relies on answers in order.
_FIXED = {"max_restarts": 0, "max_task_retries": 0}
_REFUSED = {*_FIXED, "max_concurrency", "max_pending_calls", "allow_out_of_order_execution"}
_REFUSED |= {"concurrency_groups", "name", "lifetime", "get_if_exists"}
# As for local workers: the same hashes, one thread of compute, and a heap that is not given back.
_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "MALLOC_MMAP_THRESHOLD_": str(128 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}


class RayPool(Pool):
    """`workers` actors on the Ray cluster that this process is connected to.

    `actor_options` are Ray's options for each actor; by default it takes one CPU. The pool fails
    if not all actors start within `start_timeout` seconds, or later if none runs for that long.
    Use it in `with` or `async with`, after `ray.init()`.
    """

    shares_memory = False

    def __init__(
        self,
        workers: int,
        *,
        actor_options: Mapping[str, Any] | None = None,
        start_timeout: float = 120.0,
    ) -> None:
        if isinstance(workers, bool) or not isinstance(workers, int | np.integer) or workers < 1:
            raise ConfigError(f"workers must be a number of actors, 1 or more, not {workers!r}.")
        if not (isinstance(start_timeout, int | float) and start_timeout > 0):
            raise ConfigError(
                f"start_timeout must be a positive number of seconds, not {start_timeout!r}."
            )
        super().__init__(workers)
        self._options = _complete({} if actor_options is None else actor_options)
        self._start_timeout = float(start_timeout)
        self._opening: tuple[asyncio.AbstractEventLoop, ActorCount] | None = None

    def start_worker(self, listener: Listener) -> Worker:
        connected_ray()
        loop = asyncio.get_running_loop()  # A pool gets a new one each time that it is opened.
        if self._opening is None or self._opening[0] is not loop:
            self._opening = loop, ActorCount(self.workers, self._start_timeout)
        return RayWorker(listener, self._options, self._opening[1])


def _complete(options: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(options, Mapping):
        raise ConfigError(f"actor_options must be a dict of Ray's options, not {options!r}.")
    if refused := sorted(_REFUSED.intersection(options)):
        raise ConfigError(
            f"actor_options cannot set {', '.join(refused)}: the pool itself starts, feeds and "
            "replaces its actors."
        )
    runtime_env = dict(options.get("runtime_env") or {})
    runtime_env["env_vars"] = {**_ENVIRONMENT, **runtime_env.get("env_vars", {})}
    return {"num_cpus": 1, **options, **_FIXED, "runtime_env": runtime_env}
