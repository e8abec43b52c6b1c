"""Decides which parts of a config come from upstream, and says so."""

from __future__ import annotations

import difflib
import functools
import logging
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from types import CodeType
from typing import Any

from asyncreader import ConfigError
from asyncreader.config import Section, Unsupported, build_operators, read_entry
from asyncreader.internal import explain

from ..loader import collated
from ..read import ADVICE, without
from ._adapters import UpstreamCollate, UpstreamSampler, as_upstreams
from ._part import Part, objects_in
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

    def _take(
        self,
        kind: str,
        name: str,
        given: Section,
        arguments: Sequence[Any],
        keywords: Mapping[str, Any],
        create_operators: Callable[..., Any] | None = None,
    ) -> Part:
        """`given` has the config's keys for it."""
        objections = self._objections.get(name, ())
        try:
            call = arguments, dict(keywords)
            part = Part(self.project, kind, name, call, self._seed, create_operators)
        except ConfigError as error:
            failure = error if create_operators else given.error(str(error))
            raise ConfigError(*objections, *failure.args) from None
        except Exception as error:
            line = traceback.extract_tb(error.__traceback__)[-1].line
            cause = explain(error) if str(error) else f"{explain(error)} at `{line}`"
            failure = given.error(f"{self.project.title}'s {name} cannot be built: {cause}")
            raise ConfigError(*objections, *failure.args) from error
        self.taken[name] = kind
        for line in objections:  # It may be a slip, which upstream's class would pass over.
            self._warn(f"{line} So {part!r} runs in place of ours.")
        # A part may hand its keys on to others of the project, which it then holds.
        held = {*map(type, objects_in(part.made))}
        package = self.project.package.partition(".")[0]
        held = {type(part.made), *(each for each in held if each.__module__.startswith(package))}
        self.without_effect(given, _words_of(*held))
        return part

    def _keywords(self, kind: str, name: str, given: Section, offered: Any) -> dict[str, Any]:
        """The `given` keys, under those of the `offered` ones that upstream's class would get."""
        reads = offered if self.project.lenient else _words_of(self.project.registry(kind)[name])
        return {**given, **{key: value for key, value in offered.items() if key in reads}}

    def operators(
        self, entry: Section, table: Mapping[str, Any], adapt: Any, shared: Any = None
    ) -> list[Any]:
        """Ours for that entry, or else upstream's, given to `adapt`."""
        try:
            return build_operators([entry], table, shared=shared)
        except Unsupported as error:
            objection = error
        name, given = read_entry(entry)
        self.find("operator", name, entry, objection if name in table else table)
        keywords = self._keywords("operator", name, given, shared or {})
        return [adapt(self._take("operator", name, given, (), keywords))]

    def data_set(
        self, name: str, given: Section, *arguments: Any, create_operators: Any = None, **more: Any
    ) -> Part:
        """It is built of the `arguments`, or else of the `given` keys and `more`."""
        keywords = {} if arguments else {**given, **more}
        return self._take("data set", name, given, arguments, keywords, create_operators)

    def sampler(self, given: Section, source: Any, **offered: Any) -> UpstreamSampler:
        name, given = given.string("name"), without(given, "name")
        keywords = self._keywords("sampler", name, given, offered)
        dataset = getattr(source, "dataset", source)
        return UpstreamSampler(self._take("sampler", name, given, [dataset], keywords))

    def collate(self, loader: Section) -> Callable[..., UpstreamCollate] | None:
        """What makes it of its other fields."""
        if (name := loader.string("collate_fn", None)) is None:
            return None
        self.find("collate function", name, loader, (), "collate_fn")
        part = self._take("collate function", name, without(loader, *loader), (), {})
        return functools.partial(UpstreamCollate, part)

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
            if not self.project.lenient or reads & (given.keys() - keys):
                raise
            self.without_effect(given, keys)

    def without_effect(self, given: Section, used: Collection[str]) -> None:
        for key in (key for key in given if key not in used):
            self._warn(f"{given.where(key)} has no effect, here or in {self.project.title}.")

    def _warn(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            _log.warning("%s", line)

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


def _words_of(*kinds: type) -> set[Any]:
    """The classes' names, and their methods' parameters and constants: all that they can read."""
    methods = [each for kind in kinds for base in kind.__mro__ for each in vars(base).values()]
    waiting = [getattr(getattr(each, "__wrapped__", each), "__code__", None) for each in methods]
    words: set[Any] = {kind.__name__ for kind in kinds}
    while waiting:
        if isinstance(each := waiting.pop(), CodeType):
            waiting += each.co_consts, each.co_varnames[: each.co_argcount + each.co_kwonlyargcount]
        elif isinstance(each, tuple | frozenset):
            waiting += each
        else:
            words.add(each)
    return words
