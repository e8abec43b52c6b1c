"""A pass with no workers: each batch is made on the consumer's thread, when it is asked for."""

from __future__ import annotations

import contextlib
import os
import signal
import time
import traceback
from contextlib import AbstractContextManager
from typing import Any

import anyio
import torch
from torch.utils import _pytree

from .. import _speed
from .._arguments import LoaderArguments, rank_and_world_size
from .._delivery import pinner
from .._making.buffers import BatchBuffers, private_buffer
from .._making.generators import SeparateDraws, seed_worker
from .._making.iterable import IterableWork
from .._making.messages import BatchResult, IterableTask, MapTask
from .._making.program import shard_pipe
from .._making.work import BatchContext
from .dataset_pass import DatasetPass, LoaderAccounts
from .tasks import PlannedBatch


class InlinePass(DatasetPass):
    """It draws from the script's generators, as torch does, unless it is seeded or resumed."""

    def __init__(self, arguments: LoaderArguments, accounts: LoaderAccounts) -> None:
        super().__init__(arguments, accounts)
        beginning, pid = self._beginning, os.getpid()
        is_midway = beginning.position.is_midway
        is_separate = beginning.is_seeded or beginning.carried is not None or is_midway
        self._pin, self._upcoming = pinner(arguments), list[PlannedBatch]()
        self._context = BatchContext(bool, lambda error: _unless_of_a_sample(error, pid))
        self._faster, self._lends_rows = _speed.WhileLoading(arguments.added.speed_up), True
        self._draws: AbstractContextManager[Any] = contextlib.nullcontext()
        self._maker: Any = (work := self._work(is_separate))
        shard_pipe(arguments.dataset, 0, 1, rank_and_world_size())
        if not isinstance(work, IterableWork):
            if is_separate:
                self._draws = SeparateDraws(work.own_generators(), goes_on=False)
        elif beginning.is_seeded or (is_midway and beginning.carried is None):
            self._draws = SeparateDraws(work.own_generators(only_of_transforms=True))
            with self._draws:
                seed_worker(beginning.base_seed)
                work.prepare(beginning.base_seed)
        else:
            self._draws = beginning.carried or self._draws
            with self._draws:
                work.prepare(beginning.base_seed)
                if not is_midway:
                    work.open_now(self._of)

    def next(self) -> Any:
        asked_at, upcoming = time.monotonic(), self._upcoming
        while (planned := upcoming[0] if upcoming else self._next_task()) is not None:
            upcoming[:] = [planned]  # Ctrl-C must not lose it.
            if isinstance(planned.task, IterableTask) and not self._failed_steps:
                planned.task.position = self._position.shares[0]
            with self._draws, self._faster:
                if self._lends_rows and self._faster.finds_images:
                    result = self._make_in_place(planned.task)
                else:
                    result = self._maker.make(planned.task, self._context)
            upcoming.clear()
            result.decoded = _speed.take_counts()
            self._account(planned, result, asked_at)
            if result.has_batch:
                return result.batch if self._pin is None else self._pin(result.batch)
        return self._end()

    def _make_in_place(self, task: MapTask | IterableTask) -> BatchResult:
        buffers = BatchBuffers(private_buffer, rows := self._maker.rows_to_lend(task))
        with _speed.writing_to(buffers.lend_row):
            result: BatchResult = self._maker.make(task, self._context._replace(buffers=buffers))
        if buffers.kept():
            result.batch = _pytree.tree_map_only(torch.Tensor, torch.clone, result.batch)
        self._lends_rows = buffers.lending_pays(result.is_whole(rows))
        return result

    async def anext(self) -> Any:
        await anyio.lowlevel.checkpoint()
        return self.next()


def _unless_of_a_sample(error: BaseException, pid: int) -> None:
    """Raises it again if it is meant for the script, as from Ctrl-C or a handler of SIGTERM."""
    if isinstance(error, Exception):
        return
    handlers = {getattr(signal.getsignal(n), "__code__", None) for n in signal.valid_signals()}
    is_signal = any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))
    if not isinstance(error, SystemExit) or is_signal or os.getpid() != pid:
        raise error
