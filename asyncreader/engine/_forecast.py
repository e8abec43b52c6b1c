"""What recent samples say about the next: their shapes, their size and their cost."""

from __future__ import annotations

from ._messages import Shapes, Transformed, bytes_of

GROUP_ROWS = 128
_CHUNK_SECONDS = 0.07  # A message costs the parent about half a millisecond, with cold caches.
_SHARED_CHUNK_SECONDS = 0.015  # Another reader's request may have to wait this long.
_CHUNK_BYTES = 64 << 20
_SETTLE_CHUNKS = 4
_MOST_KINDS = 256


class Forecast:
    def __init__(self) -> None:
        self.sample_bytes = 0
        self._sample_seconds: float | None = None
        self._shapes: dict[str, Shapes] = {}
        self._doubt = 0

    def chunk_rows(self, crowded: bool) -> int:
        if self._sample_seconds is None:
            return 1
        seconds = _SHARED_CHUNK_SECONDS if crowded else _CHUNK_SECONDS
        rows = min(seconds / self._sample_seconds, _CHUNK_BYTES / (self.sample_bytes + 1))
        return max(1, min(GROUP_ROWS, int(rows)))

    def shapes(self, kind: str) -> Shapes | None:
        """None while they are unknown, or vary."""
        return None if self._doubt else self._shapes.get(kind)

    def learn(self, kind: str, result: Transformed) -> None:
        if not result.shapes:
            return
        seconds = max(1e-6, result.seconds / sum(type(one) is dict for one in result.outcomes))
        self._sample_seconds = 0.7 * (self._sample_seconds or seconds) + 0.3 * seconds
        latest = result.shapes[-1]
        varies = len(result.shapes) > 1 or self._shapes.get(kind, latest) != latest
        self._doubt = _SETTLE_CHUNKS if varies else max(0, self._doubt - 1)
        if len(self._shapes) > _MOST_KINDS:
            self._shapes.clear()
        self._shapes[kind] = latest
        self.sample_bytes = max(int(self.sample_bytes * 0.98), *map(bytes_of, result.shapes))
