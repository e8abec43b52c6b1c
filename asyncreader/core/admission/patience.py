"""How long callers wait who name no time-out, as those who cancel show it."""

from __future__ import annotations

import math
from collections import deque

_KEPT, _LEAST_GONE = 32, 3
_USUAL_SHARE = 0.6  # Of the callers, who wait at least the usual time.
_MARGIN = 1.25
_LEAST_MEMORY_SECONDS = 1.0


class Patience:
    def __init__(self) -> None:
        self._waits = deque[tuple[float, bool]](maxlen=_KEPT)  # With whether it was answered.
        self._usual = self._shortest = self._longest = math.inf
        self._forgotten_at = -math.inf

    def usual(self, now: float) -> float:
        """Infinite, unless a good share of the callers have lately given up."""
        return self._usual if now < self._forgotten_at else math.inf

    def is_beyond_all(self, seconds: float) -> bool:
        """Such a caller is content to wait."""
        return seconds > _MARGIN * self._longest

    def gave_up(self, after: float, now: float) -> None:
        if now >= self._forgotten_at:
            self._waits.clear()
        self._note(after, was_answered=False)
        self._forgotten_at = now + max(_LEAST_MEMORY_SECONDS, 2 * self._longest)

    def was_answered(self, after: float) -> None:
        if after > self._shortest:  # A quicker answer says nothing of its caller.
            self._note(after, was_answered=True)

    def _note(self, wait: float, *, was_answered: bool) -> None:
        """Kaplan and Meier's estimate: one who was answered would have waited at least so long."""
        self._waits.append((wait, was_answered))
        waits, share, usual, gone = sorted(self._waits), 1.0, math.inf, []
        for place, (seconds, is_answered) in enumerate(waits):
            if not is_answered:
                gone.append(seconds)
                share *= 1 - 1 / (len(waits) - place)
                usual = min(usual, seconds) if share < _USUAL_SHARE else usual
        self._usual = usual if len(gone) >= _LEAST_GONE else math.inf
        self._shortest, self._longest = (gone[0], gone[-1]) if gone else (math.inf, math.inf)
