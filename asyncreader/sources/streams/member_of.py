"""Tells the kinds of source apart."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...base.errors import ConfigError
from .hugging_face import HuggingFaceLeaf, is_streaming
from .iterables import IterableLeaf
from .iteration import BuiltInStream
from .members import StreamMember
from .sequences import SequenceLeaf


def is_sequence(source: Any) -> bool:
    kind = type(source)
    if any(base.__name__ == "IterableDataset" for base in kind.__mro__):
        return False  # torch's and Paddle's inherit a __getitem__ that only raises.
    return hasattr(kind, "__len__") and hasattr(kind, "__getitem__")


def is_stream(source: Any) -> bool:
    return any(hasattr(source, name) for name in ("at_epoch", "__aiter__", "__iter__"))


def member_of(source: Any, shuffle_key: Sequence[int | str] | None = None) -> StreamMember:
    """With `shuffle_key`, a sequence is read in a random order."""
    if isinstance(source, str | bytes | Mapping) or not (is_stream(source) or is_sequence(source)):
        raise ConfigError(
            "A source here must be a sequence, an iterable or an async iterable of dicts, "
            f"not {type(source).__name__}."
        )
    # A subclass that makes its own passes is a stream of the user's.
    if isinstance(source, BuiltInStream) and type(source).at_epoch is BuiltInStream.at_epoch:
        return source._member
    if is_streaming(source):
        return HuggingFaceLeaf(source)
    if is_sequence(source) and not (hasattr(source, "at_epoch") or hasattr(source, "__aiter__")):
        return SequenceLeaf(source, shuffle_key)
    return IterableLeaf(source)
