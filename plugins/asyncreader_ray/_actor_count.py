"""Decides how long an actor may wait for a place in the cluster."""

from __future__ import annotations


class ActorCount:
    """How many actors of one open pool run. All must start; after that, one at work is enough."""

    def __init__(self, size: int, patience_seconds: float) -> None:
        self._size, self._patience_seconds = size, patience_seconds
        self._working = 0
        self._was_complete = False
        self._last_loss = 0.0

    def joined(self) -> None:
        self._working += 1
        self._was_complete |= self._working == self._size

    def left(self, now: float) -> None:
        self._working -= 1
        self._last_loss = now

    def reason_to_give_up(self, waiting_since: float, now: float) -> str | None:
        if self._was_complete:
            waiting_since = now if self._working else self._last_loss
        if now - waiting_since < self._patience_seconds:
            return None
        return (
            f"got no place in the Ray cluster within {self._patience_seconds:g} s (start_timeout), "
            f"with {self._working} of {self._size} actors running. Compare workers and "
            "actor_options with ray.available_resources()"
        )
