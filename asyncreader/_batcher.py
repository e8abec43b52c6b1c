"""`Batcher`, which is for services."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from ._engine_owner import EngineOwner
from ._options import DefaultSeconds, Options
from .aio.lifetime import Lifetime
from .aio.threads import Loop
from .base.checks import whole
from .base.errors import ConfigError, SampleError
from .data.async_step import Async
from .data.batch import Batch
from .data.context import Collate, Transform
from .data.values import owned_record
from .engine import Meter, Service, ServiceOptions, open_service
from .pool import Pool
from .sources import Storage
from .sources.internal import MAX_FILE_BYTES, Source

_PENDING_BATCHES = 4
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
        batch_size: int = 32,
        max_wait: float = 0.005,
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
        if not callable(model):
            raise ConfigError(f"model must be a function of a batch, not {model!r}.")
        if max_wait is None:
            raise ConfigError("max_wait cannot be None: a lone request would wait for ever.")
        if when_full not in ("wait", "refuse"):
            raise ConfigError(f"when_full must be 'wait' or 'refuse', not {when_full!r}.")
        options = Options(
            transforms=transforms,  # type: ignore[arg-type]
            batch_size=batch_size,
            collate=collate,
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
        if max_pending is None:
            max_pending = _PENDING_BATCHES * max(options.batch_size, self._pool.workers)
            max_pending += sum(op.concurrency for op in options.transforms if isinstance(op, Async))
        self._service_options = ServiceOptions(
            model=model,
            max_pending=whole("max_pending", max_pending, 1),
            refuses=when_full == "refuse",
        )

    @property
    def pending(self) -> int:
        """How many calls of `submit` are waiting."""
        return 0 if self._inside is None else self._inside.pending

    async def submit(self, record: Mapping[str, Any]) -> Any:
        """This record's row of the model's output. Cancelling withdraws this record alone.

        Raises `SampleError` if the record is at fault, `QueueFull` if it is refused, and
        whatever the model raised for its batch.
        """
        service = self._entered()
        if not isinstance(record, Mapping):
            reason = f'a record is a dict such as {{"data": ...}}, not {type(record).__name__}'
            raise SampleError(reason, stage="read")
        return await service.submit(owned_record(record))

    def _open(self) -> Lifetime[Service]:
        around = functools.partial(open_service, self._service_options, Loop.current())
        return self._open_engine(Meter(), around)
