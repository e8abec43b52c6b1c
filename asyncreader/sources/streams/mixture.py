"""Mixes several streams."""

from __future__ import annotations

import bisect
import itertools
import math
import numbers
from collections.abc import Generator, Iterable
from typing import Any, Literal

from ...base.errors import ConfigError, ReaderError
from ...data.context import Sample
from .members import member_of
from .passes import Combiner, Composite, Ended, Input, Pulls
from .positions import Reading, draws

_ENDINGS = ("continue", "stop", "restart")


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
        super().__init__(
            [
                member_of(source, ("mixed", seed, number) if shuffle else None)
                for number, source in enumerate(sources)
            ]
        )
        self._weights = list(weights)
        if len(self._members) != len(self._weights):
            raise ConfigError(
                f"A mixture needs a weight for each source, and has {len(self._weights)} "
                f"for {len(self._members)}."
            )
        valid = all(isinstance(w, numbers.Real) and 0 <= float(w) < math.inf for w in self._weights)
        if not (valid and any(self._weights)):
            raise ConfigError(
                f"A mixture's weights must be finite, not negative and not all 0: {self._weights}"
            )
        if on_end not in _ENDINGS:
            raise ConfigError(f"on_end must be one of {_ENDINGS}, not {on_end!r}.")
        # A source of weight 0 takes no part, so it need not be able to resume.
        self._numbers = [number for number, weight in enumerate(self._weights) if weight]
        self._members = [self._members[number] for number in self._numbers]
        self._seed: int = seed
        self._on_end = on_end
        self._shuffle = shuffle

    def _combiner(self, reading: Reading, position: Any) -> Combiner:
        return _Mixing(self, reading, position)

    def _identity(self) -> dict[str, Any]:
        return {
            "kind": "Mixture",
            "weights": [float(weight) for weight in self._weights],
            "seed": str(self._seed),
            "on_end": self._on_end,
            "shuffle": bool(self._shuffle),
        }

    def _cannot_restart(self, number: int) -> str:
        return f"Source {number} of the mixture is empty, and cannot restart."


class _Mixing(Combiner):
    """Its position is the number of draws that it has made, and its inputs' positions."""

    def __init__(self, mixture: Mixture, reading: Reading, position: Any) -> None:
        self._mixture = mixture
        self._drawn, inner = position or self._start()
        self.inputs = [
            Input(member, reading, its) for member, its in zip(mixture._members, inner, strict=True)
        ]
        self._draws = draws(reading.key("mixture", mixture._depth, mixture._seed), self._drawn)

    def position(self) -> Any:
        return [self._drawn, [each.position() for each in self.inputs]]

    def replay_from(self, earlier: Any) -> Any:
        drawn, inner = earlier or self._start()
        return [
            drawn,
            [each.replay_from(its) for each, its in zip(self.inputs, inner, strict=True)],
        ]

    def pulls(self) -> Pulls:
        weights, numbered = (
            self._mixture._weights,
            zip(self._mixture._numbers, self.inputs, strict=True),
        )
        live = [(number, source) for number, source in numbered if not source.ended]
        while live:
            bounds = list(itertools.accumulate(float(weights[number]) for number, _ in live))
            try:
                while True:
                    chosen = bisect.bisect(bounds, self._draw() * bounds[-1], hi=len(live) - 1)
                    yield (yield from self._pull(*live[chosen]))
            except Ended:
                if self._mixture._on_end == "stop":
                    return
                del live[chosen]

    def _start(self) -> list[Any]:
        return [0, [None] * len(self._mixture._members)]

    def _draw(self) -> float:
        self._drawn += 1
        return next(self._draws)

    def _pull(self, number: int, source: Input) -> Generator[Input, Sample, Sample]:
        source.wanted = self.wanted
        while True:
            try:
                return (yield source)
            except Ended:
                if self._mixture._on_end != "restart":
                    raise
            if source.is_empty:
                raise ReaderError(self._mixture._cannot_restart(number))
            source.restart(int(self._draw() * 2**31))
