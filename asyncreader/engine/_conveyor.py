"""Takes rows through reading and transforming until each has a result, and then to a batch.

A late read, a replacement or a retry keeps its row and passes the read queue. It needs no new
place in the window, so a full window cannot hold it up.
"""

from __future__ import annotations

import itertools
import time

from .._batch import Batch
from .._errors import ReaderError
from .._threads import all_of
from ._assemble import assemble
from ._load import Loaded
from ._messages import Failure, Mark, Request
from ._parts import Parts
from ._rows import Row, Sheet
from ._transform import Transformer

_MOST_REPLACEMENTS = 200
_MOST_LATE_ROUNDS = 100
# With no read that works, the root is wrong: after this many, or a few that each took long.
_HOPELESS_READS = 1000
_HOPELESS_SLOW_READS, _HOPELESS_SECONDS = 32, 3.0


class Conveyor:
    def __init__(self, parts: Parts, *, give_up: bool) -> None:
        self._parts = parts
        self._transformer = Transformer(parts)
        self._unread = 0 if give_up else None  # Failures before the first read that works.
        self._started = time.monotonic()

    async def serve(self) -> None:
        """Must run for as long as rows are settled. Cancelling it withdraws their jobs."""
        await self._transformer.serve()

    @property
    def nothing_was_read(self) -> bool:
        return bool(self._unread)

    async def load(self, rows: list[Row], *, urgent: bool = False) -> None:
        parts = self._parts
        if parts.source.in_workers or parts.cache:
            for row in rows:
                row.wire = parts.cache.find(row.index) if parts.cache else {}
            unread = [row for row in rows if row.wire is None]
            parts.meter.cache_hits += len(rows) - len(unread) if parts.cache else 0
            if len(unread) < len(rows):
                self._unread = None
            rows = unread
        if not rows:
            return
        for row, loaded in zip(rows, await self._fetch([r.key for r in rows], urgent), strict=True):
            row.path, row.keep = loaded.path, loaded.keep
            if isinstance(loaded.wire, Failure):
                row.outcome = loaded.wire
            else:
                row.wire, self._unread = loaded.wire, None
        if self._unread is not None:
            self._unread += len(rows)
            slow = time.monotonic() - self._started > _HOPELESS_SECONDS and parts.source.size
            if parts.options.on_error != "raise" and self._unread >= (
                _HOPELESS_SLOW_READS if slow else _HOPELESS_READS
            ):
                assert isinstance(rows[0].outcome, Failure)
                raise nothing_read(self._unread, rows[0].blame(parts.source, rows[0].outcome))

    async def settle(self, rows: list[Row], sheet: Sheet | None, priority: int) -> None:
        """`rows` have been loaded. Each ends up good, or with its error or rejection noted."""
        while rows:
            if pending := [row for row in rows if row.outcome is Mark.PENDING]:
                await self._transformer.run(pending, sheet, priority)
            rows = [row for row in rows if not row.good and self._goes_on(row)]
            follow_ups = []
            if replaced := [row for row in rows if row.wire is None]:
                follow_ups.append(self.load(replaced, urgent=True))
            if asking := [row for row in rows if isinstance(row.outcome, Request)]:
                follow_ups.append(self._answer(asking))
            await all_of(follow_ups)

    async def batch(self, rows: list[Row], sheet: Sheet | None, priority: int) -> Batch | None:
        """The batch of the good ones among settled rows, if there are any."""
        while good := [row for row in rows if row.good]:
            if (batch := await assemble(self._parts, good, sheet)) is not None:
                return batch
            await self.settle(good, sheet, priority)
        return None

    async def _fetch(self, keys: list[object], urgent: bool) -> list[Loaded]:
        with self._parts.meter.busy("read"):
            loaded = await self._parts.fetcher.fetch(keys, urgent=urgent)
        self._parts.meter.count("read", len(keys))
        return loaded

    def _goes_on(self, row: Row) -> bool:
        if isinstance(row.outcome, Request) and len(row.answers) >= _MOST_LATE_ROUNDS:
            reason = f"its transforms asked for more reads {_MOST_LATE_ROUNDS} times"
            row.outcome = Failure(reason, "transform")
        outcome, source = row.outcome, self._parts.source
        if outcome is Mark.PENDING or isinstance(outcome, Request):
            return True
        # A replacement or padding is reported in its own turn, so each sample counts once.
        if row.attempt == 0 and not row.padding:
            if isinstance(outcome, Failure):
                row.error = row.blame(source, outcome)
            else:
                row.rejected = row.index
        if self._parts.options.on_error != "replace" or row.plan.spare is None:
            return False
        if row.attempt >= _MOST_REPLACEMENTS:
            last = outcome if isinstance(outcome, Failure) else Failure("rejected", "transform")
            raise ReaderError(
                f"{_MOST_REPLACEMENTS} replacements in a row failed or were rejected. The last "
                f"was {row.blame(source, last)}"
            )
        row.replace_with(row.plan.spare(row.position, row.attempt + 1))
        return True

    async def _answer(self, rows: list[Row]) -> None:
        requests = [row.outcome.keys for row in rows if isinstance(row.outcome, Request)]
        loaded = iter(await self._fetch([key for keys in requests for key in keys], urgent=True))
        for row, keys in zip(rows, requests, strict=True):
            mine = list(itertools.islice(loaded, len(keys)))
            answer = [
                one.wire._replace(path=one.path) if isinstance(one.wire, Failure) else one.wire
                for one in mine
            ]
            row.answers += (answer,)
            row.keep, row.outcome = (row.keep, mine), Mark.PENDING


def nothing_read(count: int, example: Exception) -> ReaderError:
    error = ReaderError(
        f"None of the first {count} samples could be read. Is the root right? One was {example}"
    )
    error.__cause__ = example
    return error
