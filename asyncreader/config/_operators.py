"""From the names in a config to operators."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeAlias

from ..base.errors import ConfigError, explain
from ..base.text import excerpt
from ._section import Section, Unsupported, suggest

Factory: TypeAlias = Callable[..., Any]

_registered: dict[str, Factory] = {}


def register_operator(name: str, factory: Factory) -> None:
    """Lets any dialect's config name your operator, in place of a built-in one if there is one.

    `factory` gets the config's parameters as keywords and returns a transform or a mix operator.
    """
    if not isinstance(name, str) or not name or not callable(factory):
        raise ConfigError("register_operator needs a name, then a class or a function.")
    _registered[name] = factory


def build_operators(
    entries: Iterable[Section],
    table: Mapping[str, Factory],
    *,
    shared: Mapping[str, Any] | None = None,
    ignore_unknown: bool = False,
    unsupported: Collection[str] = (),
) -> list[Any]:
    """The operators for entries of the form `{Name: {parameters}}` or `{name: Name, ...}`.

    A factory in `table` returns an operator, a list of them, or None for none. `shared` values
    go to each factory that takes them, and beat the entry's own. Parameters that a factory
    does not take are refused unless `ignore_unknown`. That error, as that for a name which is not
    in `table`, is `Unsupported`, so that a dialect can look elsewhere.
    """
    factories = {**table, **_registered}
    operators: list[Any] = []
    for entry in entries:
        name, parameters = read_entry(entry)
        if name not in factories:
            problem = f"unknown operator {excerpt(name)}. {suggest(name, factories)}"
            if name in unsupported:
                problem = f"the operator {name} is not supported."
            raise entry.unsupported(f"{problem} Add your own with asyncreader.register_operator.")
        try:
            built = _call(factories[name], parameters, shared or {}, ignore_unknown)
        except Unsupported as error:  # No other operator may stand in for a user's own.
            raise (ConfigError(*error.args) if name in _registered else error) from None
        if name in _registered and built is None:
            raise entry.error(f"the factory registered as {name} returned None.")
        operators += built if isinstance(built, list) else [] if built is None else [built]
    return operators


def read_entry(entry: Section) -> tuple[str, Section]:
    """An operator's name and its parameters."""
    if isinstance(entry.get("name"), str):
        parameters = {key: value for key, value in entry.items() if key != "name"}
        return entry["name"], Section(parameters, file=entry.file, path=entry.path)
    if len(entry) != 1:
        raise entry.error(
            f"expected one operator, as `Name: {{parameters}}`, but found the keys {list(entry)}. "
            "Parameters must be indented further than the name."
        )
    [name] = entry
    return name, entry.section(name, required=False)


def _call(factory: Factory, given: Section, shared: Mapping[str, Any], ignore_unknown: bool) -> Any:
    try:
        accepted = list(inspect.signature(factory).parameters.values())
    except ValueError:  # Compiled classes may have no signature.
        accepted, shared = [inspect.Parameter("any", inspect.Parameter.VAR_KEYWORD)], {}
    named = {p.name: p for p in accepted if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    arguments = {**given, **shared}
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted):
        for key in () if ignore_unknown else given:
            if key not in named:
                raise given.unsupported(f"unknown parameter. {suggest(key, named)}", key)
        arguments = {key: value for key, value in arguments.items() if key in named}
    for key, parameter in named.items():
        if parameter.default is parameter.empty and key not in arguments:
            given.require(key)
    with given.blame():
        try:
            return factory(**arguments)
        except ConfigError:
            raise
        except Exception as error:
            raise ConfigError(explain(error)) from error
