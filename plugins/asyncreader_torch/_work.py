"""Makes one batch: fetches its samples and collates them. It runs in a worker, or in the host."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from asyncreader.internal import Failure

from ._generators import (
    Generators,
    global_generators,
    number,
    own_generators,
    restore,
    seed_all,
    states_of,
    to_json,
)
from ._transport import Rooms

Begin: TypeAlias = Callable[[int], object]
"""Announces the *item* that is worked on: a place in a task's keys and spares, or one of these."""
ALL_SAMPLES = 1 << 30
COLLATING = ALL_SAMPLES + 1


@dataclass(slots=True)
class Task:
    seed: int  # For an iterable data set, 0 unless its workers' copies outlast the pass.
    step: int  # For an iterable data set, among this worker's batches.
    keys: Any = None  # From the sampler. Without batching, a list of the one key.
    spares: list[Any] = field(default_factory=list)  # Of earlier steps, to replace samples with.
    fatal: dict[int, Failure] = field(default_factory=dict)  # Items that have killed workers.

    def key(self, item: int) -> Any:
        return self.keys[item] if item < len(self.keys) else self.spares[item - len(self.keys)]


@dataclass(slots=True)
class Made:
    batch: Any = None
    has_batch: bool = False  # Not if all its samples failed, or an iterable has ended.
    rows: int = 0
    failures: dict[int, Failure] = field(default_factory=dict)  # Of its own samples, by item.
    error: Failure | None = None  # Of the batch as a whole.
    decoded: Counter[str] | None = None
    cause: Exception | None = None  # The latest exception, which does not leave a worker.


@functools.cache
def _default_collate() -> Callable[[Any, Rooms], Any]:
    from ._collate import default_collate  # Not all work needs torch.

    return default_collate


@dataclass
class Work:
    """A loader's data set and options, as they were when a pass began."""

    dataset: Any
    collate: Callable[[Any], Any] | None  # None for torch's default.
    batched: bool

    def prepare(self, worker_seed: int) -> Generators:
        """Called once, where it runs. Returns the generators that it seeds, besides the global."""
        raise NotImplementedError

    def make(self, task: Task, begin: Begin, rooms: Rooms) -> Made:
        raise NotImplementedError

    def _collate(self, samples: Any, rooms: Rooms) -> Any:
        if self.collate is None:
            return _default_collate()(samples, rooms)
        return self.collate(samples if self.batched else samples[0])

    def _finish(self, made: Made, samples: Any, begin: Begin, rooms: Rooms) -> Made:
        begin(COLLATING)
        try:
            made.batch, made.has_batch = self._collate(samples, rooms), True
        except Exception as error:
            made.error, made.cause = Failure.of(error, "batch"), error
        return made


@dataclass
class MapWork(Work):
    """Seeds every generator for each batch, so that it does not matter who makes it."""

    on_error: str
    keeps_step: bool  # Other ranks would wait for ever if a step were left out.
    all_at_once: bool  # Through `__getitems__`.
    stands_in: bool = False  # `dataset` is ours, in place of the user's.

    def prepare(self, worker_seed: int) -> Generators:
        roots = {"dataset": self.dataset, "collate_fn": self.collate}
        own = own_generators(roots)
        self._seeders = [(g.seed, number(path)) for path, g in (global_generators() | own).items()]
        return own

    def make(self, task: Task, begin: Begin, rooms: Rooms) -> Made:
        for seed, salt in self._seeders:
            seed(task.seed ^ salt)
        made = Made()
        samples = self._at_once(task, made, begin) if self.all_at_once else None
        if not made.rows:
            samples = self._one_by_one(task, made, begin)
        is_lost = made.error or (made.failures and not made.rows)
        return made if is_lost else self._finish(made, samples, begin, rooms)

    def _at_once(self, task: Task, made: Made, begin: Begin) -> Any:
        """If it fails, going one by one finds out which sample is at fault."""
        if not task.fatal:
            begin(ALL_SAMPLES)
            try:
                samples, made.rows = self.dataset.__getitems__(task.keys), len(task.keys)
            except Exception:
                return None
            return samples
        return None

    def _one_by_one(self, task: Task, made: Made, begin: Begin) -> Any:
        load, samples, bad = self._loader(task), [], dict(task.fatal)
        for item, key in enumerate(task.keys):
            if item not in bad:
                begin(item)
                try:
                    samples.append(load(key))
                    continue
                except Exception as error:
                    bad[item], made.cause = Failure.of(error, "transform"), error
            made.failures[item] = bad[item]
            if self.on_error == "raise":
                return None
        keys = task.keys
        if made.failures:
            items = [item for item in range(len(keys)) if item not in bad]
            for row in made.failures:
                wanted = self.on_error == "replace" or (self.keeps_step and not samples)
                if wanted and (found := _replacement(task, row, load, bad, begin)):
                    items.insert(row, found[0])
                    samples.insert(row, found[1])
            keys = [task.key(item) for item in items]
        made.rows = len(samples)
        return self._together(keys, made, begin) if self.all_at_once else samples

    def _together(self, keys: Any, made: Made, begin: Begin) -> Any:
        """What `__getitems__` gives may be a batch already, so single results cannot be joined."""
        begin(ALL_SAMPLES)
        try:
            return self.dataset.__getitems__(keys) if made.rows or not made.failures else None
        except Exception as error:
            made.error, made.cause, made.rows = Failure.of(error, "batch"), error, 0
            return None

    def _loader(self, task: Task) -> Callable[[Any], Any]:
        dataset = self.dataset
        if self.all_at_once:
            return lambda key: dataset.__getitems__([key])
        return dataset.__getitem__  # type: ignore[no-any-return]


def _replacement(
    task: Task, row: int, load: Callable[[Any], Any], bad: dict[int, Failure], begin: Begin
) -> tuple[int, Any] | None:
    """An item and its sample. It is among the sampler's own choice, which may be a split."""
    count, first = len(task.keys) + len(task.spares), number("spare", task.seed, row)
    for item in ((first + n) % count for n in range(count)):
        if item not in bad:
            begin(item)
            try:
                return item, load(task.key(item))
            except Exception as error:  # It is reported in its own turn.
                bad[item] = Failure.of(error, "transform")
    return None


@dataclass
class IterableWork(Work):
    """One worker's run through an iterable. It reaches any batch by making those before it.

    It is not seeded for each batch, and the data set's own generators are left alone: many shuffle
    alike in every worker and then take a share, which other seeds would spoil.
    """

    batch_size: int
    drop_last: bool
    pipe_rank: tuple[int, int] | None  # The rank and the world size, if it is a DataPipe.

    def prepare(self, worker_seed: int) -> Generators:
        roots = {"dataset": self.dataset, "collate_fn": self.collate}
        self._transforms = own_generators(roots, only_of_transforms=True)
        self._worker_seed, self._globals = worker_seed, global_generators()
        self._first_states = states_of(self._globals)  # As `worker_init_fn` left them.
        self._seed: int | None = None
        self._next_step = 0
        self._samples: Iterator[Any] | None = None
        self._error: Failure | None = None
        return self._transforms

    def make(self, task: Task, begin: Begin, rooms: Rooms) -> Made:
        if task.seed != self._seed or task.step < self._next_step:
            self._rewind(task.seed)
        while self._next_step < task.step:
            self._next(begin, Rooms())
        return self._next(begin, rooms)

    def _rewind(self, seed: int) -> None:
        restore(self._globals, self._first_states)
        if seed:
            for generator in self._globals.values():
                generator.seed(number(seed, str(to_json(generator.get()))))
        seed_all(self._transforms, self._worker_seed, seed)
        if self.pipe_rank is not None:
            self._set_up_pipe(*self.pipe_rank, seed)
        self._seed, self._next_step, self._samples, self._error = seed, 0, None, None

    def _set_up_pipe(self, rank: int, ranks: int, seed: int) -> None:
        """Its shuffles get the same seed everywhere, and its `sharding_filter` this share."""
        import torch
        from torch.utils.data import get_worker_info, graph_settings

        worker, workers = (info.id, info.num_workers) if (info := get_worker_info()) else (0, 1)
        shared = torch.Generator().manual_seed(number(self._worker_seed - worker, seed))
        graph_settings.apply_random_seed(self.dataset, shared)
        graph_settings.apply_sharding(self.dataset, workers * ranks, worker * ranks + rank)

    def _next(self, begin: Begin, rooms: Rooms) -> Made:
        first, samples = self._next_step * self.batch_size, []
        self._next_step += 1
        if self._error is not None:  # A generator that has raised would seem to have ended.
            return Made(error=self._error)
        try:
            begin(first % ALL_SAMPLES)
            if self._samples is None:
                self._samples = itertools.chain(self.dataset)  # Once ended, it stays so.
            for sample in itertools.islice(self._samples, self.batch_size):
                samples.append(sample)
                begin((first + len(samples)) % ALL_SAMPLES)
        except Exception as error:
            failure = Failure.of(error, "transform")
            reason = f"after {first + len(samples)} samples, it raised {failure.reason}"
            self._error = failure._replace(reason=reason)
            return Made(error=self._error, cause=error)
        if not samples or (self.drop_last and len(samples) < self.batch_size):
            return Made()
        return self._finish(Made(rows=len(samples)), samples, begin, rooms)
