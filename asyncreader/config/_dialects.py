"""Finding the plugin that understands a config."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

from ..base.errors import ConfigError, explain
from ..base.text import AnyPath, excerpt
from ._load import Overrides, load
from ._section import Section, suggest

if TYPE_CHECKING:
    from .._reader import Reader

_GROUP = "asyncreader.dialects"
_MODES = ("train", "valid", "test", "infer")


class Dialect(Protocol):
    """What an entry point in the group `asyncreader.dialects` names: an object or a module."""

    @property
    def name(self) -> str: ...

    def recognises(self, config: Section) -> bool:
        """Whether the config is of this dialect, going by its keys."""

    def reader(self, config: Section, mode: str, options: Mapping[str, Any]) -> Reader:
        """`options` are the caller's `Reader` options, which beat what the config implies."""


def from_config(
    path_or_dict: AnyPath | Mapping[str, Any],
    mode: str,
    overrides: Overrides | None = None,
    *,
    dialect: str | Dialect | None = None,
    **options: Any,
) -> Reader:
    """The reader that a config describes for `mode`: train, valid, test or infer.

    `overrides` change the config, and `options` the `Reader` options that it implies.
    """
    if mode not in _MODES:
        hint = "Did you mean 'valid'?" if str(mode).lower() == "eval" else suggest(mode, _MODES)
        raise ConfigError(f"Unknown mode {excerpt(mode)}. {hint}")
    config = load(path_or_dict, overrides)
    if dialect is None or isinstance(dialect, str):
        dialect = _recognise(config, dialect)
    return dialect.reader(config, mode, options)


def _recognise(config: Section, wanted: str | None) -> Dialect:
    from importlib.metadata import entry_points  # Slow to import, and workers never need it.

    points = {point.name: point for point in entry_points(group=_GROUP)}
    if wanted is not None and wanted not in points:
        raise ConfigError(f"Unknown dialect {wanted!r}. {suggest(wanted, points)}")
    matches: dict[str, Dialect] = {}
    broken = ""
    for name in sorted(points) if wanted is None else [wanted]:
        try:
            dialect = points[name].load()
            if wanted is not None or dialect.recognises(config):
                matches[name] = dialect
        except Exception as error:  # One plugin's trouble must not stop the others.
            broken += f" The plugin {name} could not be used ({explain(error)})."
    if len(matches) == 1:
        return matches.popitem()[1]
    if matches:
        raise config.error(f"it fits {' and '.join(matches)}. Choose one with `dialect`.")
    raise config.error(
        f"no dialect recognises a config with the keys {excerpt(list(config))}. "
        f"Installed: {', '.join(sorted(points)) or 'none'}.{broken}"
    )
