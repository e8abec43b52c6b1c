"""Shuffle a stream, or mix several."""

from __future__ import annotations

import bisect
import itertools
import math
import numbers
from collections.abc import Generator, Iterable, Iterator
from typing import Any, Literal

from .._context import Context, Sample
from .._errors import ConfigError, ReaderError
from .._values import owned_record
from ._passes import Composite, Ended, Input, Member, Pulls

_ENDINGS = ("continue", "stop", "restart")


def _draws(*key: int | str) -> Iterator[float]:
    """Uniform numbers in [0, 1), drawn many at a time because one alone costs a microsecond."""
    rng = Context(*key).rng
    while True:
        yield from rng.random(256).tolist()


class ShuffleBuffer(Composite):
    """Shuffles a stream by holding `size` records and giving out a random one at a time.

    `source` is a sequence, an iterable or an async iterable of records, finite or endless. Each
    record comes out once, at most `size - 1` places early, so the buffer should span the runs of
    similar records in the source. It holds them whole, bytes included. For a sequence,
    `Reader(shuffle=True)` is better: it shuffles fully and holds nothing.

    The order follows from `seed`, the reader's seed and the epoch, and the last two are passed on
    to a source that has `at_epoch`. If the source raises, the records in the buffer come out
    first. Iterating directly, with `for` or `async for`, gives epoch 0.
    """

    def __init__(self, source: Any, size: int, *, seed: int = 0) -> None:
        if not isinstance(size, numbers.Integral) or size < 1:
            raise ConfigError(f"A shuffle buffer's size must be 1 or more records: {size!r}")
        self._source: Member = Member(source)
        super().__init__([self._source])
        self._size: int = size
        self._seed: int = seed

    def _prepare(self, epoch: int, seed: int) -> tuple[Pulls, list[Input]]:
        source = Input(self._source, epoch, seed)
        draws = _draws("buffer", self._depth, self._seed, seed, epoch)
        return self._shuffle(source, draws), [source]

    def _shuffle(self, source: Input, draws: Iterator[float]) -> Pulls:
        held: list[Sample] = []
        end = None
        while True:
            while end is None and len(held) < self._size:
                try:
                    held.append(owned_record((yield source)))  # The source may fill it again.
                except Exception as error:
                    end = error
            if not held:
                break
            chosen = int(next(draws) * len(held))
            held[chosen], held[-1] = held[-1], held[chosen]
            yield held.pop()
        if end is not None and not isinstance(end, Ended):
            raise end


class Mixture(Composite):
    """Takes each record from one of `sources`, chosen at random in proportion to `weights`.

    The sources are sequences, iterables and async iterables, in any combination. Only the chosen
    one is pulled, so the order never depends on timing, and a slow source holds up the rest. A
    source of weight 0 is left out. `on_end` says what happens when the chosen source has ended:

    - "continue": the others go on, and the pass ends with the last. Every record comes out once,
      so the weights hold only until the first source ends.
    - "stop": the pass ends. The weights hold throughout, and the rest of the others is not read.
    - "restart": it starts again, and the pass never ends. A source that is empty, or that can be
      read only once (a generator), is then an error.

    Each source keeps its order, except that `shuffle=True` reads sequences in a new random order
    each time through. The choices follow from `seed`, the reader's seed and the epoch, and the
    last two are passed on to sources that have `at_epoch` (with a new seed at each restart).
    Iterating directly, with `for` or `async for`, gives epoch 0.
    """

    def __init__(
        self,
        sources: Iterable[Any],
        weights: Iterable[float],
        *,
        seed: int = 0,
        on_end: Literal["continue", "stop", "restart"] = "continue",
        shuffle: bool = False,
    ) -> None:
        self._sources = [Member(source) for source in sources]
        super().__init__(self._sources)
        self._weights = list(weights)
        if len(self._sources) != len(self._weights):
            raise ConfigError(
                f"A mixture needs a weight for each source, and has {len(self._weights)} "
                f"for {len(self._sources)}."
            )
        valid = all(isinstance(w, numbers.Real) and 0 <= float(w) < math.inf for w in self._weights)
        if not (valid and any(self._weights)):
            raise ConfigError(
                f"A mixture's weights must be finite, not negative and not all 0: {self._weights}"
            )
        if on_end not in _ENDINGS:
            raise ConfigError(f"on_end must be one of {_ENDINGS}, not {on_end!r}.")
        self._seed: int = seed
        self._on_end = on_end
        self._shuffle = shuffle

    def _prepare(self, epoch: int, seed: int) -> tuple[Pulls, list[Input]]:
        inputs = {}
        for number, source in enumerate(self._sources):
            if self._weights[number]:
                key = ("mixed", self._seed, number) if self._shuffle else None
                inputs[number] = Input(source, epoch, seed, key)
        draws = _draws("mixture", self._depth, self._seed, seed, epoch)
        return self._mix(inputs, draws), list(inputs.values())

    def _mix(self, inputs: dict[int, Input], draws: Iterator[float]) -> Pulls:
        live = list(inputs)
        while live:
            bounds = list(itertools.accumulate(float(self._weights[number]) for number in live))
            try:
                while True:
                    number = live[bisect.bisect(bounds, next(draws) * bounds[-1], hi=len(live) - 1)]
                    yield (yield from self._pull(number, inputs[number], draws))
            except Ended:
                if self._on_end == "stop":
                    return
                live.remove(number)

    def _pull(
        self, number: int, source: Input, draws: Iterator[float]
    ) -> Generator[Input, Sample, Sample]:
        while True:
            try:
                return (yield source)
            except Ended:
                if self._on_end != "restart":
                    raise
            if not source.pulled:
                raise ReaderError(f"Source {number} of the mixture is empty, and cannot restart.")
            source.restart(int(next(draws) * 2**31))
