"""How long callers wait who name no time-out, as those who cancel show it."""

from __future__ import annotations

import math
from collections import deque

_KEPT, _LEAST_GONE = 15, 3
_MARGIN = 1.25
_LEAST_MEMORY_SECONDS = 1.0


class Patience:
    def __init__(self) -> None:
        self._waits = deque[float](maxlen=_KEPT)  # Infinite for one who outlasted all those.
        self._usual = self._longest = math.inf
        self._forgotten_at = -math.inf

    def usual(self, now: float) -> float:
        """Infinite, unless a good share of the callers have lately given up."""
        return self._usual if now < self._forgotten_at else math.inf

    def is_beyond_usual(self, seconds: float) -> bool:
        return seconds > _MARGIN * self._usual

    def is_beyond_all(self, seconds: float) -> bool:
        """Such a caller is content to wait."""
        return seconds > _MARGIN * self._longest

    def gave_up(self, after: float, now: float) -> None:
        if now >= self._forgotten_at:
            self._waits.clear()
        self._note(after)
        self._forgotten_at = now + max(_LEAST_MEMORY_SECONDS, 2 * self._longest)

    def was_answered(self, after: float) -> None:
        if self.is_beyond_all(after):
            self._note(math.inf)

    def _note(self, wait: float) -> None:
        self._waits.append(wait)
        waits = sorted(self._waits)
        gone = [each for each in waits if each < math.inf]
        self._usual = waits[len(waits) // 3] if len(gone) >= _LEAST_GONE else math.inf
        self._longest = gone[-1] if gone else math.inf
