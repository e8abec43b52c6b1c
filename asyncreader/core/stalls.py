"""Measures how long work has been stuck, without blaming it for the watcher's own absence."""

from __future__ import annotations

LOOK_SECONDS = 0.05
"""How often a watcher looks."""

WARN_SECONDS = 20.0
_IMPORT_SECONDS = 120.0


class Stall:
    """A watcher that is late was suspended, or kept from the GIL, and so may the work have been.

    Such a gap counts for almost nothing: only enough that a real hang still ends.
    """

    def __init__(self, now: float) -> None:
        self.age = 0.0  # Since it was made.
        self._looked_at = now
        self._begin(self)

    def _begin(self, progress: object) -> None:
        self._progress = progress
        self.seconds = 0.0  # Since the progress last changed.
        self._warned_at = self._excused_until = 0.0
        self._was_importing = False

    def look(self, progress: object, now: float) -> None:
        gap, self._looked_at = now - self._looked_at, now
        counted = gap if gap < 3 * LOOK_SECONDS else LOOK_SECONDS / 5
        self.age += counted
        if progress == self._progress:
            self.seconds += counted
        else:
            self._begin(progress)

    def is_overdue(self, timeout: float) -> bool:
        return self.seconds > max(timeout, self._excused_until)

    def excuse(self, timeout: float, *, importing: bool) -> bool:
        """Whether overdue work may go on. Either way, it is not overdue again for a while.

        A first call often imports what it needs, which is no fault of the sample. An import that
        was seen last time may have ended just now, so the sample then has its time anew.
        """
        is_excused = self.seconds < _IMPORT_SECONDS if importing else self._was_importing
        self._was_importing, self._excused_until = importing, self.seconds + timeout + 0.5
        return is_excused

    def deserves_warning(self) -> bool:
        """True after 20 s, and each time that the wait has tripled."""
        if self.seconds < max(WARN_SECONDS, 3 * self._warned_at):
            return False
        self._warned_at = self.seconds
        return True
