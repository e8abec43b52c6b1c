"""What a batch is asked for with, and what comes back."""

from __future__ import annotations

import functools
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from asyncreader.internal import Failure

from .buffers import Bytes, Span
from .errors import Raised
from .generators import from_json, number, to_json

# An *item* is what is being worked on: a place in a task's keys and spares, or one of these.
ALL_SAMPLES = 1 << 30
COLLATING = ALL_SAMPLES + 1

STARTING = "start"  # The stage of a failure in `worker_init_fn`.
REPLAYING = "replay"  # The stage of an iterable that gave other samples the second time.


@dataclass(frozen=True)
class ShareCheckpoint:
    """Where a worker's share of an iterable data set can be taken up."""

    batches: int  # Before it.
    generators: dict[str, Any]
    state: Any = None  # The data set's own. With none, `batches` is 0.
    has_ended: bool = False

    @functools.cached_property
    def saved(self) -> dict[str, Any]:
        generators = {path: to_json(state) for path, state in self.generators.items()}
        rest = {"batches": self.batches, "state": self.state, "has_ended": self.has_ended}
        return {"generators": generators, **rest}

    @classmethod
    def loaded(cls, saved: dict[str, Any]) -> ShareCheckpoint:
        generators = {path: from_json(state) for path, state in saved["generators"].items()}
        return cls(saved["batches"], generators, saved["state"], saved["has_ended"])


class SharePosition(NamedTuple):
    """How far a worker is through its share of an iterable data set."""

    batches: int = 0
    check: int | None = None  # A digest of them all.
    checkpoint: ShareCheckpoint | None = None  # The latest. A worker sends each only once.

    def after(self, earlier: SharePosition) -> SharePosition:
        return self if self.checkpoint else self._replace(checkpoint=earlier.checkpoint)


@dataclass(slots=True)
class MapTask:
    seed_key: tuple[int, int, str]  # For a batch that is seeded on its own.
    keys: Any  # From the sampler. Without batching, a list of the one key.
    spares: list[Any]  # Keys of earlier steps, to replace samples with.
    fatal: dict[int, Failure] = field(default_factory=dict)  # Items that have killed workers.
    one_by_one: bool = False  # `__getitems__` has killed a worker, on a sample yet to be found.

    @property
    def seed(self) -> int:
        return number(*self.seed_key)

    def key(self, item: int) -> Any:
        return self.keys[item] if item < len(self.keys) else self.spares[item - len(self.keys)]


class IterablePass(NamedTuple):
    number: int  # Tells a loader's passes apart.
    seed: int  # 0 if the worker's own seed is for just this pass.
    pipe_seed: int | None  # What torch shuffles a DataPipe with.


@dataclass(slots=True)
class IterableTask:
    of: IterablePass
    batches: int  # Those of this worker that come before it.
    position: SharePosition | None = None  # After those, for a worker that has not made them.


@dataclass(slots=True)
class BatchResult:
    batch: Any = None
    has_batch: bool = False  # Not if all its samples failed, or an iterable has ended.
    rows: int = 0
    failures: dict[int, Failure] = field(default_factory=dict)  # Of its own samples, by item.
    error: Failure | None = None  # Of the batch as a whole.
    raised: Raised | None = None  # The latest exception.
    cause: BaseException | None = None  # The same itself, which does not leave a worker.
    position: SharePosition | None = None  # In an iterable data set, after it.
    needs_position: bool = False  # Nothing was done: the task must come again, with one.
    decoded: Counter[str] | None = None

    def is_whole(self, rows: int) -> bool:
        return self.has_batch and self.rows == rows and not self.failures


@dataclass(slots=True)
class BatchRequest:
    task: MapTask | IterableTask | bytes
    buffers: list[Span]
    # With no sizes known, a first request has no buffers. A large batch then waits for a second.
    is_first: bool = False
    is_second: bool = False


@dataclass(slots=True)
class BatchReply:
    result: BatchResult  # Its batch is a pickle.
    large: list[Span | Bytes] = field(default_factory=list)  # What that pickle left out.
    kept: list[int] = field(default_factory=list)  # Offsets of buffers that the worker refers to.
    seconds: float = 0.0
    waiting: list[int] | None = None  # The sizes of its large values, if the batch stayed behind.
