"""The program in each worker: loads a data set from the arena, and makes its batches."""

from __future__ import annotations

import contextlib
import importlib
import mmap
import os
import pickle
import sys
import time
from dataclasses import dataclass
from typing import Any

from asyncreader import ConfigError
from asyncreader.internal import Failure
from asyncreader.pool import INSTALLING, Memory

from ._generators import seed_worker
from ._transport import BatchPickler, Bytes, Rooms, Span
from ._work import Made, Task, Work

LOADING = "load"  # The stage of a failure to load the cargo.

# What scripts set for their whole process, and a fork would have inherited.
_SETTINGS = (("PIL.ImageFile", "LOAD_TRUNCATED_IMAGES"), ("PIL.Image", "MAX_IMAGE_PIXELS"))


@dataclass
class Cargo:
    """What is shipped to the workers."""

    work: Work
    worker_init_fn: Any
    torch_settings: tuple[Any, dict[Any, Any]] | None  # None if the work needs no torch.
    settings: dict[tuple[str, str], Any]
    folder: str

    @classmethod
    def of(cls, work: Work, worker_init_fn: Any, needs_torch: bool) -> Cargo:
        import torch
        from torch.utils.data._utils.collate import default_collate_fn_map

        needs_torch |= worker_init_fn is not None
        return cls(
            work,
            worker_init_fn,
            (torch.get_default_dtype(), default_collate_fn_map) if needs_torch else None,
            {(m, name): getattr(sys.modules[m], name) for m, name in _SETTINGS if m in sys.modules},
            os.getcwd(),
        )


@dataclass(slots=True)
class Address:
    """Where a pickled cargo lies."""

    number: int
    whole: Span
    parts: list[Span]  # Within the whole: the pickle, and then its buffers.


@dataclass(slots=True)
class Request:
    cargo: Address
    live: list[int]  # The cargoes that are still in use.
    base_seed: int  # Of the pass.
    task: Task | bytes | None  # None only loads the cargo.
    rooms: list[Span]


@dataclass(slots=True)
class Reply:
    made: Made  # Its batch is a pickle.
    buffers: list[Span | Bytes]
    wanted: list[int]  # The sizes of the rooms that it could have used.
    seconds: float


class _OutOfReach:
    """A change to it would have no effect, and that must not pass in silence."""

    def __getattr__(self, name: str, *_: object) -> Any:
        raise ConfigError(
            "get_worker_info().dataset was used, but this data set was recognised, and something "
            "faster runs in its place. Pass speed_up=False."
        )

    __setattr__ = __getattr__


class Server:
    def __init__(self, number: int, workers: int) -> None:
        self._number, self._workers = number, workers
        self._loaded: dict[int, tuple[Cargo, dict[type, int]]] = {}
        self._current: tuple[int, int] | None = None
        self._rooms = Rooms()

    def __call__(self, request: Request, context: Any) -> Reply:
        try:
            cargo, classes = self._cargo(request, context)
        except Exception as error:
            return Reply(Made(error=Failure.of(error, LOADING)), [], [], 0.0)
        if (task := request.task) is None:
            return Reply(Made(), [], [], 0.0)
        started, rooms = time.perf_counter(), Rooms(request.rooms, context.memory)
        self._rooms = rooms
        try:
            task = task if isinstance(task, Task) else pickle.loads(task)
            made = cargo.work.make(task, context.begin, rooms)
        finally:
            self._rooms = Rooms()
        made.cause = None
        buffers: list[Bytes] = []
        try:
            with contextlib.ExitStack() as registered:
                made.batch, buffers = BatchPickler(registered, classes).pickled(made.batch)
        except Exception as error:
            failure = Failure.of(error, "batch")
            reason = f"it cannot be pickled to leave the worker: {failure.reason}"
            made.batch, made.error = None, failure._replace(reason=reason)
        placed = [rooms.place(buffer) for buffer in buffers]
        return Reply(made, placed, rooms.wanted, time.perf_counter() - started)

    def _cargo(self, request: Request, context: Any) -> tuple[Cargo, dict[type, int]]:
        number, loaded = request.cargo.number, self._loaded
        if self._current == (number, request.base_seed):
            return loaded[number]
        context.begin(INSTALLING)  # No sample is to blame for this, and no time limit applies.
        self._current = None
        for old in loaded.keys() - request.live:
            del loaded[old]
        cargo, classes = loaded.get(number) or _load(request.cargo, context.memory)
        os.chdir(cargo.folder)
        for (module, name), value in cargo.settings.items():
            setattr(importlib.import_module(module), name, value)
        seed = request.base_seed + self._number
        if cargo.torch_settings is not None:
            self._set_up_torch(cargo, seed)
        if number not in loaded:
            self._initialise(cargo, seed)
        self._current, loaded[number] = (number, request.base_seed), (cargo, classes)
        return cargo, classes

    def _set_up_torch(self, cargo: Cargo, seed: int) -> None:
        import torch
        from torch.utils.data._utils import collate, worker

        from ._collate import stack

        assert cargo.torch_settings is not None
        dtype, functions = cargo.torch_settings
        torch.set_default_dtype(dtype)
        collate.default_collate_fn_map.update(functions)
        if functions[torch.Tensor] is collate.collate_tensor_fn:  # For a collate_fn that calls it.
            collate.default_collate_fn_map[torch.Tensor] = lambda tensors, **_: stack(
                tensors, self._rooms
            )
        dataset = _OutOfReach() if getattr(cargo.work, "stands_in", False) else cargo.work.dataset
        worker._worker_info = worker.WorkerInfo(
            id=self._number, num_workers=self._workers, seed=seed, dataset=dataset
        )

    def _initialise(self, cargo: Cargo, seed: int) -> None:
        seed_worker(seed)
        if cargo.worker_init_fn is not None:
            cargo.worker_init_fn(self._number)
        cargo.work.prepare(seed)


def _load(address: Address, memory: Memory) -> tuple[Cargo, dict[type, int]]:
    """Copy on write, as after a fork: workers share the data, and none sees another's changes."""
    assert memory.fd is not None
    offset, size = address.whole
    whole = memoryview(mmap.mmap(memory.fd, size, flags=mmap.MAP_PRIVATE, offset=offset))
    payload, *buffers = (whole[start : start + length] for start, length in address.parts)
    loaded: tuple[Cargo, dict[type, int]] = pickle.loads(payload, buffers=buffers)
    return loaded
