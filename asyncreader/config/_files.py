"""YAML and JSON files, read as plain data and within limits."""

from __future__ import annotations

import json
import re
from collections import Counter
from typing import Any

import yaml

from ..base.checks import whole
from ..base.errors import ConfigError
from ..base.text import AnyPath, as_path, decode_pieces, size_of

MAX_YAML_BYTES = 1 << 22
MAX_JSON_BYTES = 1 << 30
MAX_NODES = 200_000
MAX_DEPTH = 100
_EXPANSION = 4  # How many times `max_bytes` the text may be once its aliases are expanded.
_MAX_NUMBER_LENGTH = 1000

_WIDE_SPACES = ("\xa0", "\u3000")  # Text copied from a web page or typed with an input method.
_USE_SPACES = "Replace the no-break or full-width space with a plain one"
# What a parser's message leaves unsaid. The patterns see the text, with a mark at the error.
_HERE = "\0"
_FENCE = {r"\0```": "Remove the lines with ```, which are Markdown"}
_YAML_ADVICE = _FENCE | {
    r"\n[^\t]*\t.*\0|\0\t": "Indent with spaces, not tabs",
    r"[:-][\xa0\u3000]": _USE_SPACES,
}
_JSON_ADVICE = _FENCE | {
    r"\0(//|/\*|#)": "JSON has no comments",
    r",\s*\0[]}]": "Remove the comma before the closing bracket",
    r"\0[\xa0\u3000]": _USE_SPACES,
}

_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _YamlLoader(_SafeLoader):  # type: ignore[misc]
    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            # One such as 1:2:3:… is in base 60, and takes time by the square of its length.
            if node.tag.endswith((":int", ":float")) and len(node.value) > _MAX_NUMBER_LENGTH:
                raise ValueError(f"it is longer than {_MAX_NUMBER_LENGTH:,} characters")
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError, OverflowError) as error:
            # PyYAML lets these out for values such as `2024-13-45` and `!!bool maybe`.
            problem = f"cannot read this as {node.tag.rpartition(':')[2]} ({error})"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None


# `yaml.dump` writes tuples so, and they are only data.
_YamlLoader.add_constructor(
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
    text = _read(name, encoding, max_bytes)
    return parse_yaml(text, name, whole("max_nodes", max_nodes, 1), max_bytes)


def load_json(
    path: AnyPath, *, encoding: str | None = None, max_bytes: int = MAX_JSON_BYTES
) -> Any:
    """A JSON file's data."""
    name = as_path(path, "A JSON file")
    text = _read(name, encoding, max_bytes)

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            key = Counter(key for key, _ in pairs).most_common(1)[0][0]
            places = list(
                re.finditer(re.escape(json.dumps(key, ensure_ascii=False)) + r"\s*:", text)
            )
            # The parser does not say where it is, so a key that other objects have too has no line.
            line = f":{text.count(chr(10), 0, places[1].start()) + 1}" if len(places) == 2 else ""
            raise ConfigError(f"{name}{line}: the key {key!r} is given twice in one object.")
        return found

    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except ConfigError:
        raise
    except json.JSONDecodeError as error:
        if not text.strip():
            raise ConfigError(f"{name} is empty.") from None
        before, after = text[max(0, error.pos - 80) : error.pos], text[error.pos : error.pos + 3]
        raise ConfigError(
            f"{name}:{error.lineno}: not valid JSON at column {error.colno}: {error.msg}"
            f"{_advice(_JSON_ADVICE, before + _HERE + after)}."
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


def parse_yaml(
    text: str, name: str, max_nodes: int = MAX_NODES, max_bytes: int = MAX_YAML_BYTES
) -> Any:
    try:
        _check_expansion(text, name, max_nodes, max_bytes)
        return yaml.load(text, _YamlLoader)
    except yaml.MarkedYAMLError as error:
        mark, start = error.problem_mark, error.context_mark
        line = mark.line + 1 if mark else 1
        context = f" ({error.context} on line {start.line + 1})" if start and error.context else ""
        if mark:
            lines = text.split("\n")
            above, here = (
                "".join(lines[max(0, line - 2) : line - 1]),
                "".join(lines[line - 1 : line]),
            )
            place = f"{above}\n{here[: mark.column]}{_HERE}{here[mark.column :]}"
            context += _advice(_YAML_ADVICE, place)
        raise ConfigError(f"{name}:{line}: not valid YAML: {error.problem}{context}.") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(0, text.find(chr(max(0, error.character))))) + 1
        raise ConfigError(f"{name}:{line}: not valid YAML: {error.reason}.") from None
    except UnicodeError as error:
        raise ConfigError(f"{name}: not valid YAML: {error}.") from None


def _advice(table: dict[str, str], place: str) -> str:
    return next(
        (f". {advice}" for pattern, advice in table.items() if re.search(pattern, place)), ""
    )


def _check_expansion(text: str, name: str, max_nodes: int, max_bytes: int) -> None:
    """Counts from the parser's events, before anything is built and without recursion."""
    anchors: dict[str | None, tuple[int, int, int]] = {}  # Its values, characters and height.
    unclosed: list[tuple[str | None, int, int]] = []
    heights, lines = [0], text.split("\n")
    count = characters = 0
    for event in yaml.parse(text, _YamlLoader):
        height = 0
        where = f"{name}:{event.start_mark.line + 1}" if event.start_mark else name
        if isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _, _ in unclosed):
                raise ConfigError(f"{where}: the alias *{event.anchor} is inside its own value.")
            values, length, height = anchors.get(event.anchor, (1, 0, 0))
            count, characters = count + values, characters + length
        elif isinstance(event, yaml.ScalarEvent):
            _check_indentation(event, lines, where)
            anchors[event.anchor] = 1, len(event.value), 0
            count, characters = count + 1, characters + len(event.value)
        elif isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, count, characters))
            heights.append(0)
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values, length = unclosed.pop()
            height = heights.pop() + 1
            anchors[anchor] = count - values, characters - length, height
        heights[-1] = max(heights[-1], height)
        if len(unclosed) + height > MAX_DEPTH:
            raise ConfigError(f"{where}: the YAML is nested more than {MAX_DEPTH} levels deep.")
        if count > max_nodes:
            raise _too_much(where, f"{max_nodes:,} values", "max_nodes")
        if characters > (limit := _EXPANSION * max(max_bytes, MAX_YAML_BYTES)):
            raise _too_much(where, f"{limit:,} characters", "max_bytes")


def _check_indentation(event: Any, lines: list[str], where: str) -> None:
    """YAML would take a wide space for part of the key, and put that key at another level."""
    if event.value.startswith(_WIDE_SPACES) and not event.style:
        start, end = event.start_mark, event.end_mark
        line = "".join(lines[start.line : start.line + 1])
        if line.startswith(":", end.column) and re.compile(" *").fullmatch(line, 0, start.column):
            raise ConfigError(f"{where}: the indentation is not valid. {_USE_SPACES}.")


def _too_much(where: str, limit: str, option: str) -> ConfigError:
    return ConfigError(
        f"{where}: the YAML has more than {limit} once its aliases are expanded. "
        f"If that is meant, raise `{option}`."
    )
