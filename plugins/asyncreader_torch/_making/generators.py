"""Finds the random generators that users' objects draw from, and saves, restores or seeds them."""

from __future__ import annotations

import contextlib
import functools
import random
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.random import mtrand

from asyncreader.internal import digest

_PLAIN = frozenset({int, float, bool, str, bytes, type(None), np.ndarray})
_LONG = 100  # In a longer collection, the first item stands for the others.
_DEEPEST = 24


class AnyGenerator(NamedTuple):
    """One face on every library's."""

    get: Callable[[], Any]
    set: Callable[[Any], Any]
    seed: Callable[[int], Any]


Generators: TypeAlias = dict[str, AnyGenerator]
"""By the path of attributes that leads to each."""


def _as_generator(value: Any) -> AnyGenerator | None:
    kind = type(value)
    if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        return AnyGenerator(value.getstate, value.setstate, value.seed)
    if issubclass(kind, np.random.RandomState):
        get = functools.partial(value.get_state, legacy=False)
        return AnyGenerator(get, value.set_state, lambda seed: value.seed(seed % 2**32))
    if issubclass(kind, np.random.Generator):
        bits = value.bit_generator
        put = functools.partial(setattr, bits, "state")
        return AnyGenerator(lambda: bits.state, put, lambda seed: put(type(bits)(seed).state))
    if kind is torch.Generator:
        return AnyGenerator(value.get_state, value.set_state, value.manual_seed)
    return None


def _global_ones() -> dict[str, Any]:
    functions: dict[str, Any] = {"random": random.random, "numpy": np.random.random}
    found = {name: function.__self__ for name, function in functions.items()}
    return found | {"torch": torch.default_generator}


def global_generators() -> Generators:
    return {name: one for name, v in _global_ones().items() if (one := _as_generator(v))}


def own_generators(
    roots: Mapping[str, Any], *, skip: Iterable[Any] = (), only_of_transforms: bool = False
) -> Generators:
    """Those that the roots hold, at any depth, other than the global ones.

    A transform is what has `set_random_seed`, as Albumentations' do.
    """
    found: Generators = {}
    seen = {id(value) for value in (*skip, *_global_ones().values())}

    def visit(path: str, value: Any, holder: Any, depth: int) -> None:
        if type(value) in _PLAIN or id(value) in seen or depth > _DEEPEST:
            return
        seen.add(id(value))
        if generator := _as_generator(value):
            if not only_of_transforms or hasattr(type(holder), "set_random_seed"):
                found[path] = generator
            return
        before = len(found)
        is_long = type(value) in (list, tuple, dict) and len(value) > _LONG
        for name, part in _parts(value):
            visit(f"{path}.{name}", part, value, depth + 1)
            if is_long and len(found) == before:
                return

    for name, root in roots.items():
        visit(name, root, None, 0)
    return found


def _parts(value: Any) -> Iterator[tuple[Any, Any]]:
    """It goes by `type`, and past `__getattr__`, so that no code of a proxy or a mock is run."""
    kind = type(value)
    if kind in (list, tuple):
        yield from enumerate(value)
    elif kind in (dict, OrderedDict):
        yield from enumerate(value.values())
    elif kind is MethodType:
        yield from enumerate((value.__self__, value.__func__))
    elif kind is functools.partial:
        yield from enumerate((value.func, value.args, value.keywords))
    elif kind is FunctionType:
        yield from () if _is_installed(value.__module__) else _variables(value)
    elif issubclass(kind, type):
        for base in value.__mro__:
            yield from () if _is_installed(base.__module__) else _by_name(vars(base))
    elif not issubclass(kind, ModuleType):
        with contextlib.suppress(AttributeError):
            yield from _by_name(object.__getattribute__(value, "__dict__"))
        if not _is_installed(kind.__module__):
            yield "class", kind


def _by_name(attributes: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Unpickling may change their order, and a generator must have one path in every process."""
    return sorted(attributes.items(), key=lambda item: str(item[0]))


def _variables(function: FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It has not been assigned yet.
            yield name, cell.cell_contents
    for name in function.__code__.co_names:
        yield name, function.__globals__.get(name)


@functools.cache
def _is_installed(module: str | None) -> bool:
    """Only the user's own code is searched for global variables, not whole libraries."""
    file = getattr(sys.modules.get(str(module)), "__file__", None) or ""
    return str(module).partition(".")[0] in sys.stdlib_module_names or "-packages" in file


def number(*key: int | str) -> int:
    """A seed that follows from the key, and leaves room in an int64 to add to it."""
    return int.from_bytes(digest(*key)[:8], "little") >> 2


def seed_all(generators: Generators, *key: int | str) -> None:
    for path, generator in generators.items():
        generator.seed(number(path, *key))


def seed_worker(seed: int) -> None:
    """With `seed=`. Python's and torch's get the seed itself, since code reads it back."""
    for name, generator in global_generators().items():
        generator.seed(number(name, seed) if name == "numpy" else seed)


def states_of(generators: Generators) -> dict[str, Any]:
    return {path: generator.get() for path, generator in generators.items()}


def restore(generators: Generators, states: Mapping[str, Any]) -> None:
    for path in generators.keys() & states.keys():
        generators[path].set(states[path])


def are_at(generators: Generators, states: Mapping[str, Any]) -> bool:
    return all(to_json(one.get()) == to_json(states.get(path)) for path, one in generators.items())


class SeparateDraws:
    """After this block, the global generators and the `own` ones are as they were before it.

    Inside it they are undefined at first. With `goes_on`, they are then where the previous block
    left them.
    """

    def __init__(self, own: Generators | None = None, *, goes_on: bool = True) -> None:
        self._own, self._goes_on = own or {}, goes_on
        self._inside: tuple[Any, ...] | None = None
        self._bits = np.random.MT19937(0)

    def __enter__(self) -> None:
        self._outside = self._get()
        if self._inside is None:
            mtrand.set_bit_generator(self._bits)
        else:
            self._set(*self._inside)

    def __exit__(self, *_: object) -> None:
        if self._goes_on:
            self._inside = self._get()
        self._set(*self._outside)

    def _get(self) -> tuple[Any, ...]:
        """NumPy's is swapped whole: copying its state costs more than making a small batch."""
        of_torch = torch.default_generator.get_state()
        return random.getstate(), mtrand.get_bit_generator(), of_torch, states_of(self._own)

    def _set(self, of_python: Any, bits: Any, of_torch: Any, of_own: dict[str, Any]) -> None:
        random.setstate(of_python)
        mtrand.set_bit_generator(bits)
        torch.default_generator.set_state(of_torch)
        if of_own:
            restore(self._own, of_own)


def to_json(state: Any) -> Any:
    """torch's state becomes text, Python's a list, and NumPy's a dict."""
    if isinstance(state, dict):
        return {key: to_json(part) for key, part in state.items()}
    if isinstance(state, tuple):
        return [list(part) if isinstance(part, tuple) else part for part in state]
    if isinstance(state, np.ndarray):
        return state.tolist()
    return state.numpy().tobytes().hex() if hasattr(state, "numpy") else state


def from_json(state: Any) -> Any:
    if isinstance(state, str):
        return torch.frombuffer(bytearray.fromhex(state), dtype=torch.uint8)
    if isinstance(state, list):
        return tuple(tuple(part) if isinstance(part, list) else part for part in state)
    return state
