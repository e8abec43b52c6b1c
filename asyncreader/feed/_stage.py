"""What the engine needs of a device stage."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .._context import Context, Mix, Sample, Transform


class NotTaken(Exception):
    """The device cannot take these rows. The workers run `fallback` on them, and it is retried."""

    def __init__(self, rows: Sequence[int]) -> None:
        super().__init__(rows)
        self.rows = rows


class DeviceStage(Protocol):
    """Takes over the end of the work. The attributes are what it leaves to the workers."""

    transforms: Sequence[Transform]
    fallback: Sequence[Transform]
    collate: Callable[[list[Sample]], Mapping[str, Any]] | None
    mix: Sequence[Mix]

    async def deliver(
        self, fields: dict[str, Any], valid: NDArray[np.bool_], ctx: Context
    ) -> dict[str, Any]:
        """Called on the engine's loop, for several batches at once. `ctx` is the mix's."""

    def close(self) -> None:
        """Called on a thread, before the arena closes."""
