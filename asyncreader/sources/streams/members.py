"""One face on each kind of source that a stream may be, or be made of."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...base.errors import ConfigError, explain
from ...data.context import Context, Sample
from .._fingerprint import fingerprint_of
from . import hugging_face
from .positions import Progress, Reading, Resumable, Unsaved, check_identity


def is_sequence(source: Any) -> bool:
    kind = type(source)
    if any(base.__name__ == "IterableDataset" for base in kind.__mro__):
        return False  # torch's and Paddle's inherit a __getitem__ that only raises.
    return hasattr(kind, "__len__") and hasattr(kind, "__getitem__")


def is_stream(source: Any) -> bool:
    return any(hasattr(source, name) for name in ("at_epoch", "__aiter__", "__iter__"))


def member_of(source: Any, shuffle_key: Sequence[int | str] | None = None) -> Member:
    """With `shuffle_key`, a sequence is read in a random order."""
    if isinstance(source, str | bytes | Mapping) or not (is_stream(source) or is_sequence(source)):
        raise ConfigError(
            "A source here must be a sequence, an iterable or an async iterable of dicts, "
            f"not {type(source).__name__}."
        )
    # A subclass that makes its own passes is a stream of the user's.
    if isinstance(source, Resumable) and _is_ours(type(source).at_epoch):  # type: ignore[attr-defined]
        return _Ours(source)
    if hugging_face.is_streaming(source):
        return _HuggingFace(source)
    if is_sequence(source) and not (hasattr(source, "at_epoch") or hasattr(source, "__aiter__")):
        return _Indexed(source, shuffle_key)
    stateful = hasattr(source, "state_dict") and hasattr(source, "load_state_dict")
    return _Stateful(source) if stateful else Member(source)


def _is_ours(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).startswith("asyncreader.sources.")


class Member:
    """Any iterable of the user's. The subclasses are those that can resume."""

    shard_count = 0
    has_own_state = False

    def __init__(self, source: Any) -> None:
        self.source = source
        self.used = False  # An earlier pass has had it.

    def open(self, reading: Reading, pulled: int, position: Any) -> tuple[Any, Progress]:
        """The iterable for a pass of which `pulled` records have been given."""
        return self._iterable(reading), Progress()

    def splits(self, reading: Reading) -> bool:
        """Whether a pass leaves out the other ranks' records by itself."""
        return False

    def leave(self, reading: Reading, *, ran_out: bool) -> None:
        """Its pass, of which something was asked, is over."""

    def may_stand_at_end(self, reading: Reading) -> bool:
        """Whether a pass that gives nothing may be the rest of the last one. Ask before `open`."""
        return False

    def tree(self) -> Iterator[Member]:
        yield self

    def why_no_state(self) -> str | None:
        return (
            f"its stream, a {type(self.source).__name__}, cannot be rewound. Give an object that "
            "has state_dict() and load_state_dict()."
        )

    def identity(self) -> dict[str, Any]:
        own = {"data": fingerprint_of(self.source)} if hasattr(self.source, "fingerprint") else {}
        return {"kind": type(self.source).__name__, **own}

    def check(self, saved: Mapping[str, Any]) -> None:
        check_identity(saved, self.identity())

    def _iterable(self, reading: Reading) -> Any:
        if hasattr(self.source, "at_epoch"):
            return self.source.at_epoch(reading.epoch, reading.seed)
        return self.source


class _Ours(Member):
    source: Resumable

    def __init__(self, source: Resumable) -> None:
        super().__init__(source)
        self.shard_count = source._shard_count

    def open(self, reading: Reading, pulled: int, position: Any) -> tuple[Any, Progress]:
        return self.source._open(reading, position)

    def splits(self, reading: Reading) -> bool:
        return True

    def tree(self) -> Iterator[Member]:
        yield self
        for member in self.source._members:
            yield from member.tree()

    def why_no_state(self) -> None:
        return None

    def identity(self) -> dict[str, Any]:
        return self.source._identity()

    def check(self, saved: Mapping[str, Any]) -> None:
        self.source._check(saved)


class _Indexed(Member):
    def __init__(self, source: Any, shuffle_key: Sequence[int | str] | None) -> None:
        super().__init__(source)
        self._shuffle_key = shuffle_key

    def open(self, reading: Reading, pulled: int, position: Any) -> tuple[Any, Progress]:
        progress = Progress()
        return self._records(reading, pulled, progress), progress

    def splits(self, reading: Reading) -> bool:
        return True

    def why_no_state(self) -> None:
        return None

    def identity(self) -> dict[str, Any]:
        return {"kind": "sequence", "size": len(self.source), "data": self._fingerprint}

    @functools.cached_property
    def _fingerprint(self) -> str:
        return fingerprint_of(self.source, len(self.source))

    def _records(self, reading: Reading, pulled: int, progress: Progress) -> Iterator[Sample]:
        source = hugging_face.with_files(self.source) if reading.wants_files else self.source
        order: Any = range(len(source))
        if self._shuffle_key is not None:
            rng = Context(*self._shuffle_key, reading.epoch, reading.seed).rng
            order = rng.permutation(len(source))
        for index in order[reading.rank :: reading.world_size][pulled:]:
            yield source[int(index)] if progress.wanted else {}


class _OwnState(Progress):
    def __init__(self, source: Any) -> None:
        self._source = source

    def position(self) -> Any:
        try:
            return {"state": copy.deepcopy(self._source.state_dict())}
        except Exception as error:
            name = type(self._source).__name__
            return Unsaved(f"the state_dict() of its {name} raised {explain(error)}")


class _Stateful(Member):
    """A stream with `state_dict` and `load_state_dict`."""

    has_own_state = True
    _stands_at: Any = None  # It got there by itself, and loading that would only disturb it.

    def open(self, reading: Reading, pulled: int, position: Any) -> tuple[Any, Progress]:
        state = position if pulled else self._to_load(reading)
        self._stands_at = None
        return self._open_at(reading, copy.deepcopy(state), goes_on=bool(pulled))

    def leave(self, reading: Reading, *, ran_out: bool) -> None:
        states = reading.own_states
        states.left[self] = state = states.running.pop(self).position()
        # Where epoch_size has cut it short, loading its state makes it go on, whatever its habit.
        self._stands_at = state if ran_out or not reading.sized else None

    def may_stand_at_end(self, reading: Reading) -> bool:
        return self._to_load(reading) is not None

    def why_no_state(self) -> str | None:
        return None

    def _open_at(self, reading: Reading, saved: Any, *, goes_on: bool) -> tuple[Any, Progress]:
        if saved is not None:
            self.source.load_state_dict(saved["state"])
        return self._iterable(reading), _OwnState(self.source)

    def _to_load(self, reading: Reading) -> Any:
        state = reading.own_states.at_start.get(self)
        return None if state is self._stands_at or isinstance(state, Unsaved) else state


class _HuggingFace(_Stateful):
    def __init__(self, source: Any) -> None:
        super().__init__(source)
        self.shard_count = source.num_shards

    def _open_at(self, reading: Reading, saved: Any, *, goes_on: bool) -> tuple[Any, Progress]:
        ranks = (reading.rank, reading.world_size) if self.splits(reading) else (0, 1)
        stream = hugging_face.Pass(self.source, *ranks, wants_files=reading.wants_files)
        if saved is not None:
            stream.load_state_dict(saved["state"], goes_on=goes_on)
        return stream, _OwnState(stream)

    def leave(self, reading: Reading, *, ran_out: bool) -> None:
        super().leave(reading, ran_out=ran_out)
        if ran_out or not reading.sized:  # It starts anew by itself.
            reading.own_states.left[self] = None

    def splits(self, reading: Reading) -> bool:
        return self.shard_count % reading.world_size == 0  # Or the ranks' shares would differ.

    def why_no_state(self) -> str | None:
        return hugging_face.why_no_state(self.source)

    def identity(self) -> dict[str, Any]:
        return hugging_face.identity(self.source)
