"""Operators that run other callables."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image

from ...base.errors import ConfigError, SampleError
from ...data.context import Context, Sample
from . import arguments as check
from .builtin import BuiltIn, ImageOperator, size_of
from .left_behind import targets_in
from .operator import uses_globals


class Apply(BuiltIn):
    """Replaces a field with `fn(field)`. With `pil=True`, `fn` is given a PIL image.

    A tensor or PIL image that `fn` returns becomes an array.
    """

    uses_globals = True

    def __init__(
        self, fn: Callable[[Any], Any], field: str = "image", *, pil: bool = False
    ) -> None:
        if not callable(fn):
            raise check.refuse("fn", "a function", fn)
        if not isinstance(field, str):
            raise check.refuse("field", "a field's name", field)
        self.fn = fn
        self.field = field
        self.pil = pil

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        if self.field not in sample:
            raise SampleError(f'{self!r} needs "{self.field}", but the sample has {list(sample)}.')
        value = sample[self.field]
        if isinstance(value, np.ndarray):
            # `fn` may work in place, and the array may be the source's or the cache's own.
            value = Image.fromarray(value) if self.pil else value.copy()
        result = self.fn(value)
        if result is None:
            raise SampleError(f"The function of {self!r} returned None, not the new value.")
        if isinstance(result, Image.Image):
            result = np.array(result)
        elif hasattr(result, "__dlpack__"):
            result = np.asarray(result)
        if self.field == "image":
            self._refuse_targets(sample, getattr(result, "shape", ()))
        sample[self.field] = result
        return sample

    def _refuse_targets(self, sample: Sample, shape: tuple[int, ...]) -> None:
        """A new size is the only sign that `fn` has moved the pixels."""
        given = getattr(sample["image"], "shape", ())
        if len(given) not in (2, 3) or len(shape) not in (2, 3):
            return
        size = size_of(given)
        if size not in (shape[:2], shape[-2:]) and (left := targets_in(sample, lambda: size)):
            raise SampleError(
                f"{self!r} moves the pixels, but not {left[0]!r}. Crop and resize in an "
                "ops.Joint, or drop or rename a field that need not follow."
            )


class OneOf(BuiltIn):
    """Runs one of several transforms, or of several mix operators.

    `p` holds their probabilities, equal by default. With what is left of 1, none runs.
    """

    def __init__(
        self,
        operators: Sequence[Callable[[Any, Context], Any]],
        *,
        p: Sequence[float] | None = None,
    ) -> None:
        if not check.is_series(operators) or not operators or not all(map(callable, operators)):
            raise check.refuse("operators", "a list of one or more operators", operators)
        self.operators = tuple(operators)
        count = len(operators)
        if p is not None and (not check.is_series(p) or len(p) != count):
            raise check.refuse("p", f"{count} probabilities, one for each operator", p)
        self.p = (1 / count,) * count if p is None else tuple(check.number("p", x, 0, 1) for x in p)
        self._edges = [round(edge, 9) for edge in itertools.accumulate(self.p)]
        if self._edges[-1] > 1:
            raise ConfigError(f"The probabilities {self.p} add up to more than 1.")
        self.uses_globals = any(map(uses_globals, operators))

    def pick(self, ctx: Context) -> Callable[[Any, Context], Any] | None:
        """Draws the operator to run."""
        index = bisect.bisect_right(self._edges, ctx.rng.random())
        return self.operators[index] if index < len(self.operators) else None

    def __call__(self, value: Any, ctx: Context) -> Any:
        operator = self.pick(ctx)
        return value if operator is None else operator(value, ctx)


def unwrapped(operators: Sequence[Any], *also: type[Any]) -> Iterator[Any]:
    """With the operators inside each `OneOf`, and inside those other kinds, in its place."""
    for op in operators:
        wraps = isinstance(op, (OneOf, *also))
        yield from unwrapped(op.operators, *also) if wraps else [op]


def moves_pixels(operators: Sequence[Any], *also: type[Any]) -> bool:
    """Whether a built-in operator among them does."""
    return any(isinstance(op, ImageOperator) and op._moves for op in unwrapped(operators, *also))
