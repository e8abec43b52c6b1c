"""The stand-in for Paddle's `DataLoader` that every dialect returns."""

from __future__ import annotations

import contextlib
import logging
import sys
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, Self

import numpy as np

import asyncreader as ar

from .trainer import PLANNED, remove_group_handler

_log = logging.getLogger("asyncreader.samples")
_trainer_logs: dict[int, Any] = {}  # Of each living loader.


class PaddleLoader:
    """Gives a reader's batches as `layout` lists them. Each pass is the next epoch.

    Arrays become Paddle tensors on `place` (by default Paddle's current device) if the program
    has imported Paddle, unless `tensors` is false. The workers start with the first pass and
    stop at `close()`, or when the loader is collected. `batch` is the `Batch` last delivered.
    While it lives, what readers log of their lost samples goes to the trainer's `log`: a logger,
    or the name of one that the trainer may have set up.
    """

    keeps_errors = False
    """An error that ends a pass is logged, and ends every later pass too, until `close()`."""

    def __init__(
        self,
        reader: ar.Reader,
        layout: Callable[[ar.Batch], Any],
        *,
        tensors: bool = True,
        place: Any = None,
        log: Any = None,
    ) -> None:
        remove_group_handler()
        self.reader = reader
        self.dataset = reader.source  # Trainers take its length.
        self.batch: ar.Batch | None = None
        self._layout = layout
        self._tensors = tensors
        self._place = place
        self._entered = False
        self._next_epoch: int | None = None
        self._batches: Any = None  # Of the pass under way.
        self._error: Exception | None = None
        if isinstance(log, str):
            log = named if (named := logging.getLogger(log)).handlers else None
        if log is not None:
            _trainer_logs[id(self)] = log
            weakref.finalize(self, _trainer_logs.pop, id(self))

    @property
    def batch_sampler(self) -> Self:
        """For trainers that call `loader.batch_sampler.set_epoch(epoch)`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass this epoch. Later passes count on from it."""
        self._next_epoch = epoch

    def __len__(self) -> int:
        return len(self.reader)

    def __iter__(self) -> _LoaderPass:
        return _LoaderPass(self)

    __aiter__ = __call__ = __iter__

    def close(self) -> None:
        """Stops the workers now. Another pass would start new ones."""
        if self._leave():
            self.reader.__exit__(None, None, None)

    async def aclose(self) -> None:
        if self._leave():
            await self.reader.__aexit__(None, None, None)

    def _epoch_to_start(self) -> int | None:
        """None stands for the one after the last."""
        epoch, self._next_epoch = self._next_epoch, None
        return epoch

    def _leave(self) -> bool:
        entered, self._entered, self.batch = self._entered, False, None
        self._batches = self._error = None
        return entered

    def _deliver(self, batch: ar.Batch) -> Any:
        if (planned := batch.settings.pop(PLANNED, None)) is not None:
            batch.valid = batch.valid & (batch.indices == planned)
        self.batch = batch
        fields = self._layout(batch)
        fields = fields if isinstance(fields, dict) else list(fields)
        paddle = sys.modules.get("paddle") if self._tensors else None
        return fields if paddle is None else _to_tensor(paddle, fields, self._place)


class _LoaderPass(Iterator[list[Any]], AsyncIterator[list[Any]]):
    """Starts at the first request, of either kind. A cancelled wait would end a generator."""

    def __init__(self, loader: PaddleLoader) -> None:
        self._loader = loader
        self._batches: Any = None

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        with self._watched() as loader:
            if not loader._entered and self._batches is None:
                loader.reader.__enter__()
            return loader._deliver(next(self._begun(iter)))

    async def __anext__(self) -> Any:
        with self._watched() as loader:
            if not loader._entered and self._batches is None:
                await loader.reader.__aenter__()
            return loader._deliver(await anext(self._begun(aiter)))

    def _begun(self, iterate: Callable[[Any], Any]) -> Any:
        if self._batches is None:
            loader = self._loader
            loader._entered, epoch = True, loader._epoch_to_start()
            source = loader.reader if epoch is None else loader.reader.epoch(epoch)
            self._batches = loader._batches = iterate(source)
        return self._batches

    @contextlib.contextmanager
    def _watched(self) -> Iterator[PaddleLoader]:
        if (loader := self._loader)._error is not None:
            raise loader._error
        try:
            yield loader
        except Exception as error:
            ended = isinstance(error, StopIteration | StopAsyncIteration)
            # A pass that the caller has closed or replaced says nothing about the data.
            if loader.keeps_errors and not ended and self._batches is loader._batches:
                loader._error = error
                _log.error("The loader has stopped: %s", error)
            raise


def _redirect(record: logging.LogRecord) -> bool:
    """A filter. What a trainer's log gets must not reach the root logger, which prints too."""
    logs = set(_trainer_logs.copy().values())
    for log in logs:
        log.error(record.getMessage())  # On all ranks but the first, trainers show only errors.
    for handler in (*_log.handlers, *logging.getLogger("asyncreader").handlers) if logs else ():
        if record.levelno >= handler.level:
            handler.handle(record)
    return not logs


_log.addFilter(_redirect)


def collated(rows: Any) -> Any:
    """As Paddle's default collation, which also goes into the lists and dicts of samples."""
    if not isinstance(rows, list) or not rows:
        return rows
    if isinstance(first := rows[0], dict):
        return {key: collated([row[key] for row in rows]) for key in first}
    if isinstance(first, list | tuple) and all(len(row) == len(first) for row in rows):
        return [collated(list(column)) for column in zip(*rows, strict=True)]
    return np.stack(rows) if isinstance(first, np.ndarray | np.number | int | float) else rows


def _to_tensor(paddle: Any, value: Any, place: Any) -> Any:
    if type(value) is list:
        return [_to_tensor(paddle, part, place) for part in value]
    if type(value) is dict:
        return {key: _to_tensor(paddle, part, place) for key, part in value.items()}
    if not isinstance(value, np.ndarray):
        return paddle.from_dlpack(value) if hasattr(value, "__dlpack__") else value
    if value.dtype.kind not in "biufc":
        return value
    on_cpu = "cpu" in str(paddle.get_device() if place is None else place).lower()
    shareable = value.size and value.flags.c_contiguous and value.flags.writeable
    if on_cpu and shareable and hasattr(paddle, "from_dlpack"):
        return paddle.from_dlpack(value)
    return paddle.to_tensor(value, place=place)
