"""What a reader could not deliver."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from typing import overload

from ..base.errors import SampleError

KEPT = 1000


class Failures:
    """The latest 1,000 failed samples, as a sequence of `SampleError`.

    `count` and `rejected` are exact totals over all passes. Steps count once they are delivered.
    """

    def __init__(self) -> None:
        self.count = 0
        self.rejected = 0
        self._latest: deque[SampleError] = deque(maxlen=KEPT)

    def _add(self, errors: Sequence[SampleError], rejected: int) -> None:
        self._latest.extend(errors)
        self.count += len(errors)
        self.rejected += rejected

    def __len__(self) -> int:
        return len(self._latest)

    def __iter__(self) -> Iterator[SampleError]:
        return iter(list(self._latest))

    @overload
    def __getitem__(self, place: int) -> SampleError: ...
    @overload
    def __getitem__(self, place: slice) -> list[SampleError]: ...
    def __getitem__(self, place: int | slice) -> SampleError | list[SampleError]:
        return list(self._latest)[place]

    def __repr__(self) -> str:
        return f"<Failures: {self.count} failed, {self.rejected} rejected>"
