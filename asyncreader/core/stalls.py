"""Measures how long work has been stuck, without blaming it for the watcher's own absence."""

from __future__ import annotations

LOOK_SECONDS = 0.05
"""How often a watcher looks."""

WARN_SECONDS = 20.0


class Stall:
    """A watcher that is late was suspended, or kept from the GIL, and so may the work have been.

    Such a gap counts for almost nothing: only enough that a real hang still ends.
    """

    def __init__(self, now: float) -> None:
        self.age = 0.0  # Since it was made.
        self.seconds = 0.0  # Since the progress last changed.
        self._looked_at = now
        self._progress: object = self
        self._warned_at = 0.0

    def look(self, progress: object, now: float) -> None:
        gap, self._looked_at = now - self._looked_at, now
        counted = gap if gap < 3 * LOOK_SECONDS else LOOK_SECONDS / 5
        self.age += counted
        if progress == self._progress:
            self.seconds += counted
        else:
            self._progress, self.seconds, self._warned_at = progress, 0.0, 0.0

    def deserves_warning(self) -> bool:
        """True after 20 s, and each time that the wait has tripled."""
        if self.seconds < max(WARN_SECONDS, 3 * self._warned_at):
            return False
        self._warned_at = self.seconds
        return True
