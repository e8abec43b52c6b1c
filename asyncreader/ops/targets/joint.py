"""Image operators whose moves a sample's boxes, masks and points follow."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...base.errors import ConfigError, SampleError
from ...data.context import Context, Sample, Transform
from ..base import arguments as check
from ..base.builtin import BuiltIn, ImageOperator, Stationary, size_of
from ..base.compose import OneOf, moves_pixels, unwrapped
from ..base.left_behind import refusal
from ..base.operator import is_deterministic, uses_globals
from ..image.decode import Decode
from ..image.fused import Fused, runs_of, stock
from ..image.geometry import Pad, Padded, RandomFlip
from ..image.geometry_run import moves_of
from ..image.placement import Placement
from .detection import RandomRotate90
from .targets import Fields, JointTargets

_UNMOVING = (Stationary, Decode)


class Joint(BuiltIn):
    """Runs `operators` on the image, and moves the named fields with its pixels.

    `boxes` are (n, 4) of left, top, right and bottom. They are clipped, and one with a side below
    `min_size` pixels or less than `min_visible` of its area left is dropped, with its row of each
    `per_box` field. `masks` names one field or several, each a map of the whole image or a mask for
    each box. A map that may be padded needs `mask_fill`, since any value could be a class. `points`
    are (n, 2) or (boxes, n, 2), and gain a third column that is 0 once they are out of view. In a
    mirrored image, the `pairs` among them change places. The field "original" maps back.
    """

    deterministic = True

    def __init__(
        self,
        operators: Sequence[Transform],
        *,
        boxes: str | None = "boxes",
        masks: str | Sequence[str] | None = ("mask", "masks"),
        points: str | None = None,
        pairs: Sequence[Sequence[int]] | None = None,
        per_box: str | Sequence[str] | None = ("labels",),
        min_size: float = 1,
        min_visible: float = 0,
        mask_fill: float | None = None,
    ) -> None:
        if not check.is_series(operators):
            raise check.refuse("operators", "a list of image operators", operators)
        for argument, name in (("boxes", boxes), ("points", points)):
            if name is not None and not isinstance(name, str):
                raise check.refuse(argument, "a field's name, or None", name)
        self._fields = Fields(
            boxes,
            _names("masks", masks),
            points,
            _pairs(pairs),
            _names("per_box", per_box),
            check.number("min_size", min_size, 0),
            check.number("min_visible", min_visible, 0, 1),
            None if mask_fill is None else check.number("mask_fill", mask_fill),
        )
        named = ["image", "original", *filter(None, (boxes, points)), *self._fields.masks]
        if len(set(named)) < len(named):
            raise ConfigError(f"Joint's image and targets need a field each, not {named}.")
        if points is not None and pairs is None and any(map(_mirrors, unwrapped(operators))):
            raise ConfigError(
                "A flip turns a left hand into a right hand. Give Joint the points that then "
                "change places, as in pairs=[(1, 2), (3, 4)], or pairs=() if there are none."
            )
        self._set_operators(operators)

    def _set_operators(self, operators: Sequence[Transform]) -> None:
        self.operators = tuple(operators)
        self.deterministic = all(map(is_deterministic, operators))
        self.uses_globals = any(map(uses_globals, operators))
        self._steps = _steps(operators)
        self._moves = moves_pixels(operators)
        self._pads = any(isinstance(op, Pad | Padded) for op in unwrapped(operators))

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        ctx._targets = targets = JointTargets(self._fields, sample)
        try:
            for step in self._steps:
                sample = step(sample, ctx)
        finally:
            ctx._targets = None
        if targets.placement is None:
            if len(shape := np.shape(sample.get("image", ()))) not in (2, 3):
                raise SampleError(f'{self!r} needs an "image". Put ops.Decode() first.')
            targets.follow(Placement.whole(size_of(shape)))
        if self._moves and (left := targets.left_behind()):
            raise SampleError(
                f"{self!r} moves the pixels, but was not told of {left[0]!r}. Give boxes=, masks= "
                "or points= the name of a field of the sample itself, or drop or rename it."
            )
        targets.finish(self._pads)
        return sample


def _names(argument: str, value: Any) -> tuple[str, ...]:
    names = () if value is None else tuple(value) if check.is_series(value) else (value,)
    if not all(isinstance(name, str) for name in names):
        raise check.refuse(argument, "a field's name, several, or None", value)
    return names


def _pairs(value: Any) -> tuple[tuple[int, int], ...]:
    if value is None:
        return ()
    if not check.is_series(value) or not all(map(check.is_series, value)):
        raise check.refuse("pairs", "a list of pairs of the points' numbers", value)
    pairs = tuple(check.pair("pairs", pair, 0) for pair in value)
    if len({number for pair in pairs for number in pair}) < 2 * len(pairs):
        raise check.refuse("pairs", "pairs that name each point once", value)
    return pairs


def _mirrors(op: object) -> bool:
    return isinstance(op, RandomFlip) and op.p > 0 and op.direction != "both"


def _steps(operators: Sequence[Any]) -> list[Any]:
    """Even a lone crop is fused, since it is a run's draw that tells the targets."""
    steps: list[Any] = []
    for run in runs_of(operators):
        if type(choice := run[0]) is OneOf:
            steps.append(OneOf([_steps([op])[0] for op in choice.operators], p=choice.p))
            continue
        for op in run:
            if not (stock(op, (*_UNMOVING, RandomRotate90)) or (stock(op) and moves_of(op))):
                raise ConfigError(
                    f"Joint cannot tell where {op!r} moves the pixels. It takes the built-in "
                    "crops, resizes, pads, flips, turns and colour operators, and a OneOf of them. "
                    "Put a function that only changes colour before or after the Joint."
                )
        steps.append(Fused(run) if len(run) > 1 or moves_of(run[0]) else run[0])
    return steps


def check_joints(transforms: Sequence[Transform], targets: Sequence[str] = ()) -> None:
    """No built-in operator may move the pixels outside a Joint, if the chain has one.

    Nor if the source's records are known to have the fields `targets`.
    """
    outer = list(unwrapped(transforms))
    has_joint = any(isinstance(op, Joint) for op in outer)
    for op in outer:
        if stock(op) and op._moves and has_joint:
            raise ConfigError(
                f"{op!r} moves the pixels outside a Joint, so the targets would be left "
                "behind. Put it inside, or leave it out."
            )
        if stock(op) and op._moves and targets:
            raise ConfigError(refusal(op, list(targets)))
        if not stock(op, (ImageOperator, Decode)):
            targets = ()  # It may have dropped them.


def widen_joints(transforms: Sequence[Transform]) -> list[Transform]:
    """Each Joint takes in its neighbours that move nothing, so that they fuse with its own."""
    widened: list[Any] = []
    rest = list(transforms)
    while rest:
        op = rest.pop(0)
        if isinstance(op, Joint) and type(op).__call__ is Joint.__call__:
            before: list[Transform] = []
            after: list[Transform] = []
            while widened and stock(widened[-1], _UNMOVING):
                before.insert(0, widened.pop())
            while rest and stock(rest[0], Stationary):
                after.append(rest.pop(0))
            op = copy.copy(op)
            op._set_operators([*before, *op.operators, *after])
        widened.append(op)
    return widened
