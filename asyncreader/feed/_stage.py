"""What the engine needs of a device stage."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..data.context import Context, Mix, Sample, Transform
from ..memory import Lease

_Fields: TypeAlias = dict[str, Any]


_Pack: TypeAlias = Callable[[Sample, memoryview, int], int]
"""Puts a sample's image in that memory, at that offset of the arena, if it fits. Gives its size."""


class NotTaken(Exception):
    """The device cannot take these rows of a batch or, in a worker, this sample."""

    def __init__(self, rows: Sequence[int] = ()) -> None:
        super().__init__(rows)
        self.rows = rows


class Packing(NamedTuple):
    """What else the workers do for a device that decodes."""

    before_cache: Sequence[Transform]
    fallback: Sequence[Transform]
    """In place of the transforms, for what is `NotTaken`."""
    pack: _Pack
    field: str
    """The one that `pack` moves."""


class DeviceStage(Protocol):
    """Takes over the end of the work. The attributes are what it leaves to the workers."""

    transforms: Sequence[Transform]
    collate: Callable[[list[Sample]], Mapping[str, Any]] | None
    mix: Sequence[Mix]
    packing: Packing | None

    async def deliver(
        self, fields: _Fields, valid: NDArray[np.bool_], ctx: Context, leases: Sequence[Lease]
    ) -> _Fields:
        """Called on the engine's loop, for several batches at once.

        `ctx` is the mix's, and `leases` are all the memory that the batch's rows hold.
        """

    def close(self) -> None:
        """Called on a thread, before the arena closes."""


def mix_valid_rows(
    fields: _Fields, valid: Sequence[bool] | NDArray[np.bool_], mix: Callable[[_Fields], _Fields]
) -> _Fields:
    """Padding is never a partner. It needs every field that mixing gives, so it repeats a row."""
    real = np.flatnonzero(valid)
    if not 0 < len(real) < len(valid):
        return mix(fields)
    mixed = mix(_select(fields, real, len(valid)))
    return _select(mixed, np.maximum(np.cumsum(valid) - 1, 0), len(real))


def _select(fields: _Fields, rows: Any, count: int) -> _Fields:
    def select(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.shape[:1] == (count,):
            return value[rows]
        if isinstance(value, list) and len(value) == count:
            return [value[row] for row in rows]
        return value

    return {name: select(value) for name, value in fields.items()}
