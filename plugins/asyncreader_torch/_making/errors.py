"""Lets an exception of user code be caught both by its own type and as one of ours."""

from __future__ import annotations

import contextlib
import functools
import pickle
from types import MemberDescriptorType
from typing import Any, NamedTuple

from .transport import pickled

_UNRAISABLE = StopIteration, StopAsyncIteration  # They would end the consumer's loop in silence.


class Raised(NamedTuple):
    """An exception's type and attributes. Its constructor may take anything, so is not called."""

    kind: type[BaseException]
    attributes: dict[str, Any]

    @classmethod
    def of(cls, error: BaseException) -> Raised:
        attributes: dict[str, Any] = {"args": error.args}
        for base in type(error).__mro__:
            for name, member in vars(base).items():  # Such as an OSError's `errno`.
                if isinstance(member, MemberDescriptorType) and not name.startswith("__"):
                    attributes[name] = getattr(error, name, None)
        return cls(type(error), attributes | vars(error))

    def __reduce__(self) -> tuple[Any, ...]:
        """It goes without whatever cannot be pickled, or loaded again."""
        kinds = [kind for kind in self.kind.__mro__ if issubclass(kind, BaseException)]
        return _unpickled, (_each(pickled, dict(enumerate(kinds))), _each(pickled, self.attributes))


def _each(convert: Any, values: dict[Any, Any]) -> dict[Any, Any]:
    converted = {}
    for key, value in values.items():
        with contextlib.suppress(Exception):
            converted[key] = convert(value)
    return converted


def _unpickled(kinds: dict[int, bytes], attributes: dict[str, bytes]) -> Raised:
    return Raised(next(iter(_each(pickle.loads, kinds).values())), _each(pickle.loads, attributes))


def also_as(ours: Exception, raised: Raised | None) -> Exception:
    """Our error, as an instance of the type that was raised too, where Python allows that."""
    if raised is None or isinstance(ours, raised.kind) or issubclass(raised.kind, _UNRAISABLE):
        return ours
    kinds: Any = type(ours), raised.kind
    both = _joint_type(*kinds)
    for base in (base for base in both.__mro__ if base.__module__ == "builtins"):
        with contextlib.suppress(TypeError):  # Only the one that decides its layout can.
            error: Any = base.__new__(both, *raised.attributes.get("args", ()))
            for name, value in (raised.attributes | vars(ours)).items():
                with contextlib.suppress(Exception):
                    if value is not None or not hasattr(error, name):
                        object.__setattr__(error, name, value)
            vars(error)["_parts"] = ours, raised
            return error  # type: ignore[no-any-return]
    return ours


@functools.lru_cache(256)
def _joint_type(ours: type[Exception], theirs: type[BaseException]) -> type[Exception]:
    namespace = {
        "__module__": theirs.__module__,
        "__qualname__": theirs.__qualname__,
        "__str__": lambda self: str(self._parts[0]),
        "__reduce__": lambda self: (also_as, self._parts),
    }
    try:
        return type(theirs.__name__, (theirs, ours), namespace)
    except Exception:  # It may forbid subclasses.
        return ours
