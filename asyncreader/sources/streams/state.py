"""A reader's stream: where each pass over it begins, and its part of the reader's state."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..._options import Options
from ...base.errors import ConfigError, ReaderError
from ...base.text import warn
from ...order import Cursor, StreamOrder, dump_state, load_state
from .iterables import IterableLeaf, IterationNote
from .member_of import member_of
from .position_json import as_json, from_json
from .positions import LeafPosition, Round, StreamPosition, StreamSetup
from .records import NO_RECORDS, Record, Records, kept
from .shape import StreamShape
from .slices import RecordPlace
from .tree import StreamSnapshot
from .version_2 import Version2Stream

_DAMAGED = "The state's stream is damaged: pass what state_dict() returned."
_ALL_STATES = "Save a state on each rank, and give each new rank the list of them all."


@dataclass(slots=True)
class StreamProgress:
    """What a cursor has of a stream. It is made for each batch, so its position is put off."""

    at: StreamPosition | StreamSnapshot | None  # None if the stream has no positions.
    run: Records = field(
        default_factory=lambda: NO_RECORDS
    )  # The last that were taken before the snapshot.
    delivered: int = 0  # Of those.
    live: tuple[object, int] | None = None  # An open stream, and how many it has given up to here.
    lost: int = 0  # The epoch's records whose rows have gone to the next ones.
    filler: Record | None = None
    filler_index: int | None = None

    def position(self) -> StreamPosition | None:
        """From then on it has no record. The consumer and the engine may both be asking."""
        run, filler, at = self.run, self.filler, self.at
        if isinstance(at, StreamSnapshot):
            at = at.position(run[self.delivered :])
        if at is not None and filler is not None:
            at = at._replace(filler=kept([filler])[0][0])
        self.at, self.run, self.filler = at, NO_RECORDS, None
        return at


class _SavedPart(NamedTuple):
    epoch: int
    cursor: Cursor
    part: int
    parts: int
    progress: StreamProgress
    position: StreamPosition


class StreamSource:
    def __init__(self, given: Any, options: Options, epoch_size: int | None) -> None:
        self.shape = shape = StreamShape(member_of(given), options.storage, epoch_size)
        ranks, leaves = options.world_size, shape.active.values()
        has_parts = epoch_size is not None and any(leaf.shard_count >= ranks for leaf in leaves)
        self.order = StreamOrder(
            options.seed,
            options.rank,
            ranks,
            options.records_at_once,
            options.drop_last and not options.forms_batches,
            epoch_size,
            ranks if has_parts else 1,
        )
        self.why_no_state = next(filter(None, (leaf.why_no_state() for leaf in leaves)), None)
        if not options.ordered:
            self.why_no_state = "with ordered=False, timing forms its batches."
        has_state = self.why_no_state is None
        self.is_shared = has_state and ranks > self.order.parts
        self._setup = StreamSetup(
            options.seed,
            self.order.part,
            self.order.parts,
            is_replayed=has_state and options.forms_batches,
            is_shared=self.is_shared,
        )
        # With several ranks, most of what a leaf gives is another's.
        spent = (number for number, leaf in shape.active.items() if leaf.why_no_state())
        self.leaves_to_account = set(spent) if ranks == 1 else set()
        self.is_one_shot = any(
            isinstance(leaf, IterableLeaf) and leaf.is_one_shot for leaf in leaves
        )
        self._has_begun = False

    def setup_at(self, position: StreamPosition) -> StreamSetup:
        return dataclasses.replace(self._setup, as_version_2=position.version_2_draws is not None)

    def begin(self, epoch: int, cursor: Cursor) -> Cursor:
        """Where a pass begins, given where the consumer stands. An empty cursor is afresh."""
        cursor, self._has_begun = self._placed(epoch, cursor), True
        return cursor

    def following(self, epoch: int, cursor: Cursor) -> Cursor:
        """The start of that epoch, once the one before it has got to `cursor`."""
        mark: StreamProgress = cursor.stream
        if self.order.epoch_size and (mark.at is None or mark.at.version_2_draws is None):
            at = mark.at._replace(filler=None) if isinstance(mark.at, StreamPosition) else mark.at
            return Cursor(stream=StreamProgress(at, mark.run, mark.delivered, mark.live))
        return Cursor(stream=StreamProgress(self.afresh(epoch, mark.at and mark.at.members)))

    def afresh(self, epoch: int, members: Sequence[Any] | None = None) -> StreamPosition:
        """That round's start. Users' streams go on from where `members` has them."""
        rests = {n: _rest(members[n], epoch) for n in self._with_own_states() if members}
        return self.shape.start(Round(epoch, epoch, self.order.seed), rests)

    def check_unused(self) -> None:
        root = self.shape.members[0]
        if isinstance(root, IterableLeaf) and root.is_one_shot and root.was_used:
            raise ReaderError(
                "The source is an iterator, which an earlier pass has used up. For several "
                "passes, give an object whose __iter__ or __aiter__ starts anew."
            )

    def dump(self, epoch: int, cursor: Cursor) -> dict[str, Any]:
        mark: StreamProgress = self._placed(epoch, cursor).stream
        position = mark.position() or self.afresh(epoch)
        if cursor.stream_ahead is not None:
            position = self.shape.weighed(position, cursor.stream_ahead)
        stream = {
            "sources": [member.identity() for member in self.shape.members],
            "ranks": self.order.parts,
            "rank": self.order.part,
            "lost": mark.lost,
            "filler_index": mark.filler_index,
            "position": as_json(position),
        }
        return dump_state(self.order, "", epoch, cursor._replace(stream=stream))

    def load(self, states: object) -> tuple[int, Cursor]:
        """One state, or those of all the ranks that saved one."""
        listed = states if isinstance(states, list | tuple) and states else [states]
        parts = [self._read(state) for state in listed]
        if len({(part.epoch, part.cursor.position, part.parts) for part in parts}) > 1:
            steps = sorted({(part.epoch, part.cursor.position) for part in parts})
            raise ConfigError(
                "The states were not all saved by one job after the same step: their epochs and "
                f"positions are {steps}."
            )
        first, by_part = parts[0], {part.part: part for part in parts}
        if first.parts == self.order.parts and self.order.part in by_part:
            mark = by_part[self.order.part].progress
        elif len(by_part) == first.parts:
            mark = StreamProgress(self._dealt([by_part[part] for part in sorted(by_part)]))
        elif len(parts) > 1:
            missing = sorted(set(range(first.parts)).difference(by_part))
            raise ConfigError(f"{first.parts} ranks saved states, and the list lacks {missing}.")
        else:
            mark = StreamProgress(self._from_another_rank(first))
        return first.epoch, first.cursor._replace(stream=mark)

    def _placed(self, epoch: int, cursor: Cursor) -> Cursor:
        if cursor.stream is not None:
            return cursor
        round_ = Round(epoch, epoch, self.order.seed)
        # Once a pass has begun, another thread may be iterating them.
        asked = [] if self._has_begun or self.why_no_state else self._with_own_states()
        rests = {n: self.shape.leaves[n].first_rest(epoch, round_.seed) for n in asked}
        return Cursor(stream=StreamProgress(self.shape.start(round_, rests)))

    def _with_own_states(self) -> list[int]:
        return [number for number, leaf in self.shape.active.items() if leaf.has_own_state]

    def _read(self, state: Any) -> _SavedPart:
        epoch, cursor = load_state(state, self.order, "")
        saved, size = cursor.stream, self.order.epoch_size
        with _refusing_damage():
            part, parts = range(saved["ranks"])[saved["rank"]], saved["ranks"]
            if state["version"] < 3:
                position = self._from_version_2(saved, epoch, cursor.position)
                cursor = cursor._replace(position=min(cursor.position, size or cursor.position))
                return _SavedPart(epoch, cursor, part, parts, StreamProgress(position), position)
            for member, its in zip(self.shape.members, saved["sources"], strict=False):
                member.check(its)
            if len(saved["sources"]) != len(self.shape.members):
                raise ConfigError("The state was saved with a stream of other sources.")
            position = from_json(saved["position"], self.afresh(0))
            self.shape.check(position)
            if self.order.world_size > self.order.parts and self.shape.has_other_weights(position):
                raise ConfigError(
                    "The weights cannot change at this state: the ranks share one stream, and "
                    "each has formed its batches from another length of it. Give each rank shards "
                    "of its own, with epoch_steps and at least as many shards as ranks."
                )
            mark = StreamProgress(position, lost=int(saved["lost"]))
            mark.filler_index = position.filler and int(saved["filler_index"])
            if not 0 <= cursor.position - mark.lost <= (size or cursor.position):
                raise ValueError
            return _SavedPart(epoch, cursor, part, parts, mark, position)

    def _from_version_2(self, saved: Mapping[str, Any], epoch: int, taken: int) -> StreamPosition:
        old = Version2Stream(saved, self.shape, self.order.epoch_size is not None)
        setup = StreamSetup(self.order.seed, saved["rank"], saved["ranks"], as_version_2=True)
        if not 0 <= saved["pulled"] <= taken // setup.parts:
            raise ValueError
        return old.position(epoch, setup, taken // setup.parts)

    def _dealt(self, old: list[_SavedPart]) -> StreamPosition:
        if not old[0].cursor.position and old[0].position.version_2_draws is not None:
            return self.afresh(old[0].epoch, old[0].position.members)
        if any(part.position.skip or part.position.refills for part in old):
            raise ConfigError(
                "These states can go on only on as many ranks as saved them, since they are of "
                "version 2, or were made from one rank's. Take a step there, and save them again."
            )
        setups = (
            dataclasses.replace(self.setup_at(part.position), part=part.part, parts=part.parts)
            for part in old
        )
        return self.shape.dealt(
            list(zip(setups, (p.position for p in old), strict=True)), self._setup
        )

    def _from_another_rank(self, other: _SavedPart) -> StreamPosition:
        """The best that one rank's state allows, where the ranks read their own shards."""
        position, whose = other.position, f"rank {other.part} of {other.parts}"
        root, is_old = position.members[0].round, position.version_2_draws is not None
        if any(self._has_moved(position, number) for number in self._with_own_states()):
            raise ConfigError(
                f"The state was saved by {whose}, and holds the state of that rank's own stream. "
                + _ALL_STATES
            )
        if is_old and not other.cursor.position:
            return self.afresh(other.epoch)
        if other.parts == self.order.parts and (is_old or position.given is not None):
            taken = other.cursor.position // other.parts if is_old else position.given or 0
            start = self.afresh(other.epoch if is_old else root.number)
            if taken := taken + (0 if is_old else position.skip):
                warn(
                    f"Rank {self.order.rank} was given rank {other.part}'s state, so it must read "
                    "its shards from the start of the round to find its place, and takes the "
                    "ranks' earlier parts to have been equally long. To resume at once and "
                    "exactly, save and load a state on each rank."
                )
            return start._replace(skip=taken, version_2_draws=0 if is_old else None)
        if other.cursor.position:
            raise ConfigError(
                f"The state was saved by {whose}, which read their own shards, and tells nothing "
                f"of the others, so samples would be repeated or missed. {_ALL_STATES}"
            )
        if position.given == 0 and not position.skip:
            return self.afresh(root.number)
        warn(
            f"The state is that of {whose} alone, so a new round begins, and whatever was left of "
            f"the last is passed over. {_ALL_STATES}"
        )
        return self.afresh(max(member.round.number for member in position.members) + 1)

    def _has_moved(self, position: StreamPosition, number: int) -> bool:
        """Whether that user's stream began the root's round elsewhere than at its own start."""
        at = position.members[number]
        assert isinstance(at, LeafPosition)
        return at.rest is not None and position.members[0].round.number > 0


def _rest(at: LeafPosition, epoch: int) -> RecordPlace | None:
    """Where a user's stream stands, with its records numbered anew."""
    under_way = [each.place for each in (*(at.open or ()), *(at.dealt or ())[at.opened :]) if each]
    if (place := under_way[-1] if under_way else at.rest) is None:
        return None
    return RecordPlace(note=IterationNote(*place.note)._replace(epoch=epoch, begins=True))


@contextlib.contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError):
        raise ConfigError(_DAMAGED) from None
