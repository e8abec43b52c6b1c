"""What the engine may assume about an operator."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

DECODED_FIELDS = frozenset({"image", "audio"})
"""Where decoders put their result. One that declares no traits is known by that."""

_CAUTIOUS = {"deterministic": False, "uses_globals": True}


class Operator:
    """An optional base for transforms and mix operators that declare their traits.

    Traits are not inherited from another package: a user's subclass of a built-in operator
    may do anything, so it starts from the cautious values again.
    """

    deterministic: bool = False
    """The result follows from the sample alone: no draws, no epoch, no settings. It is cached."""

    uses_globals: bool = True
    """It may draw from `random`, `np.random` or torch, so workers seed those for each sample."""

    decodes_to: str | None = None
    """The field that it fills from a file. A table's "path" then names a file to read."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        parent = next(base for base in cls.__bases__ if issubclass(base, Operator))
        if _package(cls) != _package(parent):
            for trait, value in _CAUTIOUS.items():
                if trait not in vars(cls):
                    setattr(cls, trait, value)


def _package(cls: type) -> str:
    return cls.__module__.partition(".")[0]


def is_deterministic(op: object) -> bool:
    # The class must agree, since an inherited __init__ may have set the instance's value.
    return isinstance(op, Operator) and bool(type(op).deterministic) and op.deterministic


def uses_globals(op: object) -> bool:
    return not isinstance(op, Operator) or op.uses_globals


def may_keep(op: object) -> bool:
    """Whether it is or runs other people's code, which may keep the arrays that it is given."""
    return uses_globals(op) or not _is_all_ours(op)


def decoded_fields(operators: Iterable[object]) -> set[str]:
    """Those that the operators fill from files, at any depth."""
    fields = set()
    for op in operators:
        fields |= {op.decodes_to} if isinstance(op, Operator) and op.decodes_to else set()
        fields |= decoded_fields(getattr(op, "operators", ()))
    return fields


def keeps_fields(op: object) -> bool:
    """Whether it is known to drop no field but "data" and "image"."""
    is_core = isinstance(op, Operator) and _package(type(op)) == "asyncreader"
    return is_core and not may_keep(op) and all(map(keeps_fields, getattr(op, "operators", ())))


def _is_all_ours(op: object) -> bool:
    is_ours = _package(type(op)).partition("_")[0] == "asyncreader"
    return is_ours and all(map(_is_all_ours, getattr(op, "operators", ())))
