"""A position as JSON, in version 3 of the state. Every later release must open it.

A named tuple is a list of its fields, without the last ones that have their defaults.
"""

from __future__ import annotations

import base64
import copy
import json
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from .positions import (
    Holding,
    Kept,
    LeafPosition,
    MixturePosition,
    Refill,
    Round,
    StreamPosition,
    Weighing,
)
from .slices import KeyRange, RecordPlace, ShardSlice

_LONGEST_PLAIN = 12


def as_json(position: StreamPosition) -> dict[str, Any]:
    packed = position._replace(
        holdings=tuple(
            Holding(number, _packed(ready), _packed(buffered))
            for number, ready, buffered in position.holdings
        ),
        refills=tuple(one._replace(buffered=_packed(one.buffered)) for one in position.refills),
    )
    defaults = StreamPosition._field_defaults
    saved = {
        name: _plain(value)
        for name, value in packed._asdict().items()
        if name not in defaults or value != defaults[name]
    }
    # Only files have sizes. A user's state is left as it is, since it need not be JSON.
    are_files = all(each.records.place.size is not None for each in position.kept)
    if are_files and len(position.kept) > _LONGEST_PLAIN:
        saved["kept"] = _deflated(json.dumps(saved["kept"], separators=(",", ":")).encode())
    return saved


def from_json(saved: Any, fresh: StreamPosition) -> StreamPosition:
    """`fresh` is any position of the same stream. Damage raises what Python raises for it."""
    position = StreamPosition(**copy.deepcopy(saved))
    members = tuple(
        _member(type(like)(*fields))
        for fields, like in zip(position.members, fresh.members, strict=True)
    )
    kept: Any = position.kept
    holdings: Any = position.holdings
    refills: Any = position.refills
    return StreamPosition(
        members,
        tuple(map(_kept, json.loads(_inflated(kept)) if isinstance(kept, str) else kept)),
        tuple(Holding(_whole(number), *map(_unpacked, rest)) for number, *rest in holdings),
        position.filler and _kept(position.filler),
        None if position.given is None else _whole(position.given),
        _whole(position.skip),
        tuple(Refill(_whole(n), _whole(count), _unpacked(held)) for n, count, held in refills),
        None if position.version_2_draws is None else _whole(position.version_2_draws),
    )


def _plain(value: Any) -> Any:
    if isinstance(value, ShardSlice) and value.only is not None:
        value = value._replace(only=_packed(np.diff(value.only, prepend=0).tolist()))
    if not isinstance(value, tuple):
        return copy.deepcopy(value)  # It may be a user's state, or raise for lack of one.
    fields, defaults = list(value), getattr(value, "_field_defaults", {})
    for name in reversed(getattr(value, "_fields", ())):
        if name not in defaults or not _is_same(fields[-1], defaults[name]):
            break
        fields.pop()
    return list(map(_plain, fields))


def _is_same(value: Any, default: Any) -> bool:
    """A user's state may hold arrays, which cannot be compared."""
    if isinstance(value, RecordPlace) and value.note is not None:
        return False
    return value is None if default is None else bool(value == default)


def _packed(numbers: Sequence[int]) -> Any:
    """Long lists as text: each number's lowest bytes first, then its next, and so on, deflated."""
    if len(numbers) <= _LONGEST_PLAIN:
        return tuple(numbers)
    planes = np.array(numbers, "<u8").view(np.uint8).reshape(-1, 8).T
    return _deflated(planes.tobytes())


def _unpacked(saved: Any) -> tuple[int, ...]:
    if not isinstance(saved, str):
        return tuple(map(_whole, saved))
    planes = np.frombuffer(_inflated(saved), np.uint8).reshape(8, -1)
    return tuple(planes.T.copy().view("<u8").ravel().tolist())


def _deflated(content: bytes) -> str:
    return base64.b64encode(zlib.compress(content)).decode()


def _inflated(text: str) -> bytes:
    try:
        return zlib.decompress(base64.b64decode(text))
    except zlib.error as error:
        raise ValueError from error


def _member(at: Any) -> Any:
    at = at._replace(round=Round(*map(_whole, at.round)))
    if isinstance(at, MixturePosition):
        earlier = (Weighing(_whole(n), _whole(k), (*map(float, w),)) for n, k, w in at.earlier)
        return MixturePosition(at.round, _whole(at.drawn), _unpacked(at.ended), tuple(earlier))
    if not isinstance(at, LeafPosition):
        return type(at)(at.round, _whole(at.drawn))
    return LeafPosition(
        at.round,
        _whole(at.opened),
        None if at.open is None else tuple(None if e is None else _slice(e) for e in at.open),
        _whole(at.turn),
        None if at.dealt is None else tuple(map(_slice, at.dealt)),
        None if at.rest is None else _place(at.rest),
    )


def _kept(saved: Any) -> Kept:
    leaf, records = saved
    return Kept(_whole(leaf), _slice(records))


def _slice(saved: Any) -> ShardSlice:
    shard, first, place, check, only, keys, stop = ShardSlice(*saved)
    return ShardSlice(
        _whole(shard),
        _whole(first),
        _place(place),
        None if check is None else (_whole(check[0]), _whole(check[1])),
        None if only is None else tuple(np.cumsum(_unpacked(only)).tolist()),
        KeyRange(*map(_whole, keys)),
        None if stop is None else _whole(stop),
    )


def _place(saved: Any) -> RecordPlace:
    number, offset, note, size = RecordPlace(*saved)
    return RecordPlace(_whole(number), _whole(offset), note, size)


def _whole(value: Any) -> int:
    if type(value) is not int or value < 0:
        raise ValueError(value)
    return value
