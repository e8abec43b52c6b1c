"""The front door for services."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from ._batch import Batch
from ._checks import byte_count, seconds, whole
from ._context import Transform
from ._errors import ConfigError, SampleError
from ._lifetime import Block, Lifetime
from ._threads import running_loop
from ._workforce import Workforce
from .engine import Meter, Options, Source
from .engine._desk import Desk, Terms, open_desk
from .engine._options import Collate, callables
from .pool import Pool
from .sources import Storage
from .sources._protocol import MAX_FILE_BYTES

_PENDING_BATCHES = 4


class Batcher(Block[Desk]):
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
        sample_timeout: float | None = None,
        fuse: bool = True,
        device: Any = None,
        storage: Storage | None = None,
        max_file_bytes: int | str = MAX_FILE_BYTES,
    ) -> None:
        if not callable(model):
            raise ConfigError(f"model must be a function of a batch, not {model!r}.")
        if collate is not None and not callable(collate):
            raise ConfigError(f"collate must be a function of a list of samples, not {collate!r}.")
        if max_wait is None:
            raise ConfigError("max_wait cannot be None: a lone request would wait for ever.")
        if when_full not in ("wait", "refuse"):
            raise ConfigError(f"when_full must be 'wait' or 'refuse', not {when_full!r}.")
        if not isinstance(allow_paths, bool):  # "false", from the environment, must not allow it.
            raise ConfigError(f"allow_paths must be True or False, not {allow_paths!r}.")
        self._options = options = Options(
            transforms=callables("transforms", transforms),
            batch_size=whole("batch_size", batch_size, 1),
            collate=collate,
            ordered=False,
            max_wait=seconds("max_wait", max_wait, zero=True),
            sample_timeout=seconds("sample_timeout", sample_timeout),
            fuse=bool(fuse),
            device=None if device == "cpu" else device,
            storage=storage,
            max_file_bytes=byte_count("max_file_bytes", max_file_bytes),
        )
        self._workforce = Workforce(workers, pool, options)
        if max_pending is None:
            max_pending = _PENDING_BATCHES * max(options.batch_size, self._workforce.pool.workers)
        self._terms = Terms(
            model=model,
            max_pending=whole("max_pending", max_pending, 1),
            refuses=when_full == "refuse",
            allow_paths=allow_paths,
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
        desk = self._entered()
        if not isinstance(record, Mapping):
            reason = f'a record is a dict such as {{"data": ...}}, not {type(record).__name__}'
            raise SampleError(reason, stage="read")
        return await desk.submit(dict(record))

    def _open(self) -> Lifetime[Desk]:
        block = functools.partial(open_desk, self._terms, running_loop())
        return self._workforce.open(self, Source(iter(())), self._options, Meter(), block)
