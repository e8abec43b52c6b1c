"""Replacements that do not go with the rest of their batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..order import spare_among
from .chunk import Chunk
from .columns import values_of
from .failure import Failure

_MISFIT = Failure("it does not go with the other samples of its batch", "batch")


def has_other_size(good: Sequence[Chunk]) -> bool:
    """Whether a replacement is larger, or smaller, than all the samples that a sampler chose.

    A `collate` that pads would accept it, and might make a batch many times the intended size.
    """
    if not any(chunk.attempt and chunk.step.plan.may_be_bucket for chunk in good):
        return False
    chosen: dict[tuple[str, int], list[int]] = {}
    others: dict[tuple[str, int], list[int]] = {}
    for chunk in good:
        sizes = others if chunk.attempt else chosen
        for name, column in (chunk.fields or {}).items():
            for value in () if name == "path" else values_of(column):
                for axis, size in enumerate(_shape(value)):
                    sizes.setdefault((name, axis), []).append(size)
    return any(
        min(others[axis]) < min(chosen[axis]) or max(others[axis]) > max(chosen[axis])
        for axis in chosen.keys() & others.keys()
    )


def _shape(value: Any) -> tuple[int, ...]:
    if type(value) in (list, tuple, str, bytes):
        return (len(value),)
    return shape if isinstance(shape := getattr(value, "shape", None), tuple) else ()


def refuse_misfits(good: Sequence[Chunk], seed: int) -> list[Chunk] | None:
    """For rows that make no batch, or a lopsided one: those rows, with outside replacements failed.

    A sampler may group samples by length without saying so. So from now on a step's replacements
    are its own samples. None if there is no such replacement to blame.
    """
    chunks: list[Chunk] = []
    for step in {id(chunk.step): chunk.step for chunk in good}.values():
        own = sorted((chunk for chunk in good if chunk.step is step), key=lambda c: c.start)
        if step.plan.spare is None:
            chunks += own
            continue
        planned = [chunk.indices for chunk in own if chunk.attempt == 0]
        # Sorted, since timing decides how rows are cut into chunks.
        fitting = np.sort(np.concatenate(planned)) if planned else own[0].indices[:1]
        step.plan.spare = spare_among(fitting, seed, step.epoch)
        for chunk in own:
            misfits = np.flatnonzero(~np.isin(chunk.indices, fitting)).tolist()
            chunks += [*chunk.failing(dict.fromkeys(misfits, _MISFIT)), *chunk.without(misfits)]
    return chunks if any(chunk.failures for chunk in chunks) else None
