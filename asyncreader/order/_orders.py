"""From a global sequence or a user's sampler to this rank's steps."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..base.errors import ConfigError
from ..data.values import owned_record
from ._hashing import draw
from ._step import Sampler, Step

_BLOCK_SAMPLES = 4096  # Steps are planned this many samples at a time, off the event loop.
_BLOCK_STEPS = 256

Spare: TypeAlias = Callable[[int, int], int]
"""From a position and an attempt to the index of a replacement."""


class FormingPlace(NamedTuple):
    """Where a rank stands in forming its batches after the steps, beyond its cursor."""

    first_epoch: int  # With `epoch_steps`, later epochs go on in this one's order and draws.
    batches: int = 0  # Delivered since that epoch began.
    position: int = 0  # Of the oldest record that is still held.
    told: int = 0  # The losses before this position have been reported.
    mark: tuple[int, ...] = (0, 0, 0, 0, 0)  # The former's. Samples count from that record's.
    failed: tuple[int, ...] = ()  # Positions. They might work now, so they are not run again.

    def has_told(self, position: int, is_rejection: bool) -> bool:
        """Of a loss on replay. Rejections are not listed, since a filter makes too many."""
        return is_rejection and position < self.told


class Cursor(NamedTuple):
    """How much of an epoch has been delivered. `steps` counts for a custom sampler only."""

    position: int = 0
    steps: int = 0
    stream: Any = None  # What a stream needs to get there.
    forming: FormingPlace | None = None
    stream_ahead: Any = None  # Beyond all that a resume from `forming` will take again.


@dataclass(slots=True)
class Planned:
    """One step of one rank, with a row in each array for each of its samples."""

    indices: NDArray[np.int64]
    positions: NDArray[np.int64]  # In the epoch, over all ranks. Random draws follow from them.
    padding: NDArray[np.bool_]
    capacity: int  # The rows of a full batch.
    after: Cursor | None = None
    spare: Spare | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    may_be_bucket: bool = False  # A sampler chose its samples, and did not name their spares.

    @classmethod
    def of(cls, indices: Sequence[int], capacity: int) -> Planned:
        """Of samples outside any order, each at the position of its index."""
        numbers = np.array(indices, np.int64)
        return cls(numbers, numbers, np.zeros(len(numbers), bool), capacity)


def spare_among(indices: Sequence[int] | NDArray[Any], seed: int, epoch: int) -> Spare:
    def spare(position: int, attempt: int) -> int:
        return int(indices[draw(len(indices), "spare", seed, epoch, position, attempt)])

    return spare


class GlobalSequence(abc.ABC):
    _name: str  # Saved in states.

    def _length(self, size: int) -> int:
        return size

    def _spares(self, size: int) -> int:
        """The positions among which a replacement is drawn."""
        return self._length(size)

    def _any(self, position: int, size: int, epoch: int, seed: int) -> int:
        """A random member, given a random position. In a permutation, that is the position."""
        return position

    @abc.abstractmethod
    def _at(
        self, positions: NDArray[np.int64], size: int, epoch: int, seed: int
    ) -> NDArray[np.int64]: ...


class Order(abc.ABC):
    samples: int
    """In an epoch, over all ranks."""

    @abc.abstractmethod
    def count(self, epoch: int) -> int:
        """This rank's steps."""

    @abc.abstractmethod
    def blocks(self, epoch: int, start: Cursor) -> Iterator[list[Planned]]: ...

    @abc.abstractmethod
    def identity(self) -> dict[str, Any]:
        """What must be the same for a cursor to mean the same."""


def share_of(run: int, rank: int, world_size: int) -> range:
    """A rank's part of a run of samples. All parts are equal; what lies past the run is padding."""
    each = -(-run // world_size)
    return range(rank * each, (rank + 1) * each)


class BuiltInOrder(Order):
    """Each step, over all ranks, consumes the next run of one global sequence."""

    def __init__(
        self,
        sequence: GlobalSequence,
        size: int,
        seed: int,
        rank: int,
        world_size: int,
        batch_size: int,
        drop_last: bool,
    ) -> None:
        self.samples = sequence._length(size)
        self._sequence, self._size, self._seed = sequence, size, seed
        self._rank, self._world_size = rank, world_size
        self._batch_size, self._drop_last = batch_size, drop_last

    def count(self, epoch: int) -> int:
        return len(self._starts(0))

    def identity(self) -> dict[str, Any]:
        return {"size": self._size, "seed": self._seed, "order": self._sequence._name}

    def blocks(self, epoch: int, start: Cursor) -> Iterator[list[Planned]]:
        starts = self._starts(start.position)
        spare = functools.partial(self._spare, epoch)
        per_block = min(_BLOCK_STEPS, -(-4 * _BLOCK_SAMPLES // self._batch_size))
        for first in range(0, len(starts), per_block):
            runs, ends = [], []
            for begin in starts[first : first + per_block]:
                ends.append(min(begin + starts.step, self.samples))
                share = share_of(ends[-1] - begin, self._rank, self._world_size)
                runs.append(np.arange(begin + share.start, begin + share.stop, dtype=np.int64))
            indices = self._at(np.concatenate(runs) % self.samples, epoch)
            size = self._batch_size  # Only an epoch's last step is shorter.
            yield [
                Planned(
                    indices[n * size : (n + 1) * size], run, run >= end, size, Cursor(end), spare
                )
                for n, (run, end) in enumerate(zip(runs, ends, strict=True))
            ]

    def rounds_before(self, position: int) -> int:
        """Whole times through the source, in an epoch that has no end."""
        return position // self._sequence._spares(self._size)

    def _starts(self, position: int) -> range:
        run = self._batch_size * self._world_size
        return range(position, self.samples - (run - 1 if self._drop_last else 0), run)

    def _at(self, positions: NDArray[np.int64], epoch: int) -> NDArray[np.int64]:
        return self._sequence._at(positions, self._size, epoch, self._seed)

    def _spare(self, epoch: int, position: int, attempt: int) -> int:
        drawn = draw(
            self._sequence._spares(self._size), "spare", self._seed, epoch, position, attempt
        )
        return self._sequence._any(drawn, self._size, epoch, self._seed)


class SamplerOrder(Order):
    def __init__(
        self,
        sampler: Sampler,
        size: int,
        seed: int,
        rank: int,
        world_size: int,
        batch_size: int | None,
    ) -> None:
        self.samples = size
        self._sampler, self._seed = sampler, seed
        self._rank, self._world_size, self._batch_size = rank, world_size, batch_size
        self._counted: tuple[int, int] | None = None

    def count(self, epoch: int) -> int:
        if self._counted is None or self._counted[0] != epoch:
            steps = self._steps(epoch)
            self._counted = epoch, len(steps) if isinstance(steps, Sized) else sum(1 for _ in steps)
        return self._counted[1]

    def identity(self) -> dict[str, Any]:
        return {
            "size": self.samples,
            "seed": self._seed,
            "order": "a custom sampler",
            "world_size": self._world_size,
            "batch_size": self._batch_size,
        }

    def blocks(self, epoch: int, start: Cursor) -> Iterator[list[Planned]]:
        block: list[Planned] = []
        # Replacements come from the sampler's own choice, which may be a split of the source.
        chosen: list[int] = []
        cursor = Cursor()
        for given in self._steps(epoch):
            step = _as_step(given)
            where = f"Step {cursor.steps} of {type(self._sampler).__name__}"
            indices, padding, settings = self._check(step, where)
            spare = spare_among(chosen, self._seed, epoch)
            if step.spares is not None:
                spare = functools.partial(self._named_spare, step.spares, where, epoch)
            first = cursor.position * self._world_size + self._rank
            positions = first + self._world_size * np.arange(len(indices), dtype=np.int64)
            cursor = Cursor(cursor.position + len(indices), cursor.steps + 1)
            chosen += indices.tolist()
            if cursor.steps > start.steps:
                plan = Planned(indices, positions, padding, len(indices), cursor, spare, settings)
                plan.may_be_bucket = step.spares is None
                block.append(plan)
            elif cursor.steps == start.steps:
                self._check_resumed(cursor, start)
            if len(chosen) >= _BLOCK_SAMPLES:
                yield block
                block, chosen = [], []
        if cursor.steps < start.steps:
            self._check_resumed(cursor, start)
        yield block

    def _check_resumed(self, reached: Cursor, saved: Cursor) -> None:
        # Ranks may differ in batch size, and it is rank 0's state that a job saves.
        if reached.steps != saved.steps or (self._rank == 0 and reached != saved):
            raise ConfigError(
                f"The state was saved after {saved.position} samples in {saved.steps} steps, but "
                f"this sampler gives {reached.position} in {reached.steps}. A custom sampler "
                "resumes on the same world and batch size only."
            )

    def _steps(self, epoch: int) -> Any:
        return self._sampler.steps(self.samples, epoch, self._seed, self._rank, self._world_size)

    def _named_spare(self, spares: Any, where: str, epoch: int, position: int, attempt: int) -> int:
        """A bucket can be huge, so it is neither copied nor checked for each step."""
        place = draw(max(1, len(spares)), "spare", self._seed, epoch, position, attempt)
        return int(self._indices(spares[place : place + 1], f"{where}, in its spares,")[0])

    def _indices(self, given: Any, where: str) -> NDArray[np.int64]:
        """A copy, since the sampler may fill the same array again."""
        indices = np.asarray(given)
        if indices.ndim != 1 or not indices.size or indices.dtype.kind not in "iu":
            raise ConfigError(f"{where} must be one or more integer indices, not {given!r}.")
        if (outside := indices[(indices < 0) | (indices >= self.samples)]).size:
            raise ConfigError(
                f"{where} has the index {outside[0]}, but the source has {self.samples} samples."
            )
        return indices.astype(np.int64)

    def _check(
        self, step: Step, where: str
    ) -> tuple[NDArray[np.int64], NDArray[np.bool_], Mapping[str, Any]]:
        indices = self._indices(step.indices, where)
        padding = np.asarray(0 if step.padding is None else step.padding)
        if padding.ndim == 0:
            padding = np.arange(len(indices)) >= len(indices) - padding
        if padding.shape != indices.shape:
            raise ConfigError(
                f"{where} has {len(indices)} indices but {len(padding)} padding flags."
            )
        return indices, padding.astype(bool), owned_record(step.settings or {})


def _as_step(step: Any) -> Step:
    if isinstance(step, Step):
        return step
    has_parts = isinstance(step, tuple) and 0 < len(step) <= len(Step._fields) and np.ndim(step[0])
    return Step(*step) if has_parts else Step(step)
