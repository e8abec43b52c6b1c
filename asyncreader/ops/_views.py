"""Several independently drawn views of one decoded image."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..base.arrays import Array
from ..base.errors import SampleError
from ..data.context import Context, Sample, Transform
from ..data.values import as_array
from ._plan import fuse
from .base import arguments as check
from .base.builtin import BuiltIn, size_of
from .base.compose import moves_pixels
from .base.left_behind import targets_in
from .base.operator import may_keep, uses_globals
from .targets.joint import Joint


class Views(BuiltIn):
    """Replaces "image" with a field for each name in `{name: (count, operators)}`.

    The operators run `count` times on the image, with new draws each time, and the results are
    stacked: (count, ...) in the sample, and so (batch, count, ...) in the batch.
    """

    deterministic = False  # It is never cached: the one image is smaller than its views.

    def __init__(self, views: Mapping[str, tuple[int, Sequence[Transform]]]) -> None:
        if not isinstance(views, Mapping) or not views:
            raise check.refuse("views", "a dict of {name: (count, operators)}", views)
        self._kinds: list[tuple[str, int, list[Transform]]] = []
        for name, view in views.items():
            if not (isinstance(name, str) and check.is_series(view) and len(view) == 2):
                raise check.refuse(f"The view {name!r}", "a name with (count, operators)", view)
            count, operators = view
            if not check.is_series(operators) or not all(map(callable, operators)):
                raise check.refuse(f"The operators of {name!r}", "a list of them", operators)
            self._kinds.append(
                (name, check.whole(f"The count of {name!r}", count), fuse(operators))
            )
        self.operators = tuple(op for _, operators in views.values() for op in operators)
        self._moves = moves_pixels(self.operators, Joint)
        self.uses_globals = any(map(uses_globals, self.operators))

    def __call__(self, sample: Sample, ctx: Context) -> Sample | None:
        if sample.get("image") is None:
            raise SampleError(
                f'Views needs an "image", but the sample has {list(sample)}. '
                "Put ops.Decode() first."
            )
        image = np.asarray(sample.pop("image"))
        if self._moves and (left := targets_in(sample, lambda: size_of(image.shape))):
            raise SampleError(
                f"Views moves the pixels, and {left[0]!r} cannot follow into several views. "
                "Drop or rename the field before it."
            )
        stacks = {}
        for name, count, chain in self._kinds:
            stack = _Stack(name, count, ctx)
            foreign = any(map(may_keep, chain))  # It may write to its input, or keep it.
            for number in range(count):
                view: Any = {**sample, "image": image.copy() if foreign else image}
                within = _ViewContext(ctx, stack, number, lends=not foreign)
                for op in chain:
                    if (view := op(dict(view), within)) is None:
                        return None
                    if not isinstance(view, Mapping) or "image" not in view:
                        raise SampleError(f'{op!r} must return a dict with the view\'s "image".')
                stack.put(number, np.asarray(as_array(view["image"])), within.handed)
            stacks[name] = stack.result
        return sample | stacks


class _Stack:
    """One name's views. Where it can, the last operator writes each straight into the batch."""

    result: Array | None = None

    def __init__(self, name: str, count: int, ctx: Context) -> None:
        self._name, self._count, self._ctx = name, count, ctx
        # Which of a chain's operators is the last to ask for memory shows only when it has run.
        self._arrays: dict[tuple[tuple[int, ...], np.dtype[Any]], Array] = {}

    def array_for(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        form = tuple(shape), np.dtype(dtype)
        if form not in self._arrays:
            self._arrays[form] = self._ctx.empty(self._name, (self._count, *shape), dtype)
        return self._arrays[form]

    def put(self, number: int, view: Array, handed: Mapping[int, Array]) -> None:
        array = self.array_for(view.shape, view.dtype)
        if self.result is not None and array is not self.result:
            raise SampleError(
                f"The views of {self._name!r} cannot be stacked: one is {view.dtype} {view.shape}, "
                f"and another {self.result.dtype} {self.result.shape[1:]}. End them in one size."
            )
        self.result = array
        if view is not handed.get(id(array)):
            array[number] = view


class _ViewContext(Context):
    """The sample's context, with "image" standing for one view."""

    def __init__(self, outer: Context, stack: _Stack, number: int, lends: bool) -> None:
        self.epoch, self.index = outer.epoch, outer.index
        self.settings, self.source_size = outer.settings, outer.source_size
        self._rng, self._outer, self._stack, self._number = outer.rng, outer, stack, number
        self._lends = lends
        self._max_pixels = outer._max_pixels
        self.handed: dict[int, Array] = {}

    def empty(self, field: str, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        if field != "image" or not self._lends:
            return np.empty(shape, dtype)
        # Once only: a second operator would be writing over its own input.
        if id(array := self._stack.array_for(shape, dtype)) in self.handed:
            return np.empty(shape, dtype)
        self.handed[id(array)] = array[self._number]
        return self.handed[id(array)]

    def reject(self, reason: str) -> Any:
        return self._outer.reject(reason)

    def read(self, paths: Sequence[str | os.PathLike[str]]) -> list[bytes]:
        return self._outer.read(paths)

    def fetch(self, indices: Sequence[int]) -> list[Sample | SampleError]:
        return self._outer.fetch(indices)
