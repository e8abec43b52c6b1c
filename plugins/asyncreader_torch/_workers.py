"""A loader's worker processes, as the thread that iterates it sees them."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import AsyncIterator

import anyio
import numpy as np

from asyncreader import ConfigError, ReaderError
from asyncreader.internal import Arena, Lifetime, Loop, Meter, explain

from ._lane import Lane, Pending, Shared, Shipment, Terms
from ._serve import Address, Cargo, Server
from ._transport import DatasetPickler


class Workers:
    """They end when this is closed or collected, or the program exits."""

    def __init__(self, count: int, meter: Meter) -> None:
        self.count = meter.workers = count
        self._numbers = itertools.count()
        self._lifetime = Lifetime(self, functools.partial(_open, count, meter))
        self._loop, self._shared, self._lanes = self._lifetime.wait_open()

    @property
    def are_ours(self) -> bool:
        return not self._lifetime.forked

    def close(self) -> None:
        self._lifetime.close()

    def ship(self, cargo: Cargo) -> Shipment:
        try:
            with contextlib.ExitStack() as registered:
                pickler = DatasetPickler(registered)
                # The classes come last, when they have all been seen.
                payload, buffers = pickler.pickled((cargo, pickler.classes))
        except Exception as error:
            raise ConfigError(
                "The data set, collate_fn or worker_init_fn cannot be pickled for the workers: "
                f"{explain(error)}. Open such things on first use or in worker_init_fn, or pass "
                "num_workers=0."
            ) from error
        parts = [np.frombuffer(payload, np.uint8), *buffers]
        starts = [0, *itertools.accumulate(-(-part.size // 64) * 64 for part in parts)]
        lease = self._shared.arena.take(starts[-1])
        spans = [(start, part.size) for start, part in zip(starts, parts, strict=False)]
        for (start, size), part in zip(spans, parts, strict=True):
            np.asarray(lease)[start : start + size] = part
        address = Address(next(self._numbers), (lease.offset, starts[-1]), spans)
        all_at_once = getattr(cargo.work, "all_at_once", False)
        shipment = Shipment(address, lease, pickler.saw_shared_tensor, all_at_once)
        self._shared.shipments[address.number] = shipment
        return shipment

    def submit(self, pending: Pending, worker: int) -> None:
        if not self.are_ours:
            raise ReaderError("This pass began before a fork. Start a new one here.")
        self._lanes[worker].submit(pending)

    def abandon(self, terms: Terms) -> None:
        terms.abandoned = True
        if self.are_ours:
            self._loop.post(terms.cancel)


@contextlib.asynccontextmanager
async def _open(count: int, meter: Meter) -> AsyncIterator[tuple[Loop, Shared, list[Lane]]]:
    """Does not wait for the workers, so that they start while the data set is pickled."""
    shared = Shared(Arena(shared=True), meter)
    lanes = [Lane(shared) for _ in range(count)]
    try:
        async with anyio.create_task_group() as tasks:
            for number, lane in enumerate(lanes):
                tasks.start_soon(lane.run, Server(number, count))
            yield Loop(), shared, lanes
    finally:
        shared.arena.close()
