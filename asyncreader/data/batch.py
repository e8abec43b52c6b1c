"""What a reader delivers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..base.errors import SampleError


class Batch(Mapping[str, Any]):
    """A read-only mapping from field names to arrays, or to lists for other objects.

    The arrays stay intact for as long as anything refers to them. `len(batch)` counts fields,
    as for any mapping; `len(batch.indices)` counts rows.
    """

    __slots__ = ("__weakref__", "_fields", "failures", "indices", "rejected", "settings", "valid")

    def __init__(
        self,
        fields: Mapping[str, Any],
        indices: NDArray[np.int64],
        valid: NDArray[np.bool_],
        failures: Sequence[SampleError] = (),
        rejected: Sequence[int] = (),
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self._fields = dict(fields)
        self.indices = indices
        self.valid = valid
        self.failures = list(failures)
        self.rejected = list(rejected)
        self.settings = dict(settings or {})

    def __getitem__(self, field: str) -> Any:
        return self._fields[field]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}: {_summarise(value)}" for name, value in self.items())
        return f"<Batch of {len(self.indices)}: {fields}>"


def _summarise(value: Any) -> str:
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"{value.dtype}{list(value.shape)}"
    return type(value).__name__
