"""Reading a config's parameters.

A getter takes a section and a key, as `Section.integer` does. An annotation such as `Count` names
the getter with which `typed` reads that parameter.
"""

from __future__ import annotations

import ast
import functools
import inspect
import math
import os
import re
from collections.abc import Callable, Collection, Iterable
from typing import Annotated, Any, Literal, TypeAlias, TypeVar, get_args, get_origin

from asyncreader import ConfigError
from asyncreader.config import Section, arithmetic

T = TypeVar("T")
Getter: TypeAlias = Callable[[Section, str], T]

ADVICE = "What asyncreader lacks"
"""Starts the line that ends a list of errors."""

_MAX_LITERAL = 1000
# Only such text reaches Python's parser, which prints warnings about other text, such as `1if`.
_NUMBER = r"(?:0[xXoObB][\da-fA-F_]+|(?:\d[\d_]*+\.?\d*+|\.\d++)(?:[eE][+-]?\d++)?)(?![\w.])"
_LITERAL = re.compile(
    rf"""(?:{_NUMBER}|(?:None|True|False)\b|'[^'\\]*'|"[^"\\]*"|[-+()\[\]{{}},:\s])++""", re.ASCII
)


def literal(value: Any) -> Any:
    """What a string such as `None`, `1e-4` or `(1, 2)` spells. Anything else stays as it is.

    A map's values are read so too, at any depth, but not what is inside lists.
    """
    if isinstance(value, dict):
        return {key: literal(item) for key, item in value.items()}
    if not isinstance(value, str) or len(value) > _MAX_LITERAL or not _LITERAL.fullmatch(value):
        return value
    try:
        return ast.literal_eval(value)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return value


def with_literals(config: Section) -> Section:
    return Section(literal(dict(config)), file=config.file, path=config.path)


def together(*steps: Callable[[], Any], also: Iterable[Callable[[], Any]] = ()) -> list[Any]:
    """The steps' results, or one error with all that is wrong. `also` is run only to add to it."""
    errors: list[ConfigError] = []

    def attempt(step: Callable[[], Any]) -> Any:
        try:
            return step()
        except ConfigError as error:
            errors.append(error)

    results = list(map(attempt, steps))
    if not errors:
        return results
    for step in also:
        attempt(step)
    lines = dict.fromkeys(line for error in errors for line in str(error).split("\n"))
    errors[0].args = tuple(sorted(lines, key=lambda line: line.startswith(ADVICE)))
    raise errors[0]


def build_all(entries: Iterable[Section], build: Callable[[Section], list[Any]]) -> list[Any]:
    """The operators of all entries, or one error for all those that cannot be built."""
    groups = together(*(functools.partial(build, entry) for entry in entries))
    return [operator for group in groups for operator in group]


def overridden(given: Section, **values: Any) -> Section:
    values = {key: value for key, value in values.items() if value is not None}
    return Section({**given, **values}, file=given.file, path=given.path)


def without(given: Section, *keys: str) -> Section:
    values = {key: value for key, value in given.items() if key not in keys}
    return Section(values, file=given.file, path=given.path)


def path_in(folder: str, name: str) -> str:
    """Either may be a URL. A signed folder's query belongs after the name."""
    if "://" in name:
        return name
    if "://" not in folder:
        return os.path.join(folder, name)
    folder, mark, query = folder.partition("?")
    return f"{folder.rstrip('/')}/{name.lstrip('/')}{mark}{query}"


count: Getter[int] = functools.partial(Section.integer, minimum=1)
natural: Getter[int] = functools.partial(Section.integer, minimum=0)


def positive(given: Section, key: str) -> float:
    if not 0 < (value := given.number(key)) < math.inf:
        raise given.error(f"must be above 0, but is {value}.", key)
    return value


def chance(given: Section, key: str, default: float = 1) -> float:
    if not 0 <= (value := given.number(key, default)) <= 1:
        raise given.error(f"must be from 0 to 1, but is {value}.", key)
    return value


def numbers(given: Section, key: str) -> Any:
    """A number or a list of them."""
    value = given.require(key)
    if isinstance(value, str) or not hasattr(value, "__len__"):
        return given.number(key)
    with given.blame(key):
        return list(map(arithmetic, value))


def items(given: Section, key: str) -> Section:
    """A list's items by number. A lone value is a list of one."""
    value = given.require(key)
    listed = value if isinstance(value, list | tuple) else [value]
    numbered = {str(number): item for number, item in enumerate(listed)}
    return Section(numbered, file=given.file, path=f"{given.path}.{key}".lstrip("."))


def series(getter: Getter[T], *lengths: int) -> Getter[list[T]]:
    """The getter for a list of such values. With `lengths`, it must have one of them."""

    def get(given: Section, key: str) -> list[T]:
        listed = items(given, key)
        fits = len(listed) in lengths if lengths else len(listed) > 0
        if not fits or not isinstance(given[key], list | tuple):
            wanted = " or ".join(map(str, lengths)) or "some"
            raise given.error(f"must be a list of {wanted} values, but is {given[key]!r}.", key)
        return [getter(listed, number) for number in listed]

    return get


def sizes(given: Section, key: str, meaning: str, default: Any = None) -> tuple[int, ...]:
    """A list of positive integers, one for each of the comma-separated names in `meaning`."""
    value = default if default and given.get(key) is None else numbers(given, key)
    complete = isinstance(value, list | tuple) and len(value) == meaning.count(",") + 1
    if not complete or any(number % 1 or number < 1 for number in value):
        raise given.error(f"must be [{meaning}] in positive integers, but is {value!r}.", key)
    return tuple(map(int, value))


def height_first(given: Section, key: str, least: int = 1) -> tuple[int, int]:
    """From one number or [width, height]."""
    value = numbers(given, key)
    sides = value if isinstance(value, list) else [value, value]
    if len(sides) != 2 or any(side % 1 or side < least for side in sides):
        raise ConfigError(
            f"{key} must be a whole number of at least {least}, or two with the horizontal one "
            f"first, not {value!r}."
        )
    return int(sides[1]), int(sides[0])


Count: TypeAlias = Annotated[int, count]
Natural: TypeAlias = Annotated[int, natural]
Positive: TypeAlias = Annotated[float, positive]
Numbers: TypeAlias = Annotated[Any, numbers]
Size: TypeAlias = Annotated[tuple[int, int], height_first]

_GETTERS: dict[Any, Getter[Any]] = {
    Any: Section.get,
    bool: Section.boolean,
    int: Section.integer,
    float: Section.number,
    str: Section.string,
}


def typed(factory: Callable[..., Any], hidden: Collection[str] = ()) -> Callable[..., Any]:
    """The factory without the `hidden` parameters, reading each value as it is annotated.

    Null stands for the default, unless the annotation is Any or allows None.
    """
    signature = inspect.signature(factory, eval_str=True)
    parameters = {name: p for name, p in signature.parameters.items() if name not in hidden}

    def call(**values: Any) -> Any:
        given = Section(values)
        arguments: dict[str, Any] = {}
        for key, value in values.items():
            kind = parameters[key].annotation
            optional = type(None) in get_args(kind)
            if value is None and (optional or kind is Any):
                arguments[key] = None
            elif value is not None or parameters[key].default is inspect.Parameter.empty:
                arguments[key] = _get(given, key, get_args(kind)[0] if optional else kind)
        return factory(**arguments)

    call.__signature__ = signature.replace(parameters=[*parameters.values()])  # type: ignore[attr-defined]
    return call


def _get(given: Section, key: str, kind: Any) -> Any:
    if get_origin(kind) is Literal:
        return given.choice(key, get_args(kind))
    getter = kind.__metadata__[0] if get_origin(kind) is Annotated else _GETTERS[kind]
    return getter(given, key)
