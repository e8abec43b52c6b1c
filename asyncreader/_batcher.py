"""`Batcher`, which is for services."""

from __future__ import annotations

import functools
import math
import numbers
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from ._batching import Buckets
from ._engine_owner import EngineOwner
from ._options import DefaultSeconds, Options, callables
from .aio.lifetime import Lifetime
from .aio.threads import Loop
from .base.checks import seconds, whole
from .base.errors import ConfigError, SampleError, explain
from .data.async_step import Async
from .data.batch import Batch
from .data.context import Collate, Transform
from .data.stats import BatcherStats
from .data.values import owned_record
from .engine import RequestTimeout, Service, ServiceMeter, ServiceOptions, open_service
from .pool import Pool
from .sources import Storage
from .sources.internal import MAX_FILE_BYTES, Source

_BATCH_SIZE, _BUCKET_SIZE = 32, 128
_PENDING_BATCHES = 3  # Beside those in the model.
_TIMEOUT = DefaultSeconds(60)


class Batcher(EngineOwner[Service]):
    """Gathers single records into batches for `model`. docs/services.md describes every option.

    Enter it with `async with` or `with`, then `await submit(record)` from any task.
    """

    def __init__(
        self,
        model: Callable[[Batch], Any],
        transforms: Sequence[Transform] | Transform | None = (),
        *,
        batch_size: int | None = None,
        batching: Buckets | None = None,
        max_wait: float = 0.005,
        concurrency: int = 1,
        model_timeout: float | None = 60.0,
        warm_up: Mapping[str, Any] | None = None,
        max_pending: int | None = None,
        when_full: Literal["wait", "refuse"] = "wait",
        allow_paths: bool = False,
        collate: Collate | None = None,
        workers: int | None = None,
        pool: Pool | None = None,
        sample_timeout: float | None = _TIMEOUT,
        fuse: bool = True,
        device: Any = None,
        storage: Storage | None = None,
        max_file_bytes: int | str = MAX_FILE_BYTES,
    ) -> None:
        if max_wait is None:
            raise ConfigError("max_wait cannot be None: a lone request would wait for ever.")
        if when_full not in ("wait", "refuse"):
            raise ConfigError(f"when_full must be 'wait' or 'refuse', not {when_full!r}.")
        if batching is not None and not isinstance(batching, Buckets):
            raise ConfigError(f"A Batcher's batching must be Buckets, not {batching!r}.")
        if warm_up is not None and not isinstance(warm_up, Mapping):
            raise ConfigError(
                f'warm_up is a record such as {{"data": ...}}, not {type(warm_up).__name__}.'
            )
        pads = batching is not None and collate is None
        options = Options(
            transforms=[*callables("transforms", transforms), *filter(None, [batching])],
            batch_size=(_BUCKET_SIZE if batching else _BATCH_SIZE)
            if batch_size is None
            else batch_size,
            batching=batching,
            is_service=True,
            collate=batching.collate if batching and pads else collate,
            pads_in_collate=pads,
            ordered=False,
            max_wait=max_wait,
            on_error="skip",
            sample_timeout=sample_timeout,
            fuse=bool(fuse),
            device=device,
            storage=storage,
            max_file_bytes=max_file_bytes,  # type: ignore[arg-type]
            allow_paths=allow_paths,
        )
        if options.yields:
            raise ConfigError("A Batcher gives one result for a record, so no step may yield.")
        super().__init__(Source(iter(())), options, workers, pool)
        concurrency = whole("concurrency", concurrency, 1)
        if max_pending is None:
            max_pending = (_PENDING_BATCHES + concurrency) * max(
                options.batch_size, self._pool.workers
            )
            max_pending += sum(op.concurrency for op in options.transforms if isinstance(op, Async))
        self._service_options = ServiceOptions(
            model=_checked(model),
            concurrency=concurrency,
            model_timeout=seconds("model_timeout", model_timeout),
            warm_up=None if warm_up is None else owned_record(warm_up),
            max_pending=whole("max_pending", max_pending, 1),
            refuses=when_full == "refuse",
        )
        self._meter = ServiceMeter()

    @property
    def pending(self) -> int:
        """How many calls of `submit` are waiting."""
        return 0 if self._inside is None else len(self._inside.requests.unanswered)

    async def submit(self, record: Mapping[str, Any], *, timeout: float | None = None) -> Any:
        """This record's row of the model's output. Cancelling withdraws this record alone.

        Raises `QueueFull` at once if it is refused, as when it cannot be answered in `timeout`
        seconds, and `TimeoutError` if that shows only later. Raises `SampleError` if the record is
        at fault, and whatever the model raised for its batch.
        """
        requests = self._entered().requests
        if isinstance(timeout, int) and abs(timeout) > sys.float_info.max:
            timeout = math.inf if timeout > 0 else 0
        if isinstance(timeout, numbers.Real) and float(timeout) <= 0:  # What a deadline has left.
            requests.turn_away(RequestTimeout("The record's time was up before it was submitted."))
        if not isinstance(record, Mapping):
            reason = f'a record is a dict such as {{"data": ...}}, not {type(record).__name__}'
            requests.turn_away(SampleError(reason, stage="read"))
        limit = seconds("timeout", timeout) or math.inf
        try:
            copy = owned_record(record)
        except Exception as error:  # As when a client's JSON is nested too deeply.
            requests.turn_away(SampleError(f"it cannot be copied: {explain(error)}", stage="read"))
        return await requests.submit(copy, limit)

    def swap(self, model: Callable[[Batch], Any]) -> None:
        """Calls that have begun end on the old model, and all later ones go to this one."""
        self._service_options.model = _checked(model)
        if (service := self._inside) is not None:
            service.swap(model)

    async def drain(self) -> None:
        """Refuses new records until the block is left. Returns when the others are answered."""
        await self._entered().drain()

    def stats(self) -> BatcherStats:
        """From any thread, also outside the block."""
        service = self._inside
        return service.stats() if service else self._meter.snapshot()

    def _open(self) -> Lifetime[Service]:
        loop = Loop.current()
        parts = self._service_options, self._meter, loop, self._is_awaited
        return self._open_engine(self._meter.engine, functools.partial(open_service, *parts))


def _checked(model: Callable[[Batch], Any]) -> Callable[[Batch], Any]:
    if not callable(model):
        raise ConfigError(f"model must be a function of a batch, not {model!r}.")
    return model
