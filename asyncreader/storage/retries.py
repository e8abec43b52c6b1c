"""Whether a failed request is made again, and after how long."""

from __future__ import annotations

import random
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from ..base.errors import SampleError
from .failures import RequestFailed

Retry: TypeAlias = Callable[[Callable[[], Awaitable[Any]]], Awaitable[Any]]
"""Makes a request until it succeeds, or raises `SampleError`."""

_PATIENCE_SECONDS = 120.0
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 10.0
_LONGEST_RETRY_AFTER_SECONDS = 600.0
# A server that has never answered is more likely a slip in the address than an outage.
_RETRIES_UNTIL_KNOWN = 4
_JITTER = random.SystemRandom()  # The global generator is the user's.


class Retries:
    """The failures of one read since it last made progress. `limit` is `Storage.retries`."""

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self.reset()

    def reset(self) -> None:
        self._count = 0
        self._since = 0.0

    def pause_after(self, failure: RequestFailed, now: float, *, known: bool) -> float:
        """The seconds to wait, or a `SampleError`. `known`: the server has answered before."""
        if not self._count:
            self._since = now
        reason = failure.reason
        if failure.transient and failure.retry_after > _LONGEST_RETRY_AFTER_SECONDS:
            reason += f", and the server asks for a wait of {failure.retry_after:,.0f} s"
        elif failure.transient and not self._spent(now, known or failure.connected):
            pause = min(_FIRST_PAUSE_SECONDS * 2.0 ** min(self._count, 20), _LONGEST_PAUSE_SECONDS)
            self._count += 1
            return failure.retry_after + pause * _JITTER.uniform(0.5, 1)
        attempts = f" ({self._count + 1} attempts)" if self._count else ""
        raise SampleError(f"cannot be read: {reason}{attempts}", stage="read")

    def _spent(self, now: float, exists: bool) -> bool:
        if self._limit is not None:
            return self._count >= self._limit
        if not exists and self._count >= _RETRIES_UNTIL_KNOWN:
            return True
        return now - self._since >= _PATIENCE_SECONDS
