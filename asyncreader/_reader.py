"""`Reader`, which is for training and evaluation."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from ._batching import Batching, Buckets
from ._engine_owner import EngineOwner
from ._epoch import SUPERSEDED, Delivered, Epoch
from ._formed_state import dump_forming, own_forming
from ._options import DefaultSeconds, Options, callables
from ._reader_setup import check_together, ledger_of, order_of, place_of_rank
from .aio.lifetime import Lifetime
from .aio.threads import Loop
from .base.checks import byte_count, whole
from .base.errors import ConfigError, ReaderError
from .base.launcher import launcher_rank
from .data.async_step import is_async
from .data.context import Collate, Mix, Transform
from .data.failures import Failures
from .data.settled import Settled
from .data.several import yields
from .data.stats import Stats
from .engine import Delivery, Ledger, Outbox, Passes, PassRequest, open_passes
from .feed import Slot
from .feed.internal import SlotCollate
from .ops.internal import decoded_fields
from .order import (
    ENDLESS,
    Cursor,
    Order,
    Sampler,
    SamplerOrder,
    dump_state,
    load_state,
)
from .pool import Pool
from .sources import Storage
from .sources.internal import MAX_FILE_BYTES, Source, StreamSource

_TIMEOUT = DefaultSeconds(600)


class Reader(EngineOwner[Passes]):
    """Streams batches of transformed records. docs/reader.md describes every option.

    Enter it with `async with` or `with`, then iterate it, or `epoch(n)`, with `async for` or
    `for`. Workers last as long as the block.
    """

    def __init__(
        self,
        source: Any,
        transforms: Sequence[Transform] | Transform | None = (),
        *,
        batch_size: int | None = None,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        sampler: Sampler | None = None,
        epoch_size: int | None = None,
        epoch_steps: int | None = None,
        keep_step: bool = True,
        batching: Batching | None = None,
        collate: Collate | None = None,
        slots: Iterable[Slot] | None = None,
        mix: Sequence[Mix] | Mix | None = (),
        workers: int | None = None,
        pool: Pool | None = None,
        prefetch: int = 2,
        read_concurrency: int = 64,
        ordered: bool = True,
        max_wait: float | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        shard: bool | None = None,
        on_error: Literal["raise", "skip", "replace"] = "raise",
        max_errors: float | None = None,
        sample_timeout: float | None = _TIMEOUT,
        key: str | None = None,
        on_settled: Callable[[list[Settled]], Any] | None = None,
        cache: int | str | None = None,
        fuse: bool = True,
        device: Any = None,
        storage: Storage | None = None,
        max_file_bytes: int | str = MAX_FILE_BYTES,
    ) -> None:
        transforms = callables("transforms", transforms)
        wants_files = max(decoded_fields(transforms[:1]), default=None)
        source, seed = Source(source, wants_files=wants_files), whole("seed", seed)
        may_be_early = shard is not False and world_size is None
        rank, world_size = place_of_rank(rank, world_size, shard)
        self._assumes_one_rank = may_be_early and world_size == 1
        batch_size, epoch_size, epoch_steps = (
            None if value is None else whole(name, value, 1)
            for name, value in [
                ("batch_size", batch_size),
                ("epoch_size", epoch_size),
                ("epoch_steps", epoch_steps),
            ]
        )
        if batching is not None and not isinstance(batching, Batching):
            raise ConfigError(f"batching must be a Pack or Buckets, not {batching!r}.")
        if epoch_steps and epoch_size:
            raise ConfigError("Give epoch_steps= or epoch_size=, not both.")
        is_formed = batching is not None or any(map(yields, transforms))
        planned = batch_size  # The records of a step.
        if isinstance(batching, Buckets) or (batching and batch_size):
            planned = batching.records_at_once
        stretch = epoch_steps and (
            ENDLESS if is_formed else epoch_steps * (planned or 0) * world_size
        )
        drops = drop_last and not is_formed
        self._order = order_of(
            source.size, sampler, shuffle, drops, seed, rank, world_size, planned, stretch
        )
        if source.size is None:
            epoch_size = epoch_size or stretch
        if max_errors is None:
            samples = self._order.samples if self._order else epoch_size
            samples = source.size if samples == ENDLESS else samples
            max_errors = math.inf if samples is None else max(10, samples // 100)
        if is_formed and on_error == "replace":  # Such batches are full anyway.
            on_error = "skip"
        if slots is not None and collate is not None:
            raise ConfigError("Give slots= or collate=, not both: slots do the collating.")
        options = Options(
            transforms=transforms
            if batching is None
            else callables("transforms", [*transforms, batching]),
            batch_size=batch_size or 1,
            mix=mix,  # type: ignore[arg-type]
            collate=collate if slots is None else SlotCollate(slots),
            seed=seed,
            drop_last=bool(drop_last),
            prefetch=prefetch,
            read_concurrency=read_concurrency,
            ordered=bool(ordered),
            max_wait=max_wait,
            rank=rank,
            world_size=world_size,
            batching=batching,
            most_rows=batch_size,
            epoch_steps=epoch_steps,
            keep_step=bool(keep_step),
            tells_outcomes=on_settled is not None,
            on_error=on_error,
            max_errors=max_errors,
            sample_timeout=sample_timeout,
            cache_bytes=0 if cache is None else byte_count("cache", cache),
            fuse=bool(fuse),
            device=device,
            storage=storage,
            max_file_bytes=max_file_bytes,  # type: ignore[arg-type]
            allows_nulls=source.allows_nulls,
            wants_files=wants_files,
            decodes_files=bool(decoded_fields(transforms)),
        )
        if is_formed and isinstance(self._order, SamplerOrder):
            raise ConfigError(
                "A sampler of your own decides the batches, so none can be formed later."
            )
        check_together(source, options, epoch_size)
        self._plan = self._order or StreamSource(source.given, options, epoch_size)
        super().__init__(source, options, workers, pool)
        self._delivered = Delivered(ledger=ledger_of(source, self._plan, key, on_settled))
        self._request: PassRequest | None = None
        self._is_drained = False

    @property
    def source(self) -> Any:
        return self._source.original

    @property
    def current_epoch(self) -> int:
        """The epoch under way; once its iterator has ended, the next."""
        return self._delivered.epoch

    @property
    def failures(self) -> Failures:
        return self._delivered.failures

    def __len__(self) -> int:
        """This rank's steps in a whole epoch."""
        options = self._options
        if options.epoch_steps:
            return options.epoch_steps
        if options.forms_batches or (options.world_size > 1 and not options.keep_step):
            raise TypeError("This reader's steps are not known, unless it is given epoch_steps.")
        if isinstance(self._plan, Order):
            return self._plan.count(self.current_epoch)
        if (steps := self._plan.order.count()) is None:
            raise TypeError("A reader of a stream has no length, unless it is given epoch_size.")
        return steps

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Epoch:
        return self._next_epoch().__iter__()

    def __aiter__(self) -> Epoch:
        return self._next_epoch().__aiter__()

    def _next_epoch(self) -> Epoch:
        return self.epoch(self._delivered.epoch + self._delivered.begun)

    def epoch(self, number: int) -> Epoch:
        """Start that epoch, or go on with it after `load_state_dict`, abandoning any other pass."""
        number, delivered = whole("The epoch", number), self._delivered
        self._entered()
        if self._assumes_one_rank and (ranks := launcher_rank()[1]) > 1:
            raise ConfigError(
                f"This process has become one of {ranks} ranks since the reader was built for one. "
                "Build it with shard=True once the ranks are set up (under Lightning, in "
                "train_dataloader), or pass shard=False to read all the data on every rank."
            )
        if (ledger := delivered.ledger) is not None:
            ledger.come_back()
        request, steps = self._request, self._options.epoch_steps
        is_next = number == delivered.epoch + delivered.begun
        is_live = request is not None and request.outbox.current and not request.outbox.is_spent
        goes_on = self._options.spans_epochs and is_next and is_live
        if self._is_drained and not goes_on:
            self._abandon(SUPERSEDED)
            (empty := Outbox()).put(Delivery(last=True, was_drained=True))
            return Epoch(self, delivered, empty, None, None, None)
        is_resumed = number == delivered.epoch and not delivered.begun
        delivered.cursor = self._start_of(number)
        delivered.first_batch = delivered.first_batch if is_resumed else delivered.batches
        delivered.epoch, delivered.begun = number, True
        request = request if request is not None and goes_on else self._new_request()
        is_async_too = ledger is not None and is_async(ledger.on_settled)
        waits = self._source.may_be_async or self._options.has_async_steps or is_async_too
        if not waits:
            self._start(None)
        start, steps = self._start if waits else None, steps if self._options.spans_epochs else None
        return Epoch(self, delivered, request.outbox, start, self._entered_on, steps)

    def _start_of(self, epoch: int) -> Cursor:
        plan, delivered = self._plan, self._delivered
        cursor = delivered.cursor if epoch == delivered.epoch and not delivered.begun else Cursor()
        # The epoch before may have been left at its length, or sooner. Nothing is lost by that.
        if epoch == delivered.epoch + 1:
            if self._options.spans_epochs and delivered.cursor.forming:
                cursor = delivered.cursor
            elif delivered.cursor.stream and not isinstance(plan, Order) and plan.order.epoch_size:
                cursor = plan.following(epoch, delivered.cursor)
        return cursor if isinstance(plan, Order) else plan.begin(epoch, cursor)

    def _new_request(self) -> PassRequest:
        self._abandon(SUPERSEDED)
        at = self._delivered
        request = self._request = PassRequest(
            self._plan, at.epoch, at.cursor, Outbox(), lambda: at.cursor, ledger=at.ledger
        )
        if self._is_drained:  # By another thread, just now.
            request.drain()
        return request

    def _start(self, loop: Loop | None) -> Outbox:
        """Unless the pass is under way already, with its async code on that loop."""
        request, ledger = self._request, self._delivered.ledger
        if request is not None and request.is_started and request.loop == loop:
            return request.outbox
        is_blocking = loop is not None and loop == self._entered_on and not self._is_awaited
        if is_blocking and ledger is not None and is_async(ledger.on_settled):
            raise ConfigError(
                "Leaving a plain `with` blocks the loop that on_settled needs. Use `async with`."
            )
        request = self._new_request() if request is None or request.is_started else request
        request.loop, request.is_started, outbox = loop, True, request.outbox
        if ledger is not None:
            ledger.loop = loop
            ledger.on_error = lambda: outbox.abandon(ledger.error or ReaderError())
        self._entered().start(request)
        return outbox

    def drain(self) -> None:
        """Take no more records in this block: the pass ends after those in hand.

        Any thread or signal handler may call it.
        """
        if self._options.world_size > 1 and self._options.keep_step:
            raise ReaderError("Ranks that drain would fall out of step. Pass keep_step=False.")
        self._is_drained = True
        if self._request is not None:
            self._request.drain()

    def __exit__(self, *raised: object) -> None:
        try:
            if ledger := self._ledger_to_wait_for(raised):
                ledger.wait_until_told()
        finally:
            self._is_drained = False
            super().__exit__(*raised)
        self._raise_untold(raised)

    async def __aexit__(self, *raised: object) -> None:
        try:
            if ledger := self._ledger_to_wait_for(raised):
                await ledger.until_told()
        finally:
            self._is_drained = False
            await super().__aexit__(*raised)
        self._raise_untold(raised)

    def _ledger_to_wait_for(self, raised: tuple[object, ...]) -> Ledger | None:
        """A consumer that leaves without an error has finished with its last batch."""
        if (ledger := self._delivered.ledger) is None or any(raised[:1]) or self._inside is None:
            return None
        ledger.come_back()
        return ledger

    def _raise_untold(self, raised: tuple[object, ...]) -> None:
        if (ledger := self._delivered.ledger) and (error := ledger.error):
            ledger.error = None
            if not any(raised[:1]):
                raise error

    def stats(self) -> Stats:
        return self._delivered.meter.snapshot()

    def state_dict(self) -> dict[str, Any]:
        """Where the consumer is, as JSON-ready values.

        It is the same on every rank, unless the ranks read shards of their own.
        """
        plan, epoch, cursor = self._resumable(), self._delivered.epoch, self._delivered.cursor
        if isinstance(plan, StreamSource):
            state = plan.dump(epoch, cursor)
        else:
            state = dump_state(plan, self._source.fingerprint, epoch, cursor)
        return state | dump_forming(self._options, cursor.forming, self._delivered.first_batch)

    def load_state_dict(self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """The next pass over `current_epoch` begins at the first batch not yet delivered.

        The list of all the ranks' states resumes on any number of ranks, whatever the source.
        """
        listed = list(state) if isinstance(state, list | tuple) and state else [state]
        listed, place, first_batch = own_forming(self._options, listed)
        if isinstance(plan := self._resumable(), StreamSource):
            epoch, cursor = plan.load(listed)
        else:
            found = [load_state(each, plan, self._source.fingerprint) for each in listed]
            if len({(epoch, cursor.steps or cursor.position) for epoch, cursor in found}) > 1:
                raise ConfigError("The states were not all saved after the same step.")
            epoch, cursor = found[0]
        cursor = cursor._replace(forming=place)
        self._abandon("This pass was abandoned when a state was loaded.")
        self._delivered.epoch, self._delivered.cursor, self._delivered.begun = epoch, cursor, False
        self._delivered.first_batch = first_batch

    def _resumable(self) -> Order | StreamSource:
        if isinstance(self._plan, StreamSource) and self._plan.why_no_state:
            raise ReaderError(f"This reader has no state: {self._plan.why_no_state}")
        if isinstance(self._plan, Order) and self._options.by_arrival:
            raise ReaderError(
                "A reader of a sequence with ordered=False or max_wait has no state: timing forms "
                "its batches."
            )
        return self._plan

    def _abandon(self, why: str) -> None:
        if (ledger := self._delivered.ledger) is not None:
            ledger.come_back()
        if self._request is not None:
            self._request.outbox.abandon(ReaderError(why))

    def _open(self) -> Lifetime[Passes]:
        self._entered_on: Loop | None = Loop.current()
        return self._open_engine(
            self._delivered.meter, functools.partial(open_passes, self._delivered.ledger)
        )
