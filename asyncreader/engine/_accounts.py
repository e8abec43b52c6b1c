"""One pass's entries in the ledger."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from ..aio.threads import in_thread
from ..base.errors import ConfigError
from ..base.text import excerpt
from ..core.chunk import Chunk, OpenStep
from ..sources.internal import StreamSource, Unparsed, parsed
from ._ledger import Ledger
from ._plan import PassRequest
from ._resources import Resources

_MOST_KEYLESS = 8  # Fewer may only be malformed messages.


class PassAccounts:
    """Does nothing for a reader that has no ledger."""

    def __init__(self, request: PassRequest, resources: Resources) -> None:
        self._ledger: Ledger | None = request.ledger
        self._resources, self._resumed_at = resources, request.start.forming
        self._keyless, self._any_key, self._size = 0, False, resources.source.size
        self._fields: list[str] = []
        source = request.order
        self._pulled = source.leaves_to_account if isinstance(source, StreamSource) else set()

    async def planned(self, step: OpenStep) -> None:
        """Padding is another rank's to account for."""
        if (ledger := self._ledger) is None:
            return
        await ledger.changed.until(ledger.has_room)
        rows = (~step.plan.padding).nonzero()[0].tolist()
        pulled: list[Any] = [None] * len(rows)
        if self._pulled:
            records = map(step.record, rows)
            pulled = [one if origin.leaf in self._pulled else None for origin, _, one in records]
        if ledger.key is None:
            keys = step.plan.indices[rows].tolist()
        elif all(one is not None for one in pulled):
            keys = [self._key_in(one, ledger.key) for one in pulled]
        else:
            keys = await in_thread(lambda: [self._key_of(step, row, ledger.key) for row in rows])
        step.tickets = dict(zip(rows, ledger.planned(keys, pulled), strict=True))
        if self._keyless >= min(_MOST_KEYLESS, self._size or _MOST_KEYLESS) and not self._any_key:
            raise ConfigError(
                f"key={ledger.key!r} is in none of the first records, so on_settled could not tell "
                f"them apart. One has {excerpt(self._fields)}."
            )

    def lost(self, chunk: Chunk) -> None:
        """The samples first planned in its rows, if they are lost."""
        place = self._resumed_at
        if self._ledger is not None and chunk.losses:
            for row, loss in zip(chunk.rows.tolist(), chunk.losses, strict=True):
                if loss is not None and row in chunk.step.tickets:
                    ticket, is_rejection = chunk.step.tickets.pop(row), loss.failure.rejected
                    if place and place.has_told(chunk.step.plan.positions[row], is_rejection):
                        self.forget(ticket)
                    else:
                        error = None if is_rejection else self._resources.error_for(loss)
                        self._ledger.lost(ticket, error)

    def forget(self, ticket: int) -> None:
        if self._ledger is not None:
            self._ledger.forget(ticket)

    def tickets_in(self, chunks: Sequence[Chunk]) -> list[int]:
        """Of the good rows, once any that were lost late are settled."""
        if self._ledger is None:
            return []
        for chunk in chunks:
            self.lost(chunk)
        rows = ((chunk.step.tickets, row) for chunk in chunks for row in chunk.rows.tolist())
        return [tickets[row] for tickets, row in rows if row in tickets]

    def _key_of(self, step: OpenStep, row: int, key: Any) -> Any:
        with contextlib.suppress(Exception):  # It fails in its own turn.
            if step.is_of_stream:
                return self._key_in(parsed(step.record(row)), key)
            return self._key_in(self._resources.source.record(int(step.plan.indices[row])), key)
        return None

    def _key_in(self, record: Mapping[str, Any], key: str) -> Any:
        if key not in record:
            self._keyless, self._fields = self._keyless + 1, list(record)
        self._any_key |= key in record
        value = record.get(key)
        return value.parse() if type(value) is Unparsed else value
