"""The steps of a pass over a sequence, and what a pass needs of any plan."""

from __future__ import annotations

import abc
from collections.abc import AsyncGenerator, Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from ..aio.threads import Loop, in_thread
from ..base.errors import ConfigError, explain
from ..core.chunk import Chunk, Holds, OpenStep
from ..core.grouping import Group
from ..data.batch import Batch
from ..data.values import CopiedValue, dumps
from ..order import BuiltInOrder, Cursor, Order, Planned, draw
from ..sources.internal import Drained, StreamSource
from ._ledger import Ledger
from ._outbox import Outbox

PlannedSteps: TypeAlias = AsyncGenerator[OpenStep, None]

MOST_FILLER_TRIES = 2048


@dataclass
class PassRequest:
    order: Order | StreamSource
    epoch: int
    start: Cursor
    outbox: Outbox
    delivered: Callable[[], Cursor]  # Where the consumer is now.
    loop: Loop | None = None  # For an async source, and async steps.
    ledger: Ledger | None = None
    is_started: bool = False
    is_draining: bool = False
    on_drain: Callable[[], object] = bool

    def drain(self) -> None:
        """From any thread."""
        self.is_draining = True
        self.on_drain()

    @property
    def order_epoch(self) -> int:
        """Whose order the plan follows."""
        return self.epoch if self.start.forming is None else self.start.forming.first_epoch


class PassPlan(abc.ABC):
    refills = False
    """A lost row's place goes to the next record."""

    as_they_come = False
    """A step is whatever has arrived, and batches are formed later."""

    stream_ahead: Any = None
    """Where a mixture's members stand after the latest step."""

    latest_round = 0
    """In which the latest step begins, if the pass spans epochs."""

    @abc.abstractmethod
    def steps(self) -> PlannedSteps: ...

    @abc.abstractmethod
    def cursor_after(self, chunks: Group, batch: Batch | None) -> Cursor | None:
        """Called for each group in its turn. None if the cursor stays where it is."""

    @abc.abstractmethod
    async def fillers(self, empty: Chunk, start: int, stop: int) -> list[tuple[int, Any]]:
        """Some samples that may stand in for an empty step: indices, with a stream's records."""

    def keep_as_filler(self, chunk: Chunk) -> None:  # noqa: B027 (a sequence needs none)
        """Its first sample has worked. A stream cannot go back to look for one."""

    def settled(self, chunk: Chunk) -> bool:
        """Is shown each chunk that has become good or lost. Always true."""
        return True

    def next_start(self) -> Cursor | None:
        """Of the next epoch, once this one has ended well."""
        return None


class SequencePlan(PassPlan):
    def __init__(
        self, request: PassRequest, order: Order, holds: Holds, size: int, seed: int, pickles: bool
    ) -> None:
        self._request, self._order, self._holds = request, order, holds
        self._size, self._seed, self._pickles = size, seed, pickles

    async def steps(self) -> PlannedSteps:
        def next_block(blocks: Iterator[list[Planned]]) -> list[OpenStep] | None:
            block = next(blocks, None)
            return None if block is None else list(map(self._opened, block))

        blocks = self._order.blocks(self._request.order_epoch, self._request.start)
        while (block := await in_thread(next_block, blocks)) is not None:
            for step in block:
                if self._request.is_draining:
                    raise Drained
                if isinstance(self._order, BuiltInOrder):
                    before = self._order.rounds_before(int(step.plan.positions[0]))
                    self.latest_round = self._request.order_epoch + before
                yield step

    def cursor_after(self, chunks: Group, batch: Batch | None) -> Cursor | None:
        return chunks[-1].step.plan.after

    async def fillers(self, empty: Chunk, start: int, stop: int) -> list[tuple[int, Any]]:
        size, position = self._size, int(empty.step.plan.positions[empty.rows[0]])
        first = draw(size, "filler", self._seed, empty.step.epoch, position)
        stride = max(1, size // MOST_FILLER_TRIES)
        return [((first + n * stride) % size, None) for n in range(start, min(size, stop))]

    def _opened(self, plan: Planned) -> OpenStep:
        step, pickles = OpenStep(plan, self._holds, self._request.order_epoch), self._pickles
        if plan.settings:
            try:
                step.kind = dumps(plan.settings)  # Not their repr, which abbreviates long arrays.
            except Exception as error:
                if pickles:
                    reason = f"A step's settings cannot be sent to a worker: {explain(error)}"
                    raise ConfigError(reason) from error
                step.kind = object()
            step.settings = CopiedValue(step.kind if pickles else plan.settings, pickles)
        return step
