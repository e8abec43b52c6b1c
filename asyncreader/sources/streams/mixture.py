"""Mixes several streams."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable
from typing import Any, Literal

from ...base.errors import ConfigError
from .iteration import CompositeStream
from .member_of import member_of
from .members import MixtureMember

_ENDINGS = ("continue", "stop", "restart")


class Mixture(CompositeStream):
    """Takes each record from one of `sources`, chosen at random in proportion to `weights`.

    The sources are sequences, iterables and async iterables, in any combination. The order never
    depends on timing, so a slow source holds up the rest. A source of weight 0 is left out.
    `on_end` says what happens when the chosen source has ended:

    - "continue": the others go on, and the pass ends with the last. Every record comes out once,
      so the weights hold only until the first source ends.
    - "stop": the pass ends. The weights hold throughout, and the rest of the others is not read.
    - "restart": it starts again, and the pass never ends. A source that is empty, or that can be
      read only once (a generator), is then an error.

    Each source keeps its order, except that `shuffle=True` reads sequences in a new random order
    each time through. The choices follow from `seed`, the reader's seed and the round. The weights
    may change at a resume. Iterating directly, with `for` or `async for`, gives round 0.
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
        members = [
            member_of(source, ("mixed", seed, number) if shuffle else None)
            for number, source in enumerate(sources)
        ]
        if len(members) != len(weights := list(weights)):
            raise ConfigError(
                f"A mixture needs a weight for each source, and has {len(weights)} "
                f"for {len(members)}."
            )
        valid = all(isinstance(w, numbers.Real) and 0 <= float(w) < math.inf for w in weights)
        if not (valid and any(weights)):
            raise ConfigError(
                f"A mixture's weights must be finite, not negative and not all 0: {weights}"
            )
        if on_end not in _ENDINGS:
            raise ConfigError(f"on_end must be one of {_ENDINGS}, not {on_end!r}.")
        self._member = MixtureMember(
            sources=members,
            weights=list(map(float, weights)),
            seed=seed,
            on_end=on_end,
            shuffle=bool(shuffle),
        )
