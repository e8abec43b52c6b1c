"""A part of a config that knows its file and key path, so that its errors can name them."""

from __future__ import annotations

import contextlib
import difflib
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, TypeVar, overload

from ..base.errors import ConfigError
from ..base.text import excerpt
from ._arithmetic import arithmetic

T = TypeVar("T")
_REQUIRED: Any = object()


class Unsupported(ConfigError):
    """The config may be right, but names something that is not built here."""


def nearest(name: object, known: Iterable[object], cutoff: float = 0.6) -> str | None:
    by_lower = {str(each).lower(): str(each) for each in known}
    matches = difflib.get_close_matches(str(name).lower(), by_lower, 1, cutoff)
    return by_lower[matches[0]] if matches else None


def suggest(name: object, known: Collection[Any]) -> str:
    """The sentence that follows "unknown ..."."""
    if match := nearest(name, known):
        return f"Did you mean {match!r}?"
    return f"Known: {', '.join(sorted(map(str, known)))}." if known else "There are none."


class Section(Mapping[str, Any]):
    """A read-only map from a config. The typed getters treat null as absent.

    Without a default a key is required.
    """

    def __init__(
        self, values: Mapping[str, Any] | None, *, file: str | None = None, path: str = ""
    ) -> None:
        if isinstance(values, Section):
            file, path = file or values.file, path or values.path
        self.file: str | None = file
        self.path: str = path
        if values is not None and not isinstance(values, Mapping):
            raise self.error(f"expected keys and values, but found {excerpt(values)}.")
        self._values = dict(values or {})

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Section({self._values!r}, file={self.file!r}, path={self.path!r})"

    def _path_to(self, key: object) -> str:
        return ".".join(str(part) for part in (self.path, key) if part not in ("", None))

    def where(self, key: str | None = None) -> str:
        """Such as `ResNet50.yaml: DataLoader.Train.sampler`."""
        return ": ".join(filter(None, (self.file, self._path_to(key)))) or "The config"

    def error(self, reason: str, key: str | None = None) -> ConfigError:
        """An error to raise, about this section or one of its keys."""
        return ConfigError(f"{self.where(key)}: {reason}")

    def unsupported(self, reason: str, key: str | None = None) -> Unsupported:
        return Unsupported(f"{self.where(key)}: {reason}")

    @contextlib.contextmanager
    def blame(self, key: str | None = None) -> Iterator[None]:
        """Puts the file and key path in front of a `ConfigError` raised in the block."""
        try:
            yield
        except ConfigError as error:
            if not str(error).startswith(self.where()):
                first, *others = error.args or [""]
                error.args = (f"{self.where(key)}: {first}", *others)
            raise

    def only(self, *keys: str) -> None:
        """Refuses any other key."""
        for key in self:
            if key not in keys:
                raise self.unsupported(f"unknown key. {suggest(key, keys)}", key)

    def require(self, key: str) -> Any:
        if self.get(key) is not None:
            return self[key]
        if key in self:
            raise self.error("a value is required.", key)
        match = nearest(key, self, 0.75)
        raise self.error("is missing." + (f" Is {match!r} a slip for it?" if match else ""), key)

    def _absent(self, key: str, default: object) -> bool:
        if default is _REQUIRED:
            self.require(key)
        return self.get(key) is None

    def section(self, key: str, *, required: bool = True) -> Section:
        """The map under `key`. One that is not required may be absent, and is then empty."""
        values = self.require(key) if required else self.get(key)
        return Section(values, file=self.file, path=self._path_to(key))

    def sections(self, key: str, *, required: bool = True) -> list[Section]:
        """The list of maps under `key`. A bare `Name` in it stands for `Name: null`."""
        items = self.require(key) if required else self.get(key)
        if not isinstance(items, list | tuple | None):
            raise self.error(f"expected a list, but found {excerpt(items)}.", key)
        return [
            Section(
                {item: None} if isinstance(item, str) else item,
                file=self.file,
                path=f"{self._path_to(key)}.{index}",
            )
            for index, item in enumerate(items or ())
        ]

    @overload
    def number(self, key: str, *, minimum: float | None = None) -> float: ...
    @overload
    def number(self, key: str, default: T, *, minimum: float | None = None) -> float | T: ...
    def number(self, key: str, default: Any = _REQUIRED, *, minimum: float | None = None) -> Any:
        """A number, which may be spelt as arithmetic."""
        if self._absent(key, default):
            return default
        with self.blame(key):
            value = arithmetic(self[key])
        if minimum is not None and not value >= minimum:
            raise self.error(f"must be at least {minimum}, but is {value}.", key)
        return value

    @overload
    def integer(self, key: str, *, minimum: int | None = None) -> int: ...
    @overload
    def integer(self, key: str, default: T, *, minimum: int | None = None) -> int | T: ...
    def integer(self, key: str, default: Any = _REQUIRED, *, minimum: int | None = None) -> Any:
        if self._absent(key, default):
            return default
        value = self.number(key, minimum=minimum)
        if value % 1 != 0:
            raise self.error(f"must be a whole number, but is {value}.", key)
        return int(value)

    @overload
    def boolean(self, key: str) -> bool: ...
    @overload
    def boolean(self, key: str, default: T) -> bool | T: ...
    def boolean(self, key: str, default: Any = _REQUIRED) -> Any:
        if self._absent(key, default):
            return default
        text = str(self[key]).lower()
        if text not in ("true", "false", "1", "0"):
            raise self.error(f"must be true or false, but is {excerpt(self[key])}.", key)
        return text in ("true", "1")

    @overload
    def string(self, key: str) -> str: ...
    @overload
    def string(self, key: str, default: T) -> str | T: ...
    def string(self, key: str, default: Any = _REQUIRED) -> Any:
        """Text or a path. An integer counts, since a folder may be called 2012."""
        if self._absent(key, default):
            return default
        value = self[key]
        if hasattr(value, "__fspath__"):
            return value.__fspath__()
        if not isinstance(value, str | int) or isinstance(value, bool):
            raise self.error(f"must be text, but is {excerpt(value)}.", key)
        return str(value)

    @overload
    def choice(
        self, key: str, known: Collection[str], *, unsupported: Collection[str] = ()
    ) -> str: ...
    @overload
    def choice(
        self, key: str, known: Collection[str], default: T, *, unsupported: Collection[str] = ()
    ) -> str | T: ...
    def choice(
        self,
        key: str,
        known: Collection[str],
        default: Any = _REQUIRED,
        *,
        unsupported: Collection[str] = (),
    ) -> Any:
        """One of the `known` names. Those in `unsupported` are refused as such, not as slips."""
        if self._absent(key, default):
            return default
        name = self.string(key)
        if name in known:
            return name
        if name in unsupported:
            raise self.unsupported(f"{name} is not supported. Supported: {', '.join(known)}.", key)
        raise self.error(f"unknown name {excerpt(name)}. {suggest(name, known)}", key)
