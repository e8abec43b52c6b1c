"""A reader's stream: where a pass over it begins, and its part of the reader's state."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..._options import Options
from ...base.errors import ConfigError, ReaderError
from ...base.text import warn
from ...order import Cursor, StreamOrder, dump_state, load_state
from ...sources.streams.members import member_of
from ...sources.streams.mixture import Mixture
from ...sources.streams.passes import Input
from ...sources.streams.positions import OwnStates, Reading

_DAMAGED = "The state's stream is damaged: pass what state_dict() returned."


class Bookmark(NamedTuple):
    """The stream's position after `pulled` records, which may be short of the cursor's own.

    The lists have the states of the user's streams: when the epoch began, and at this position.
    """

    pulled: int = 0
    position: Any = None
    at_start: list[Any] | None = None
    latest: list[Any] | None = None


class _Repeated(Mixture):
    """Goes round again if the stream ends before the epoch does."""

    def __init__(self, source: Any) -> None:
        super().__init__([source], [1], on_end="restart")

    def _cannot_restart(self, number: int) -> str:
        return "The stream has no record for this rank, so it cannot fill epoch_size."


class StreamSource:
    def __init__(self, given: Any, options: Options, epoch_size: int | None) -> None:
        self._options, self._given = options, given
        self._root = member_of(given if epoch_size is None else _Repeated(given))
        self._tree = list(self._root.tree())
        self._stateful = [member for member in self._tree if member.has_own_state]
        self._spent = False
        ranks = options.world_size
        enough = epoch_size is not None and any(m.shard_count >= ranks > 1 for m in self._tree)
        self.order = StreamOrder(
            options.seed,
            options.rank,
            ranks,
            options.batch_size,
            options.drop_last,
            epoch_size,
            enough,
        )
        self.why_no_state = next(filter(None, (m.why_no_state() for m in self._tree)), None)
        self.is_tracked = not (self.why_no_state or options.by_arrival)

    def reading(self, epoch: int, start: Bookmark) -> Reading:
        order = self.order
        return Reading(
            epoch,
            order.seed,
            order.rank if order.own_records else 0,
            order.parts,
            sized=order.epoch_size is not None,
            tracked=self.is_tracked,
            wants_files=self._options.wants_files,
            own_states=OwnStates(
                *(
                    dict(zip(self._stateful, its or (), strict=False))
                    for its in (start.at_start, start.latest)
                )
            ),
        )

    def open(self, reading: Reading, start: Bookmark) -> Input:
        if self._spent and not self._stateful:
            raise ReaderError(
                "The source is an iterator, which an earlier pass has used up. For several "
                "passes, give an object whose __iter__ or __aiter__ starts anew."
            )
        is_iterator = hasattr(self._given, "__next__") or hasattr(self._given, "__anext__")
        self._spent = is_iterator and not hasattr(self._given, "at_epoch")
        return Input(self._root, reading, start.position)

    def latest_states(self, reading: Reading) -> list[Any]:
        return list(map(reading.own_states.latest, self._stateful))

    def dump(self, epoch: int, cursor: Cursor) -> dict[str, Any]:
        order = self.order
        stream = {
            "sources": [member.identity() for member in self._tree],
            "ranks": order.parts,
            "rank": order.rank if order.own_records else 0,
            **(cursor.stream or Bookmark())._asdict(),
        }
        return dump_state(order, "", epoch, cursor._replace(stream=copy.deepcopy(stream)))

    def load(self, state: object) -> tuple[int, Cursor]:
        epoch, cursor = load_state(state, self.order, "")
        saved = copy.deepcopy(cursor.stream)
        try:
            for member, its in itertools.zip_longest(self._tree, saved["sources"]):
                if member is None or its is None:
                    raise ConfigError("The state was saved with a stream of other sources.")
                member.check(its)
            start = self._for_this_rank(saved, cursor)
            is_sound = type(start.pulled) is int and 0 <= start.pulled <= self.order.pulled(cursor)
        except ConfigError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError):
            is_sound = False
        if not is_sound or self.order.pulled(cursor) > (self.order.epoch_size or cursor.position):
            raise ConfigError(_DAMAGED)
        return epoch, cursor._replace(stream=start)

    def _for_this_rank(self, saved: Mapping[str, Any], cursor: Cursor) -> Bookmark:
        order, start = self.order, Bookmark(*(saved[name] for name in Bookmark._fields))
        if saved["ranks"] == order.parts and (order.parts == 1 or saved["rank"] == order.rank):
            return start
        if saved["ranks"] != order.parts and cursor.position:
            then, now = (
                "every rank read the whole stream" if n == 1 else f"{n} ranks read their own shards"
                for n in (saved["ranks"], order.parts)
            )
            raise ConfigError(
                f"When the state was saved {then}, and now {now}, so samples would be repeated or "
                "missed. Resume on as many ranks as before, or from a state saved between epochs."
            )
        if any(start.at_start or ()):
            raise ConfigError(
                f"The state was saved by rank {saved['rank']} of {saved['ranks']}, and holds the "
                "state of that rank's own stream. Save and load a state on each rank."
            )
        if cursor.position:
            warn(
                f"Rank {order.rank} was given rank {saved['rank']}'s state, so it must read its "
                "shards from the start of the epoch to find its place. To resume at once, save "
                "and load a state on each rank."
            )
        return Bookmark()
