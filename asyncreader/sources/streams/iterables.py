"""A user's iterable as a leaf. If it has `state_dict` and `load_state_dict`, it can resume."""

from __future__ import annotations

import contextlib
import copy
import functools
import pickle
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from typing import Any, NamedTuple

from ...base.errors import ReaderError
from .._fingerprint import fingerprint_of
from .access import StreamAccess
from .members import Leaf, PartRequest, RecordBlocks
from .positions import Unsaved
from .pulling import Pulled, open_puller, state_of
from .records import RecordBlock
from .slices import KeyRange, RecordPlace, ShardSlice


class IterationNote(NamedTuple):
    """The note of a place. Records are numbered on from one time through to the next."""

    epoch: int  # These two are for `at_epoch`.
    seed: int
    begins: bool = True  # No record has come in this time through.
    state: Any = None  # None if the source is to begin as it pleases.
    times: int = 0  # It has been through before.


class IterableLeaf(Leaf):
    """Every rank iterates all of it, and keeps its share."""

    may_keep_waiting = drains_itself = True

    def __init__(self, source: Any) -> None:
        self.source = source
        self.is_async = hasattr(source, "__aiter__")
        self.has_own_state = hasattr(source, "state_dict") and hasattr(source, "load_state_dict")
        is_iterator = isinstance(source, Iterator | AsyncIterator)
        self.is_one_shot = is_iterator and not (self.has_own_state or hasattr(source, "at_epoch"))
        self.was_used = False
        self._stands_at: Any = None  # It got there by itself, and loading would only disturb it.
        self._last_start: tuple[Any, bytes | None] = None, None  # And its state one record on.

    def identity(self) -> dict[str, Any]:
        own = {"data": fingerprint_of(self.source)} if hasattr(self.source, "fingerprint") else {}
        return {"kind": type(self.source).__name__, **own}

    def why_no_state(self) -> str | None:
        if self.has_own_state:
            return None
        return (
            f"its stream, a {type(self.source).__name__}, cannot be rewound. Give an object that "
            "has state_dict() and load_state_dict()."
        )

    def first_rest(self, number: int, seed: int) -> RecordPlace | None:
        if not self.has_own_state or (self.was_used and self._stands_at is None):
            return None
        self._stands_at = self._state_if_any()
        return RecordPlace(note=IterationNote(number, seed, state=self._stands_at))

    def slices(self, request: PartRequest) -> list[ShardSlice]:
        round_, setup = request.round, request.setup
        place = request.rest or RecordPlace(note=IterationNote(round_.number, setup.seed))
        part = setup.part
        if setup.as_version_2:  # It counted from the start of each time through.
            note = IterationNote(*place.note)
            note = note._replace(epoch=round_.epoch, seed=round_.seed, begins=True)
            place, part = place._replace(note=note), (part + place.number) % setup.parts
        keys = KeyRange.of_units(part, part + 1, 1, setup.parts)
        return [ShardSlice(0, place.number, place, keys=keys)]

    def blocks(
        self, wanted: ShardSlice, access: StreamAccess, demand: Callable[[], int]
    ) -> RecordBlocks:
        place, empty = wanted.place, 0
        while empty < 2:
            note, first = IterationNote(*place.note), place.number
            loads = note.state is not None and note.state is not self._stands_at
            count, state = yield from self._once(wanted.shard, place, loads, access, demand)
            self._stands_at, empty = state, 0 if count else empty + 1
            if not count and note.begins and loads:
                # The state was the last time's end, which it had to pass first.
                place = place._replace(note=note._replace(state=state))
                continue
            place = RecordPlace(
                first + count,
                0,
                IterationNote(note.epoch + 1, note.seed, True, state, note.times + 1),
            )
            if wanted.stop is None:  # What a slower rank had left may reach into later ones.
                break
        return place

    def close_unopened(self, access: StreamAccess) -> None:
        if self.is_one_shot:
            self.was_used = True
            open_puller(self.source, bool, access).close()

    def _once(
        self,
        shard: int,
        place: RecordPlace,
        loads: bool,
        access: StreamAccess,
        demand: Callable[[], int],
    ) -> Generator[RecordBlock, None, tuple[int, Any]]:
        """One time through, from that place. Returns how many it gave, and its state at the end."""
        note, first = IterationNote(*place.note), place.number
        was_used, self.was_used, self._stands_at = self.was_used, True, None
        tracks = access.tracked and self.why_no_state() is None
        is_unsure = tracks and self.has_own_state and note.state is None
        before = self._state_if_any() if is_unsure else note.state
        iterable, holder = self._open(shard, note, loads, access)
        on_pulled = bool if self.why_no_state() is None else access.on_pulled
        state = functools.partial(state_of, holder) if tracks else lambda: None
        with contextlib.closing(open_puller(iterable, state, access, on_pulled)) as puller:
            while True:
                watches = tracks and self.has_own_state and note.begins and place.number == first
                pulled = puller.pull(1 if watches else demand())
                if watches and pulled.records:
                    began = self._began_at(before, pulled, is_unsure)
                    place = place._replace(note=note._replace(state=began))
                after = RecordPlace(
                    place.number + len(pulled.records),
                    note=note._replace(begins=False, state=pulled.state),
                )
                goes_on = not (pulled.has_ended or pulled.error)
                if pulled.records:
                    yield RecordBlock(
                        place, pulled.records, None, after if goes_on else None, note.times
                    )
                if pulled.error is not None:
                    raise pulled.error
                if pulled.has_ended:
                    break
                place = after
        if self.is_one_shot and was_used and after.number == first:
            raise ReaderError(
                f"This {type(self.source).__name__} is used up, and cannot be read again. "
                "Give a list, or an object whose __iter__ or __aiter__ starts afresh."
            )
        return after.number - first, pulled.state

    def _open(
        self, shard: int, note: IterationNote, loads: bool, access: StreamAccess
    ) -> tuple[Any, Any]:
        """What to iterate, and whose state tells how far that has come."""
        source = self.source
        if loads and not isinstance(note.state, Unsaved):
            source.load_state_dict(copy.deepcopy(note.state["state"]))
        has_epochs = hasattr(source, "at_epoch")
        return source.at_epoch(note.epoch, note.seed) if has_epochs else source, source

    def _began_at(self, before: Any, first: Pulled, is_unsure: bool) -> Any:
        """The state from which it gave its first record.

        A stream that was left half-way either goes on or starts again when it is next iterated. It
        has started again if it now stands where it stood after the first record last time.
        """
        try:
            now: bytes | None = pickle.dumps(first.state)
        except Exception:
            now = None
        start, then = self._last_start
        self._last_start = (start if is_unsure and now and now == then else before), now
        return self._last_start[0]

    def _state_if_any(self) -> Any:
        """Some streams have none before they are iterated."""
        return None if isinstance(state := state_of(self.source), Unsaved) else state
