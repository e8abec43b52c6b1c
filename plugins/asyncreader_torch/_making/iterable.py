"""One worker's run through its share of an iterable data set.

A worker that has not made the batches before a task's takes the share up at a checkpoint. That is
the data set's own state, if it has one. Otherwise it is the start, and those batches are made
again, and compared with a digest of the first ones.
"""

from __future__ import annotations

import copy
import ctypes
import itertools
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterDataPipe, get_worker_info, graph_settings

from asyncreader.internal import Failure

from .generators import (
    are_at,
    global_generators,
    number,
    restore,
    seed_all,
    states_of,
    to_json,
)
from .messages import (
    ALL_SAMPLES,
    REPLAYING,
    BatchResult,
    IterablePass,
    IterableTask,
    ShareCheckpoint,
    SharePosition,
)
from .work import BatchContext, DatasetWork

_CHECKED_VALUES, _CHECKED_PIECES, _PIECE_BYTES = 32, 16, 512


@dataclass
class IterableWork(DatasetWork):
    """It is not seeded for each batch, and of the data set's own generators at most those of
    transforms are: many shuffle alike in every worker and then take a share.
    """

    batch_size: int
    drop_last: bool
    is_seeded: bool  # A pass depends on its seeds alone, and not, as in torch, on earlier passes.

    def prepare(self, worker_seed: int) -> None:
        """After `worker_init_fn`."""
        self._worker_seed, self._globals = worker_seed, global_generators()
        self._generators = self._globals | self.own_generators()
        self._transforms = self.own_generators(only_of_transforms=True)
        self._first_states = states_of(self._globals)
        kind = type(self.dataset)
        has_both = hasattr(kind, "state_dict") and hasattr(kind, "load_state_dict")
        self._has_state = has_both and not issubclass(kind, torch.nn.Module)
        self._at: tuple[int, int] | None = None  # The pass, and the batches that it has made.
        self._is_new = True
        self._samples: Iterator[Any] | None = None
        self._unsent: ShareCheckpoint | None = None

    def open_now(self, of: IterablePass) -> None:
        """With no workers, torch calls `iter` at once, and the script may draw after that."""
        self._rewind(of, None)
        self._samples = iter(self.dataset)
        if are_at(self._generators, self._unsent.generators if self._unsent else {}):
            self._unsent = None

    def close(self) -> None:
        self._samples = None

    def rows_to_lend(self, task: Any) -> int:
        return self.batch_size if self.collates_by_default else 0

    def make(self, task: IterableTask, context: BatchContext) -> BatchResult:
        if self._at != (task.of.number, task.batches):
            if task.position is None:
                return BatchResult(needs_position=True)
            if failed := self._take_up(task.of, task.position, context):
                return failed
        elif task.batches == 0 and self._unsent is None:
            self._unsent = ShareCheckpoint(0, states_of(self._generators))
        result = self._next(context)
        if result.has_batch or result.error:
            if self._has_state:
                self._note_state(task.batches + 1, result, context)
            result.position = SharePosition(task.batches + 1, self._check, self._unsent)
            self._unsent = None
        return result

    def _note_state(self, batches: int, result: BatchResult, context: BatchContext) -> None:
        try:
            state = copy.deepcopy(self.dataset.state_dict())
        except BaseException as error:
            result.error = context.failure(error, "batch", result)
        else:
            self._unsent = ShareCheckpoint(
                batches, states_of(self._generators), state, self._has_ended
            )

    def _take_up(
        self, of: IterablePass, position: SharePosition, context: BatchContext
    ) -> BatchResult | None:
        checkpoint, failed = position.checkpoint, BatchResult()
        try:
            self._rewind(of, checkpoint)
        except BaseException as error:
            failed.error = context.failure(error, REPLAYING, failed)
            return failed
        for _ in range(checkpoint.batches if checkpoint else 0, position.batches):
            self._next(context._replace(buffers=None))
        if checkpoint and checkpoint.batches:
            self._check = position.check or 0
        if position.check in (None, self._check):
            return None
        reason = (
            f"{type(self.dataset).__name__} was read again, to go on after its batch "
            f"{position.batches}, and gave other samples than before. Give it state_dict() and "
            "load_state_dict(), or let its draws follow from the loader's seed=."
        )
        self._at = None
        return BatchResult(error=Failure(reason, REPLAYING))

    def _rewind(self, of: IterablePass, checkpoint: ShareCheckpoint | None) -> None:
        if self.is_seeded:
            restore(self._globals, self._first_states)
        # A new worker in a later pass would otherwise repeat the draws of the first.
        if self.is_seeded or (self._is_new and of.seed):
            for generator in self._globals.values() if of.seed else ():
                generator.seed(number(of.seed, str(to_json(generator.get()))))
            seed_all(self._transforms, self._worker_seed, of.seed)
        if isinstance(self.dataset, IterDataPipe):
            self._shuffle_pipe(of)
        if checkpoint is not None:
            restore(self._generators, checkpoint.generators)
            if checkpoint.batches:
                self.dataset.load_state_dict(copy.deepcopy(checkpoint.state))
        self._unsent = None if checkpoint else ShareCheckpoint(0, states_of(self._generators))
        self._at = of.number, checkpoint.batches if checkpoint else 0
        self._samples = None
        self._check, self._is_new = 0, False
        self._has_ended = checkpoint is not None and checkpoint.has_ended

    def _shuffle_pipe(self, of: IterablePass) -> None:
        """With the same seed in every worker of every rank."""
        seed, worker = of.pipe_seed, info.id if (info := get_worker_info()) else 0
        seed = number(self._worker_seed - worker, of.seed) if seed is None else seed
        graph_settings.apply_random_seed(self.dataset, torch.Generator().manual_seed(seed))

    def _next(self, context: BatchContext) -> BatchResult:
        assert self._at is not None
        (number, batches), self._at = self._at, None  # In case that this is interrupted.
        result, samples, first = BatchResult(), list[Any](), batches * self.batch_size
        try:
            self._fetch(samples, first, context)
        except BaseException as error:
            failure = context.failure(error, "transform", result)
            reason = f"after {first + len(samples)} samples, it raised {failure.reason}"
            result.error = failure._replace(reason=reason)
        else:
            self._has_ended = len(samples) < self.batch_size
            if samples and not (self.drop_last and self._has_ended):
                result.rows = len(samples)
                self._check = _digest(self._finish(result, samples, context).batch, self._check)
        self._at = number, batches + 1
        return result

    def _fetch(self, samples: list[Any], first: int, context: BatchContext) -> None:
        begin, _, buffers = context
        for row in range(0 if self._has_ended else self.batch_size):
            begin((first + row) % ALL_SAMPLES)
            if buffers is not None:
                buffers.begin_row(row)
            if self._samples is None:
                self._samples = iter(())  # If `iter` raises, it is not tried again.
                self._samples = iter(self.dataset)
            try:
                samples.append(next(self._samples))
            except StopIteration:
                break


def _digest(batch: Any, check: int) -> int:
    """Of the first of a batch's values, and of pieces of large ones. States store it."""
    values = [batch]
    for value in itertools.islice(values, _CHECKED_VALUES):
        if isinstance(value, torch.Tensor):
            if value.is_cpu and value.layout is torch.strided and not value.is_nested:
                value = value.contiguous()
                check = _digest_memory(value.data_ptr(), value.nbytes, check)
        elif isinstance(value, np.ndarray | np.generic):
            if not value.dtype.hasobject and value.dtype.names is None:
                value = np.ascontiguousarray(value)
                check = _digest_memory(value.ctypes.data, value.nbytes, check)
        elif isinstance(value, str | bytes):
            data = value.encode(errors="replace") if isinstance(value, str) else value
            check = zlib.crc32(data[: _CHECKED_PIECES * _PIECE_BYTES], check)
        elif isinstance(value, int | float):
            check = zlib.crc32(repr(value).encode(), check)
        elif isinstance(value, list | tuple):
            values += value[:_CHECKED_VALUES]
        elif isinstance(value, Mapping):  # The order of its keys may come from a set.
            values += [value[key] for key in sorted(value, key=str)[:_CHECKED_VALUES]]
    return zlib.crc32(b"batch", check)


def _digest_memory(address: int, size: int, check: int) -> int:
    if size <= _CHECKED_PIECES * _PIECE_BYTES:
        return zlib.crc32(ctypes.string_at(address, size), check) if size else check
    for piece in range(_CHECKED_PIECES):
        start = (size - _PIECE_BYTES) * piece // (_CHECKED_PIECES - 1)
        check = zlib.crc32(ctypes.string_at(address + start, _PIECE_BYTES), check)
    return check
