"""Decides which parts of a config come from upstream, and says so."""

from __future__ import annotations

import difflib
import logging
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from asyncreader import ConfigError
from asyncreader.config import Section, Unsupported, build_operators, read_entry
from asyncreader.internal import explain

from .._loader import collated
from ..read import ADVICE
from ._adapters import as_upstreams
from ._part import Part
from ._project import Project

_log = logging.getLogger("asyncreader")


class Upstream:
    """The parts of a `project` that one reader uses. `seed` is that of their constructors."""

    def __init__(self, project: Project, seed: int = 0) -> None:
        self.project, self._seed = project, seed
        self.taken: dict[str, str] = {}  # Each one's kind.
        self._objections: dict[str, tuple[str, ...]] = {}
        self._said: set[str] = set()

    def find(self, kind: str, name: str, where: Section, lack: Any, key: str | None = None) -> None:
        """Checks that upstream has it. `lack` is our objection, or else the names that we have."""
        title, package = self.project.title, self.project.package
        theirs, lines = dict[str, type](), list[str]()
        try:
            theirs = self.project.registry(kind)
        except Exception as error:
            lines.append(
                f"{ADVICE} is taken from {title}, but {package} cannot be imported "
                f"({explain(error)}). Install the requirements of {title}'s repository, and put "
                "its folder on PYTHONPATH."
            )
        if name in theirs:
            self._objections[name] = lack.args if isinstance(lack, ConfigError) else ()
            return
        if isinstance(lack, ConfigError):
            raise ConfigError(*lack.args, *lines)
        near = difflib.get_close_matches(name, [*lack, *theirs], 1, 0.88 if lines else 0.6)
        problem = f"unknown {kind} {name[:100]!r}: neither asyncreader nor {package} has it."
        if lines:  # Then only a slip in the middle tells a wrong name from one of upstream's.
            near = [n for n in near if name.startswith(n[:3]) and not name.startswith(n)]
            problem = f"the {kind} {name[:100]} is not supported by asyncreader itself."
        if near:
            problem = f"unknown {kind} {name[:100]!r}. Did you mean {near[0]!r}?"
        raise ConfigError(*where.error(problem, key).args, *lines)

    def take(
        self,
        kind: str,
        name: str,
        given: Section,
        *arguments: Any,
        keywords: Mapping[str, Any] | None = None,
        create_operators: Callable[..., Any] | None = None,
    ) -> Part:
        """Built of `arguments` and `keywords`, which by default are the keys that are `given`."""
        reads = _words_of(self.project.registry(kind)[name])
        call = arguments, dict(given) if keywords is None else keywords
        try:
            part = Part(self.project, kind, name, call, self._seed, create_operators)
        except ConfigError as error:
            raise (error if create_operators else given.error(str(error))) from None
        except Exception as error:
            line = traceback.extract_tb(error.__traceback__)[-1].line
            cause = explain(error) if str(error) else f"{explain(error)} at `{line}`"
            failure = given.error(f"{self.project.title}'s {name} cannot be built: {cause}")
            raise ConfigError(*self._objections.get(name, ()), *failure.args) from error
        self.taken[name] = kind
        self.without_effect(given, reads)
        return part

    def wanted(self, kind: str, name: str, **offered: Any) -> dict[str, Any]:
        """Those of the values that upstream's class, which has been found, asks for."""
        reads = _words_of(self.project.registry(kind)[name])
        return {key: value for key, value in offered.items() if key in reads}

    def operators(
        self,
        entry: Section,
        table: Mapping[str, Any],
        adapt: Callable[[Part], Any],
        keywords: Callable[[str, Section], Mapping[str, Any]] = lambda _, given: dict(given),
        **options: Any,
    ) -> list[Any]:
        """Ours for that entry, or else upstream's."""
        try:
            return build_operators([entry], table, **options)
        except Unsupported as error:
            objection = error
        name, given = read_entry(entry)
        self.find("operator", name, entry, objection if name in table else table)
        return [adapt(self.take("operator", name, given, keywords=keywords(name, given)))]

    def is_ours(
        self, kind: str, given: Section, keys: Mapping[str, Collection[str]], key: str = "name"
    ) -> bool:
        """`keys` has those of each name that we know. What is not ours must be upstream's."""
        name, lack = given.string(key), keys
        try:
            if name in keys:
                self.only(kind, name, given, keys[name])
                return True
        except Unsupported as error:
            lack = error  # type: ignore[assignment]
        self.find(kind, name, given, lack, key)
        return False

    def only(self, kind: str, name: str, given: Section, keys: Collection[str]) -> None:
        """`given.only`, but a key that upstream's class takes and never reads costs a warning."""
        try:
            given.only(*keys)
        except Unsupported as error:
            try:
                reads = _words_of(self.project.registry(kind)[name])
            except Exception:
                raise error from None
            if reads & (given.keys() - keys):
                raise
            self.without_effect(given, keys)

    def without_effect(self, given: Section, used: Collection[str]) -> None:
        for place in (given.where(key) for key in given if key not in used):
            if place not in self._said:
                self._said.add(place)
                _log.warning("%s has no effect, here or in %s.", place, self.project.title)

    def announce(self, merged: dict[str, Any] | None = None, given: Collection[str] = ()) -> None:
        """Also gives the `merged` options a worker, in place of a config's 0: in the trainer's
        process, upstream's code would share the global generators with it."""
        if self.taken:
            parts = ", ".join(f"{name} ({kind})" for name, kind in self.taken.items())
            _log.warning("These parts run as %s's own code: %s.", self.project.title, parts)
        draws = {*self.taken.values()} - {"sampler"}
        if draws and merged and merged.get("workers") == 0 and "workers" not in given:
            merged["workers"] = 1

    def layout(self, batch: Mapping[str, Any], keys: Sequence[str] | None = None) -> Any:
        """A batch as Paddle's loader would give it."""
        if self.taken and "collate function" not in self.taken.values():
            batch = {name: collated(rows) for name, rows in batch.items()}
        return as_upstreams(batch, keys)


def _words_of(kind: type) -> set[Any]:
    """The parameters and the constants of a class's methods: all the keys that it can read."""
    words: set[Any] = set()
    for base in kind.__mro__:
        for method in vars(base).values():
            if code := getattr(getattr(method, "__wrapped__", method), "__code__", None):
                words.update(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
                for constant in code.co_consts:
                    words.update(constant if isinstance(constant, tuple) else [constant])
    return words
