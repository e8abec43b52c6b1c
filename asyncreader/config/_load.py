"""A config from a file or a dict, with the caller's overrides."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from ..base.errors import ConfigError
from ..base.text import AnyPath, as_path, excerpt
from ._files import MAX_DEPTH, MAX_NODES, MAX_YAML_BYTES, load_json, load_yaml, parse_yaml
from ._section import Section, nearest, suggest

Overrides: TypeAlias = Mapping[str, Any] | Iterable[str] | str

# Tells `batch_sise` from `batch_size`, but lets `use_xpu` stand beside `use_gpu`.
_SLIP = 0.88


def load(
    config: AnyPath | Mapping[str, Any],
    overrides: Overrides | None = None,
    *,
    encoding: str | None = None,
    max_bytes: int = MAX_YAML_BYTES,
    max_nodes: int = MAX_NODES,
) -> Section:
    """A private copy of a config, from a YAML or JSON file or a dict, with `overrides` applied.

    Overrides are `{"a.b.0.c": value}` or `["a.b.0.c=value"]`. Only the last key may be new.
    """
    values: Any
    if isinstance(config, Mapping):
        values, file = config, config.file if isinstance(config, Section) else None
    else:
        file = as_path(config, "A config that is not a dict")
        if file.lower().endswith(".json"):
            values = load_json(file, encoding=encoding, max_bytes=max_bytes)
        else:
            values = load_yaml(file, encoding=encoding, max_bytes=max_bytes, max_nodes=max_nodes)
        if values is None:
            raise ConfigError(f"{file} is empty.")
    section = Section(values, file=file)
    with section.blame():
        values = _copy(section)
        for key, value in _pairs(overrides):
            _assign(values, key, _copy(value))
    return Section(values, file=file)


def _copy(value: Any, depth: int = 0) -> Any:
    """Unlike `deepcopy`, this parts the users of an alias, and leaves other objects alone."""
    if depth > MAX_DEPTH:
        raise ConfigError(f"it contains itself, or is nested more than {MAX_DEPTH} levels deep.")
    if isinstance(value, Mapping):
        return {key: _copy(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_copy(item, depth + 1) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def _pairs(overrides: Overrides | None) -> Iterator[tuple[str, Any]]:
    if isinstance(overrides, Mapping):
        yield from ((str(key), value) for key, value in overrides.items())
        return
    if not isinstance(overrides, Iterable | None):
        raise ConfigError("overrides must be a dict, or a list of key=value strings.")
    for text in [overrides] if isinstance(overrides, str) else overrides or ():
        if not isinstance(text, str) or "=" not in text:
            raise ConfigError(f"the override {excerpt(text)} is not of the form key=value.")
        key, _, value = text.partition("=")
        # Alone, these are delimiters rather than YAML's punctuation.
        if value in (" ", "\t", ",", "|", ":", "#"):
            yield key.strip(), value
        else:
            yield key.strip(), parse_yaml(value, f"the override {excerpt(text)}")


def _assign(config: dict[str, Any], path: str, value: Any) -> None:
    parts = path.removeprefix("+").split(".")
    node: Any = config
    for depth, part in enumerate(parts):
        last = depth == len(parts) - 1
        above = ".".join(parts[:depth]) or "the config"
        try:
            key = _find(node, part, may_add=last, forced=path.startswith("+"))
        except LookupError as error:
            raise ConfigError(f"cannot override {path}: {above} {error.args[0]}") from None
        if last:
            node[key] = value
            return
        child = node[key] if isinstance(node, list) else node.get(key)
        # An operator without parameters is `Name: null`.
        node[key] = {} if child is None else list(child) if isinstance(child, tuple) else child
        node = node[key]


def _find(node: Any, part: str, *, may_add: bool, forced: bool) -> Any:
    if not part:
        raise LookupError("is followed by an empty key.")
    if isinstance(node, list):
        if not part.removeprefix("-").isdecimal() or len(part) > 9:
            raise LookupError(f"is a list, so it needs a number rather than {part!r}.")
        if not -len(node) <= int(part) < len(node):
            raise LookupError(f"has {len(node)} items, counted from 0.")
        return int(part)
    if not isinstance(node, dict):
        raise LookupError(f"is {excerpt(node)}, which has no keys.")
    for key in node:
        if str(key) == part:
            return key
    if forced or (may_add and not nearest(part, node, _SLIP)):
        return part
    raise LookupError(f"has no {part!r}. {suggest(part, node)} To add a key, start with +.")
