"""YAML and JSON files, read as plain data and within limits."""

from __future__ import annotations

import json
from typing import Any

import yaml

from .._checks import whole
from .._errors import ConfigError
from .._text import AnyPath, as_path, decode_pieces, size_of

MAX_YAML_BYTES = 1 << 22
MAX_JSON_BYTES = 1 << 30
MAX_NODES = 200_000
MAX_DEPTH = 100

_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Loader(_SafeLoader):  # type: ignore[misc]
    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError, OverflowError) as error:
            # PyYAML lets these out for values such as `2024-13-45` and `!!bool maybe`.
            problem = f"cannot read this as {node.tag.rpartition(':')[2]} ({error})"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None


# `yaml.dump` writes tuples so, and they are only data.
_Loader.add_constructor(
    "tag:yaml.org,2002:python/tuple", lambda loader, node: loader.construct_sequence(node, True)
)


def load_yaml(
    path: AnyPath,
    *,
    encoding: str | None = None,
    max_bytes: int = MAX_YAML_BYTES,
    max_nodes: int = MAX_NODES,
) -> Any:
    """A YAML file's data. `max_nodes` limits the number of values once aliases are expanded."""
    name = as_path(path, "A config")
    return parse_yaml(_read(name, encoding, max_bytes), name, whole("max_nodes", max_nodes, 1))


def load_json(
    path: AnyPath, *, encoding: str | None = None, max_bytes: int = MAX_JSON_BYTES
) -> Any:
    """A JSON file's data."""
    name = as_path(path, "A JSON file")
    text = _read(name, encoding, max_bytes)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise ConfigError(
            f"{name}:{error.lineno}: not valid JSON at column {error.colno}: {error.msg}."
        ) from None
    except RecursionError:
        raise ConfigError(f"{name}: the JSON is nested too deeply.") from None
    except ValueError as error:
        raise ConfigError(f"{name}: not valid JSON: {error}.") from None


def _read(path: str, encoding: str | None, max_bytes: int) -> str:
    size = size_of(path)
    if size > whole("max_bytes", max_bytes, 1):
        raise ConfigError(
            f"{path} has {size:,} bytes, and the limit is {max_bytes:,}. "
            "If it is the right file, raise `max_bytes`."
        )
    return "".join(decode_pieces(path, encoding))


def parse_yaml(text: str, name: str, max_nodes: int = MAX_NODES) -> Any:
    try:
        _check_expansion(text, name, max_nodes)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        mark, start = error.problem_mark, error.context_mark
        line = mark.line + 1 if mark else 1
        context = f" ({error.context} on line {start.line + 1})" if start and error.context else ""
        if mark and "\t" in "".join(text.split("\n")[mark.line : line])[: mark.column + 1]:
            context += ". Indent with spaces, not tabs"
        raise ConfigError(f"{name}:{line}: not valid YAML: {error.problem}{context}.") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(0, text.find(chr(max(0, error.character))))) + 1
        raise ConfigError(f"{name}:{line}: not valid YAML: {error.reason}.") from None
    except UnicodeError as error:
        raise ConfigError(f"{name}: not valid YAML: {error}.") from None


def _check_expansion(text: str, name: str, max_nodes: int) -> None:
    """Counts from the parser's events, before anything is built and without recursion."""
    anchors: dict[str | None, tuple[int, int]] = {}  # The values in each, and its height.
    unclosed: list[tuple[str | None, int]] = []
    heights = [0]
    count = 0
    for event in yaml.parse(text, _Loader):
        height = 0
        where = f"{name}:{event.start_mark.line + 1}" if event.start_mark else name
        if isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in unclosed):
                raise ConfigError(f"{where}: the alias *{event.anchor} is inside its own value.")
            size, height = anchors.get(event.anchor, (1, 0))
            count += size
        elif isinstance(event, yaml.ScalarEvent):
            count += 1
        elif isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, count))
            heights.append(0)
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            height = heights.pop() + 1
            anchors[anchor] = count - before, height
        heights[-1] = max(heights[-1], height)
        if len(unclosed) + height > MAX_DEPTH:
            raise ConfigError(f"{where}: the YAML is nested more than {MAX_DEPTH} levels deep.")
        if count > max_nodes:
            raise ConfigError(
                f"{where}: the YAML has more than {max_nodes:,} values once its aliases are "
                "expanded. If that is meant, raise `max_nodes`."
            )
