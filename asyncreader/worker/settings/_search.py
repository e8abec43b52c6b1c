"""Finds the values in the user's own modules that a program's code can reach.

It follows names, as cloudpickle does for a script's functions. So a model or a server that merely
lives in the same module as a transform stays in the host.
"""

from __future__ import annotations

import argparse
import contextlib
import dis
import enum
import functools
import importlib.util
import inspect
import io
import sys
import sysconfig
from pathlib import PurePath
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from ...data.values import PLAIN, script_of
from ._first_use import Writes, nested
from ._program import RESULT, SettingPath, WithSettings
from ._snapshot import NotingPickler, Snapshot, Unsent, snapshot, without

_CACHED = type(functools.cache(id))
_CODE = FunctionType, type, ModuleType, _CACHED
_WRAPPED = ("__wrapped__", "__func__", "func", "fget")
_DEFAULTS = ("__defaults__", "__kwdefaults__")
_MOST_FIELDS, _MOST_RESULT_BYTES = 1000, 1 << 16
_CONSTRUCTORS = ("__init__", "__post_init__")


def with_settings(program: Any) -> WithSettings:
    search = _Search()
    with io.BytesIO() as file, contextlib.ExitStack() as registered:
        NotingPickler(file, registered, search.note_pickled).dump(program)
        pickled = file.getvalue()
    search.run()
    return WithSettings(pickled, search.settings, search.optional)


class _Search:
    def __init__(self) -> None:
        self.settings: dict[SettingPath, Snapshot] = {}
        self.optional: set[SettingPath] = set()
        self._seen: dict[int, Any] = {}
        self._waiting: list[Any] = []
        self._modules: list[ModuleType] = []  # Those that code has as objects.
        self._names: set[str] = set()  # That the code so far mentions.
        self._taken: set[SettingPath] = set()
        self._pickled_whole: set[int] = set()  # Lambdas and inner functions, with their globals.
        self._members: list[tuple[type, str]] = []  # Of classes, and named by no code so far.
        self._writers: dict[FunctionType, Writes] = {}

    def note(self, value: Any) -> None:
        if isinstance(value, _CODE) and id(value) not in self._seen:
            self._seen[id(value)] = value
            self._waiting.append(value)

    def note_pickled(self, value: Any) -> None:
        self.note(value)
        if isinstance(value, FunctionType) and not _path_to(
            value, sys.modules.get(value.__module__)
        ):
            self._pickled_whole.add(id(value))

    def run(self) -> None:
        self._follow()
        needed, writers = set(self.settings), dict(self._writers)
        # A library may call the other methods, or nobody. That is no ground for a refusal.
        while self._members:
            self._member(*self._members.pop())
            self._follow()
        self.optional = self.settings.keys() - needed
        for function, writes in writers.items():
            self._leave_to_first_use(function, writes)

    def _leave_to_first_use(self, function: FunctionType, writes: Writes) -> None:
        """A worker that cannot be given a handle must not be told that it is open either."""
        module = function.__globals__["__name__"]
        self.optional |= {SettingPath(module, (name,)) for name in writes.globals | writes.filled}
        assigned = {SettingPath(module, (name,)) for name in writes.globals}
        state = self._state(function, set())
        if any(isinstance(self.settings.get(place), Unsent) for place in assigned):
            self._withhold(assigned)
        elif any(isinstance(self.settings.get(place), Unsent) for place in state) or not (
            state - {SettingPath(module, (name,)) for name in writes.flags}
        ):  # The flag guards a handle, or something outside the module, such as a plugin.
            self._withhold({SettingPath(module, (name,)) for name in writes.flags})

        attributes = {
            place for place in self.settings if place.path[1:] and place.path[-1] in writes.parts
        }
        self.optional |= attributes
        if any(isinstance(self.settings[place], Unsent) for place in attributes):
            self._withhold(attributes)
        for place, value in self.settings.items():
            self.settings[place] = without(value, writes.parts)

    def _state(self, function: FunctionType, seen: set[FunctionType]) -> set[SettingPath]:
        """The globals that it writes, itself or through the functions that it names."""
        if function in seen or (writes := self._writers.get(function)) is None:
            return set()
        seen.add(function)
        module = function.__globals__
        state = {
            SettingPath(module["__name__"], (name,)) for name in writes.globals | writes.filled
        }
        for name in function.__code__.co_names:
            if isinstance(called := module.get(name), FunctionType):
                state |= self._state(called, seen)
        return state

    def _withhold(self, places: set[SettingPath]) -> None:
        """Values with parts stay, since the worker's import may have made their like."""
        for place in places & self.settings.keys():
            if isinstance(self.settings[place], bytes):
                del self.settings[place]

    def _follow(self) -> None:
        while self._waiting:
            while self._waiting:
                if isinstance(value := self._waiting.pop(), FunctionType):
                    self._function(value)
                elif isinstance(value, type):
                    self._class(value)
                elif isinstance(value, _CACHED):
                    self._unwrap(value)
                    self._cached_result(value)
                elif _is_own(value):
                    self._modules.append(value)
            for module in self._modules:
                # A computed name, as in getattr(config, name), could be that of any plain value.
                for name, value in list(vars(module).items()):
                    if name in self._names or type(value) in PLAIN:
                        self._global(module, name)
            members, self._members = self._members, []
            for kind, name in members:
                if name in self._names or _is_called_unnamed(kind, name):
                    self._member(kind, name)
                else:
                    self._members.append((kind, name))

    def _function(self, function: FunctionType) -> None:
        self._unwrap(function)
        module = sys.modules.get(function.__globals__.get("__name__", ""))
        if module is None or not (_is_own(module) or _is_script(module)):
            return
        is_own = _is_own(module) and id(function) not in self._pickled_whole
        for code in nested(function.__code__):
            self._names.update(code.co_names, (c for c in code.co_consts if type(c) is str))
            instructions = list(dis.get_instructions(code))
            for place, one in enumerate(instructions):
                if one.opname == "IMPORT_NAME":
                    self._import(one.argval, instructions[place - 2].argval, module)
                elif is_own and one.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                    self._global(module, one.argval)
        for cell in function.__closure__ or ():  # A decorator's, to the function inside.
            with contextlib.suppress(ValueError):
                self.note(cell.cell_contents)
        if _is_own(module):
            self._writers[function] = Writes.of(function.__code__)
        if is_own and (path := _path_to(function, module)):
            defaults = [name for name in _DEFAULTS if getattr(function, name)]
            for name in [*defaults, *(name for name in vars(function) if name[:2] != "__")]:
                self._take(SettingPath(module.__name__, (*path, name)), getattr(function, name))

    def _import(self, name: str, level: Any, within: ModuleType) -> None:
        with contextlib.suppress(ImportError, TypeError):
            name = importlib.util.resolve_name("." * level + name, within.__package__)
        for module in (name, name.partition(".")[0]):
            self.note(sys.modules.get(module))

    def _class(self, kind: type) -> None:
        for base in kind.__bases__:
            self.note(base)
        if _is_own(sys.modules.get(str(kind.__module__))) and not issubclass(kind, enum.Enum):
            self._members += [(kind, name) for name in list(vars(kind))]

    def _member(self, kind: type, name: str) -> None:
        value, module = vars(kind).get(name), sys.modules[kind.__module__]
        self.note(value)
        self._unwrap(value)
        is_patch = isinstance(value, FunctionType) and _is_script(
            sys.modules.get(str(value.__module__))
        )
        is_data = not (hasattr(type(value), "__get__") or name.startswith(("__", "_abc_")))
        if (is_patch or is_data) and (path := _path_to(kind, module)):
            self._take(SettingPath(module.__name__, (*path, name)), value)

    def _global(self, module: ModuleType, name: str) -> None:
        if name.startswith("__") or name not in vars(module):
            return
        value = vars(module)[name]
        self.note(value)
        if isinstance(value, type):
            for constructor in _CONSTRUCTORS:
                self.note(getattr(value, constructor, None))
        elif callable(value):
            self._unwrap(value)
        is_defined_here = callable(value) and (
            (getattr(value, "__module__", None), getattr(value, "__qualname__", None))
            == (module.__name__, name)
        )
        if not (is_defined_here or isinstance(value, ModuleType)):
            self._take(SettingPath(module.__name__, (name,)), value)

    def _cached_result(self, getter: Any) -> None:
        """Of a `functools.cache` without arguments, which is a common home for a config."""
        module = sys.modules.get(getter.__module__)
        if not (_is_own(module) and hasattr(getter, "__qualname__")) or not (
            path := _path_to(getter, module)
        ):
            return
        if not getter.cache_info().currsize or inspect.signature(getter).parameters:
            return
        fields = result = getter()
        if not isinstance(result, dict):
            fields = getattr(result, "__dict__", None) if _holds_settings(type(result)) else None
        if fields and len(fields) <= _MOST_FIELDS:
            # A worker must call the getter to compare, so not for what may be a model.
            value = snapshot(dict(fields), self.note_pickled, _holds_settings)
            if isinstance(value, bytes) and len(value) <= _MOST_RESULT_BYTES:
                self.settings[SettingPath(getter.__module__, (*path, RESULT))] = value

    def _unwrap(self, value: Any) -> None:
        """Decorators, static methods and properties hold the function that does the work."""
        if isinstance(value, FunctionType) or hasattr(type(value), "__get__"):
            for name in _WRAPPED:
                self.note(getattr(value, name, None))

    def _take(self, place: SettingPath, value: Any) -> None:
        if place not in self._taken:
            self._taken.add(place)
            self.note(type(value))
            self.settings[place] = snapshot(value, self.note_pickled, _holds_settings)


def _is_called_unnamed(kind: type, name: str) -> bool:
    """By Python, or by the library whose method it overrides."""
    if name in _CONSTRUCTORS:  # An instance that is sent has been built. See `_global` for others.
        return False
    foreign = (base for base in kind.__mro__ if not _is_own(sys.modules.get(str(base.__module__))))
    return name.startswith("__") or any(name in vars(base) for base in foreign)


def _path_to(definition: Any, module: Any) -> tuple[str, ...] | None:
    """The attributes that lead to it from its module, in a worker too."""
    path = tuple(definition.__qualname__.split("."))
    found = functools.reduce(lambda holder, name: getattr(holder, name, None), path, module)
    return path if found is definition else None


def _holds_settings(kind: type) -> bool:
    module = sys.modules.get(str(kind.__module__))
    return kind in (argparse.Namespace, SimpleNamespace) or _is_own(module)


def _is_script(module: ModuleType | None) -> bool:
    """What it defines is pickled whole, with the globals that it uses."""
    return module is not None and (
        module.__name__ == "__main__" or script_of(module.__name__) is not None
    )


def _is_own(module: ModuleType | None) -> bool:
    file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    if module is None or not isinstance(file, str) or _is_installed(file):
        return False
    is_ours = module.__name__.partition(".")[0].partition("_")[0] == "asyncreader"
    return not (is_ours or _is_script(module))


@functools.cache
def _is_installed(file: str) -> bool:
    path = PurePath(file)
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_packages or path.is_relative_to(sysconfig.get_path("stdlib"))
