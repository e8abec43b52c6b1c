"""The program in each worker: sets the process up as torch would, and makes batches."""

from __future__ import annotations

import ctypes
import multiprocessing.util
import pickle
import random
import time
import traceback
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterDataPipe, MapDataPipe, graph_settings
from torch.utils.data._utils import worker as torchs_worker

from asyncreader.internal import INSTALLING, Failure, JobContext, Withdrawn

from .. import _speed
from .buffers import BatchBuffers, Bytes, SharedBuffers, Span
from .collate import avoid_dev_shm
from .generators import seed_worker
from .iterable import IterableWork
from .messages import STARTING, BatchReply, BatchRequest, BatchResult
from .transport import pickled
from .work import BatchContext, MapWork

_MOST_SENT_BYTES = 1 << 20  # For more, the socket costs more than asking for buffers.


@dataclass
class WorkerSetup:
    """What a loader's workers start from."""

    work: MapWork | IterableWork
    worker_init_fn: Any
    workers: int
    base_seed: int
    is_seeded: bool  # By `seed=`, rather than as torch seeds.
    ranks: tuple[int, int]  # This one, and their number.
    speed_up: bool
    follows_others: bool  # Workers with these seeds have made batches before.
    # Scripts tell workers apart, and even seed them, by the numbers that multiprocessing gives.
    identities: list[tuple[str, tuple[int, ...]]] = field(init=False)

    def __post_init__(self) -> None:
        processes: list[Any] = [multiprocessing.Process() for _ in range(self.workers)]
        self.identities = [(process.name, process._identity) for process in processes]

    def __call__(self, number: int, is_replacement: bool) -> WorkerProgram:
        if isinstance(self.work, MapWork):
            self.work.seeds_next_batch = is_replacement or self.follows_others
        return WorkerProgram(self, number)


def shard_pipe(dataset: Any, worker: int, workers: int, ranks: tuple[int, int]) -> None:
    """Tells a DataPipe's `sharding_filter` its share."""
    if isinstance(dataset, IterDataPipe | MapDataPipe):
        graph_settings.apply_sharding(dataset, workers * ranks[1], worker * ranks[1] + ranks[0])


class WorkerProgram:
    def __init__(self, setup: WorkerSetup, number: int) -> None:
        self._setup, self._number = setup, number
        self._has_started, self._lends_rows = False, True
        self._failed, self._buffers = BatchResult(), SharedBuffers()
        self._waiting: BatchReply | None = None

    def __call__(self, request: BatchRequest | None, job: JobContext) -> BatchReply | None:
        """With no request, it is about to be killed."""
        if request is not None:
            return self._answer(request, job)
        # As at the end of torch's worker, generators are closed and queues send what they hold.
        if isinstance(self._setup.work, IterableWork):
            self._setup.work.close()
        multiprocessing.util._run_finalizers()  # type: ignore[attr-defined]
        return None

    def _answer(self, request: BatchRequest, job: JobContext) -> BatchReply:
        def caught(error: BaseException) -> None:
            job.end_if_forked(error)
            if isinstance(error, Withdrawn):
                raise error

        context = BatchContext(job.begin, caught)
        if not self._has_started:
            job.begin(INSTALLING)  # No sample is to blame for this, and no time limit applies.
            self._has_started = True
            try:
                self._start()
            except BaseException as error:
                self._failed.error = context.failure(error, STARTING, self._failed)
                self._failed.cause = None
        if self._failed.error:
            return BatchReply(self._failed)
        self._buffers.refill(request.buffers, job.memory)
        if request.is_second and self._waiting is not None:
            return self._send_waiting()
        started, work, self._waiting = time.perf_counter(), self._setup.work, None
        task = pickle.loads(request.task) if isinstance(request.task, bytes) else request.task
        rows = work.rows_to_lend(task) if self._lends_rows else 0
        buffers = BatchBuffers(self._buffers.take, rows)
        try:
            reply = self._reply(task, context._replace(buffers=buffers), buffers)
        except Withdrawn as error:  # Nobody wants the batch, but the host must learn what is kept.
            traceback.clear_frames(error.__traceback__)
            reply = BatchReply(BatchResult())
        reply.kept = buffers.kept()
        if reply.kept:  # The host may change its batch, so it gets a copy.
            reply.large = [_copied(one, reply.kept, job) for one in reply.large]
        self._lends_rows &= buffers.lending_pays(reply.result.is_whole(rows))
        reply.seconds = time.perf_counter() - started
        sizes = [len(value) for value in reply.large] if request.is_first else []
        if sum(sizes) > _MOST_SENT_BYTES:
            self._waiting = reply
            return BatchReply(BatchResult(), waiting=sizes)
        return reply

    def _send_waiting(self) -> BatchReply:
        reply, self._waiting, buffers = self._waiting, None, BatchBuffers(self._buffers.take, 0)
        assert reply is not None
        reply.large = [buffers.place(np.asarray(value)) for value in reply.large]
        # Later batches are made in buffers, so the heap would keep this one's memory for nothing.
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)
        return reply

    def _reply(self, task: Any, context: BatchContext, buffers: BatchBuffers) -> BatchReply:
        """When it returns, only user code can still refer to the samples."""
        if self._setup.speed_up:
            _speed.apply_for_good()
        with _speed.writing_to(buffers.lend_row):
            result = self._setup.work.make(task, context)
        result.cause, result.decoded = None, _speed.take_counts()
        if result.raised and not issubclass(result.raised.kind, Exception):
            result.raised = None  # A worker's `sys.exit` must not end the script.
        large: list[Bytes] = []
        try:
            result.batch = pickled(result.batch, large)
        except Exception as error:
            failure = Failure.of(error, "batch")
            reason = f"it cannot be pickled to leave the worker: {failure.reason}"
            result.batch, result.error, large = None, failure._replace(reason=reason), []
        return BatchReply(result, [buffers.place(value) for value in large])

    def _start(self) -> None:
        setup, number = self._setup, self._number
        seed, dataset = setup.base_seed + number, setup.work.dataset
        process: Any = multiprocessing.current_process()
        process.name, process._identity = setup.identities[number]
        torch.set_num_threads(1)
        if setup.is_seeded:
            seed_worker(seed)
        else:
            random.seed(seed)
            torch.manual_seed(seed)
            np.random.seed(torchs_worker._generate_state(setup.base_seed, number))
        torchs_worker._worker_info = torchs_worker.WorkerInfo(
            id=number, num_workers=setup.workers, seed=seed, dataset=dataset
        )
        avoid_dev_shm()
        shard_pipe(dataset, number, setup.workers, setup.ranks)
        if setup.worker_init_fn is not None:
            setup.worker_init_fn(number)
        if isinstance(setup.work, IterableWork):
            setup.work.prepare(seed)


def _copied(value: Span | Bytes, kept: list[int], job: JobContext) -> Span | Bytes:
    if isinstance(value, tuple) and value[0] in kept:
        return job.memory.array(value[0], value[1:], np.uint8).copy()
    return value
