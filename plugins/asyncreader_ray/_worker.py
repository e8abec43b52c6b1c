"""The supervisor's handle on one actor.

Any call of Ray's may block, so one thread makes the calls and another waits for their results,
both in order. Everything else happens on the supervisor's loop.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import queue
import threading
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from asyncreader.pool import IDLE, INSTALLING, JobError, Listener, Memory, Progress, Worker

from ._actor import Address, Packed, ReaderWorker, look_at, pack, unpack, versions
from ._actor_count import ActorCount
from ._connection import connected_ray

_PLACEMENT_CHECK_SECONDS = 0.25
_LOOK_AGAIN_SECONDS = 0.5
_LOOK_SECONDS = 30.0  # An actor that cannot be observed for so long counts as stuck.

_Handler = Callable[[Any], None]


class RayWorker(Worker):
    start_seconds = math.inf  # `ActorCount` decides: a replacement may have to wait for a new node.

    def __init__(self, listener: Listener, options: Mapping[str, Any], actors: ActorCount) -> None:
        self._listener, self._options, self._actors = listener, options, actors
        self._loop = asyncio.get_running_loop()
        self._actor: Any = None
        self._address: Address | None = None
        self._unanswered: deque[Progress] = deque()
        self._seen: Progress | None = None  # How far the oldest of those was at the last look.
        self._over = False
        self._looked = asyncio.Event()
        self._sight: tuple[Progress, str] | None = None
        self._calls: queue.SimpleQueue[Callable[[Any], object] | None] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._calls.put(self._create)
        self._threads = [
            threading.Thread(target=target, name="asyncreader-ray", daemon=True)
            for target in (self._make_calls, self._await_results)
        ]
        for thread in self._threads:
            thread.start()
        self._loop.call_soon(self._check_placement, self._loop.time())

    def install(self, key: int, program: Any, memory: Memory) -> None:
        self._unanswered.append(Progress(0, INSTALLING))
        self._calls.put(
            lambda _: self._expect(self._actor.install.remote(key, program), self._advance)
        )

    def forget(self, key: int) -> None:
        self._calls.put(lambda _: self._actor.forget.remote(key))

    def submit(self, key: int, number: int, job: Any) -> None:
        self._unanswered.append(Progress(number, IDLE))
        self._calls.put(lambda _: self._send(key, number, job))

    def withdraw(self, number: int) -> None:
        """A job is short, and the hint would only reach the actor after it."""

    def progress(self) -> Progress:
        return self._seen or (self._unanswered[0] if self._unanswered else Progress(0, IDLE))

    async def stack(self) -> str:
        """Also finds out the item. Time that a job spends on the network is no item's fault."""
        if not self._unanswered:
            return ""
        oldest = self._unanswered[0]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LOOK_SECONDS):
                while self._waits_for(oldest):
                    self._looked.clear()
                    self._calls.put(self._look)
                    await self._looked.wait()
                    progress, stack = self._sight or (oldest, "")
                    begun = progress.job == oldest.job and progress.item != IDLE
                    if begun and self._waits_for(oldest):
                        self._seen = progress
                        return stack
                    await asyncio.sleep(_LOOK_AGAIN_SECONDS)
        self._seen = None
        return ""

    def kill(self) -> None:
        self._end("was stopped")

    def ended(self) -> bool:
        return not any(thread.is_alive() for thread in self._threads)

    def _waits_for(self, call: Progress) -> bool:
        return not self._over and bool(self._unanswered) and self._unanswered[0] is call

    def _check_placement(self, since: float) -> None:
        if self._over or self._address is not None:
            return
        if reason := self._actors.reason_to_give_up(since, self._loop.time()):
            self._end(reason, hopeless=True)
        else:
            self._loop.call_later(_PLACEMENT_CHECK_SECONDS, self._check_placement, since)

    def _greeted(self, greeting: tuple[Address, dict[str, str], dict[str, str]]) -> None:
        address, theirs, ours = greeting
        differences = [
            f"{name} {theirs.get(name)} (here {version})"
            for name, version in ours.items()
            if theirs.get(name) != version
        ]
        if differences:
            self._end(
                f"on {address.host} has {', '.join(differences)}. Batches are only the same with "
                "the same versions: install them on every node",
                hopeless=True,
            )
            return
        self._address = address
        self._actors.joined()
        self._listener.ready()

    def _advance(self, _: None) -> None:
        self._unanswered.popleft()
        self._seen = None

    def _answered(self, result: Any) -> None:
        self._advance(None)
        self._listener.answered(result)

    def _saw(self, sight: tuple[Progress, str] | None) -> None:
        self._sight = sight
        self._looked.set()

    def _died(self, error: Exception) -> None:
        self._seen = None  # It may have gone on to another item since.
        self._end(f"was lost by Ray ({type(error).__name__})", stack=str(error))

    def _end(self, reason: str, *, stack: str = "", hopeless: bool = False) -> None:
        if self._over:
            return
        self._over = True
        self._calls.put(None)
        self._looked.set()
        if self._address is not None:
            self._actors.left(self._loop.time())
        # An actor cannot write to this process, so its death need not be waited for.
        self._loop.call_soon(lambda: self._listener.lost(reason, stack=stack, hopeless=hopeless))

    # The rest runs in the two threads.

    def _post(self, handler: _Handler, value: Any) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(lambda: None if self._over else handler(value))

    def _make_calls(self) -> None:
        failed = False
        while (call := self._calls.get()) is not None:
            try:
                if not (self._over or failed):
                    call(connected_ray())
            except Exception as error:
                failed = True  # A later answer would be taken for this call's.
                self._post(self._died, error)
            del call  # It holds the job.
        self._results.put(None)
        with contextlib.suppress(Exception):  # With the connection, the actor has gone too.
            if self._actor is not None:
                connected_ray().kill(self._actor)
        self._actor = None

    def _await_results(self) -> None:
        while (receive := self._results.get()) is not None and not self._over:
            try:
                receive()
            except Exception as error:
                self._post(self._died, error)
                return
            del receive  # It holds a place in Ray's object store.

    def _expect(
        self, reference: Any, handler: _Handler, convert: Callable[[Any], Any] = lambda same: same
    ) -> None:
        self._results.put(lambda: self._post(handler, convert(connected_ray().get(reference))))

    def _create(self, ray: Any) -> None:
        self._actor = ray.remote(ReaderWorker).options(**self._options).remote()
        self._expect(self._actor.greet.remote(), self._greeted, lambda got: (*got, versions()))

    def _send(self, key: int, number: int, job: Any) -> None:
        try:
            packed = pack(job)
        except Exception as error:
            refusal = JobError.of(error)
            self._results.put(lambda: self._post(self._answered, refusal))
        else:
            self._expect(self._actor.run.remote(key, number, packed), self._answered, _answer_in)

    def _look(self, ray: Any) -> None:
        assert self._address is not None
        strategies = ray.util.scheduling_strategies
        task = ray.remote(look_at).options(
            num_cpus=0,
            max_retries=0,
            runtime_env=self._options["runtime_env"],
            scheduling_strategy=strategies.NodeAffinitySchedulingStrategy(
                self._address.node, soft=False
            ),
        )
        task.remote(self._address).future().add_done_callback(
            lambda done: self._post(self._saw, None if done.exception() else done.result())
        )


def _answer_in(packed: Packed) -> Any:
    try:
        return unpack(packed)
    except Exception as error:
        return JobError.of(error)
