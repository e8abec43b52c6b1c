"""Where a stream stands, as named values with no record in them. Pure.

A stream is a tree. Its *leaves* are the sources that have records, and its other members are
buffers and mixtures. A position has an entry for each member, root first, and names the records
that have left their leaves but have not been delivered.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, TypeAlias

from ...base.errors import ConfigError, ReaderError
from .slices import RecordPlace, ShardSlice

ENDS_EARLY = "The stream ends before the place at which the state was saved, so its data differ."


@dataclass(frozen=True)
class StreamSetup:
    """Whose pass it is."""

    seed: int = 0
    part: int = 0
    parts: int = 1
    as_version_2: bool = False  # It finishes the epoch of such a state, with that version's orders.
    # Others count on the order then, so an error or a drain must leave it as it would have been.
    is_replayed: bool = False  # A resume counts samples from an earlier position.
    is_shared: bool = False  # Each rank takes its share of the same order, also after a resume.

    def key(self, round_: Round, *own: int | str) -> tuple[int | str, ...]:
        """For random draws that are this part's own."""
        return (*own, round_.seed, round_.epoch, *((self.part,) if self.parts > 1 else ()))


class Round(NamedTuple):
    """One time through a member's data. All ranks agree on `number`. The rest keys its draws."""

    number: int
    epoch: int
    seed: int


class LeafPosition(NamedTuple):
    round: Round
    opened: int = 0  # Of its slices for this round.
    open: tuple[ShardSlice | None, ...] | None = None  # What is left of those being interleaved.
    turn: int = 0  # Which of them gives the next record.
    dealt: tuple[ShardSlice, ...] | None = None  # Its slices, if they are left from other ranks.
    rest: RecordPlace | None = None  # Where a user's stream begins its next time through.


class BufferPosition(NamedTuple):
    round: Round
    drawn: int = 0


class Weighing(NamedTuple):
    """The weights by which a mixture drew, up to that draw of that round."""

    round: int
    drawn: int
    weights: tuple[float, ...]


class MixturePosition(NamedTuple):
    round: Round
    drawn: int = 0
    ended: tuple[int, ...] = ()  # The sources that it has found at their end.
    earlier: tuple[Weighing, ...] = ()  # For draws that are to be made again as they were.


MemberPosition: TypeAlias = LeafPosition | BufferPosition | MixturePosition


class Kept(NamedTuple):
    """Records that are to be read again."""

    leaf: int
    records: ShardSlice


class Holding(NamedTuple):
    """What one member holds, by place among all the kept records."""

    member: int
    ready: tuple[int, ...] = ()  # To be given out next, in this order.
    buffered: tuple[int, ...] = ()


class Refill(NamedTuple):
    """A version 2 buffer's records, by place among the next `count` of its source."""

    member: int
    count: int  # type: ignore[assignment]
    buffered: tuple[int, ...]


class StreamPosition(NamedTuple):
    members: tuple[MemberPosition, ...]
    kept: tuple[Kept, ...] = ()
    holdings: tuple[Holding, ...] = ()
    filler: Kept | None = None  # The last record that worked, for a step in which none does.
    given: int | None = 0  # In the root's round, unless that was dealt out.
    skip: int = 0  # Records that are to be passed over first.
    refills: tuple[Refill, ...] = ()
    version_2_draws: int | None = None  # While the epoch of such a state lasts.


class DataChanged(ConfigError):
    """What is read after a resume is not what was read before it."""


class Unsaved:
    """Stands in a position for what could not be saved. Only asking for the state fails."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def __deepcopy__(self, memo: object) -> NoReturn:
        raise ReaderError(f"This reader has no state: {self._reason}")


def check_identity(saved: Mapping[str, Any], ours: Mapping[str, Any]) -> None:
    """An option that a state does not name is newer than the state."""
    for key, value in ours.items():
        if (saved[key] if key == "kind" else saved.get(key, value)) != value:
            raise ConfigError(
                f"The state was saved with another {ours['kind']} in the stream: its {key} is "
                f"{saved[key]!r}, and this reader's is {value!r}."
            )
