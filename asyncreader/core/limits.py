"""Counts what a pass loses: when that ends the pass, and what the log says of it."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Sequence

from ..base.errors import NothingLeft, ReaderError, SampleError
from ..base.printing import NAME_LENGTH, one_line
from .failure import Loss

LOGGED_OF_EACH = 5
_MOST_REASONS = 100
# With no read that works, the root is wrong: after this many, or a few that each took long.
_HOPELESS_READS = 1000
_HOPELESS_SLOW_READS, _HOPELESS_SECONDS = 32, 3.0


class FirstReads:
    """Notices that nothing can be read, however many errors the options allow."""

    def __init__(self) -> None:
        self.failed = 0
        self.any_worked = False

    def is_hopeless(self, seconds: float) -> bool:
        enough = _HOPELESS_SLOW_READS if seconds > _HOPELESS_SECONDS else _HOPELESS_READS
        return not self.any_worked and self.failed >= enough


def nothing_read(count: int, example: Exception) -> ReaderError:
    return _caused(
        f"None of the first {count} samples could be read. Is the root right? One was", example
    )


class Losses:
    """`as_error` names a lost sample, and `log` takes a level and a message."""

    def __init__(
        self,
        on_error: str,
        max_errors: float,
        as_error: Callable[[Loss], SampleError],
        log: Callable[[int, str], None],
    ) -> None:
        self._on_error, self._max_errors = on_error, max_errors
        self._as_error, self._log = as_error, log
        self.begin_epoch()

    def begin_epoch(self) -> None:
        self.rows = self.failed = self.rejected = 0
        self.latest: Loss | None = None
        self._reasons: Counter[str] = Counter()
        self._unread = 0
        self._next_total = 100  # An endless stream has no end at which to give a count.

    def add(self, rows: int, losses: Sequence[Loss]) -> Exception | None:
        """Takes a step's planned rows and those it lost. Returns an error if the pass ends here."""
        failed = [loss for loss in losses if not loss.failure.rejected]
        if failed and self._on_error == "raise":
            return self._as_error(failed[0])
        self.rows += rows
        for loss in losses:
            self._count(loss)
        if failed and self.failed > self._max_errors:
            return _caused(
                f"{self.failed} samples have failed in this epoch, more than max_errors="
                f"{self._max_errors:.0f}. The last was",
                self._as_error(failed[-1]),
            )
        if self.failed + self.rejected >= self._next_total:
            self._next_total = 10 * (self.failed + self.rejected)
            self.log_total("So far in this pass")
        return None

    def log_total(self, when: str) -> None:
        if lost := self.failed + self.rejected:
            most = 2 * lost > self.rows
            verdict = " That is most of the data." if most else ""
            self._log(
                logging.ERROR if most else logging.WARNING, f"{when}, {self._total()}{verdict}"
            )

    def nothing_delivered(self) -> ReaderError | None:
        """For a whole pass that gave no batch: no policy turns that into an empty epoch."""
        if self.latest is None:
            return None
        example = self._as_error(self.latest)
        if self._unread == self.rows:
            return nothing_read(self._unread, example)
        return _caused(f"No sample is left: {self._total()} The last was", example, NothingLeft)

    def _count(self, loss: Loss) -> None:
        self.latest, failure = loss, loss.failure
        if failure.rejected:
            self.rejected += 1
            if failure.reason in self._reasons or len(self._reasons) < _MOST_REASONS:
                self._reasons[failure.reason] += 1
        else:
            self.failed += 1
            self._unread += failure.is_unreadable_file
        number = self.rejected if failure.rejected else self.failed
        if number <= LOGGED_OF_EACH:
            last = " Further ones are only counted." if number == LOGGED_OF_EACH else ""
            self._log(logging.WARNING, f"Left out {str(self._as_error(loss)).rstrip('.')}.{last}")

    def _total(self) -> str:
        text = (
            f"of {self.rows:,} samples, {self.failed:,} failed and {self.rejected:,} were rejected"
        )
        reasons = [
            f"{count:,} × {one_line(reason.partition(': ')[2], NAME_LENGTH) or 'no reason given'}"
            for reason, count in self._reasons.most_common(3)
        ]
        return f"{text} ({'; '.join(reasons)})." if reasons else f"{text}."


def _caused(message: str, cause: Exception, kind: type[ReaderError] = ReaderError) -> ReaderError:
    error = kind(f"{message} {cause}")
    error.__cause__ = cause
    return error
