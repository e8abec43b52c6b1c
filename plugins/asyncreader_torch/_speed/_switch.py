"""Says whether the replacements act, and lists them."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

LIBRARIES = "PIL", "torch", "torchvision", "timm", "open_clip", "asyncreader_torch"


class _Switch:
    thread: int | None = None  # The one for which they act. Others get the originals.
    was_used = False
    # Objects that need the replacements, each with what makes it plain. None in a worker.
    dependants: list[tuple[weakref.ref[Any], Callable[[Any], object]]] | None = None

    def __init__(self) -> None:
        self.found_in_batch: dict[Any, Any] = {}


switch = _Switch()


@contextlib.contextmanager
def originals() -> Iterator[None]:
    if switch.thread != threading.get_ident():
        yield
        return
    switch.thread = None
    try:
        yield
    finally:
        switch.thread = threading.get_ident()


def checked_once(agrees: Callable[P, bool]) -> Callable[P, bool]:
    """For a comparison of the kernel with a library, whose builds differ in how they round."""

    @functools.cache
    def check(*arguments: Any) -> bool:
        with originals():
            try:
                return agrees(*arguments)  # type: ignore[call-arg]
            except Exception:
                return False

    return check  # type: ignore[return-value]


def for_this_batch(find: Callable[P, T]) -> Callable[P, T]:
    """For a look at the libraries' functions, which the script may replace between batches."""

    def cached(*arguments: Any) -> Any:
        found, key = switch.found_in_batch, (find, arguments)
        if key not in found:
            found[key] = find(*arguments)  # type: ignore[call-arg]
        return found[key]

    return cached  # type: ignore[return-value]


def depends_on_replacements(value: T, make_plain: Callable[[T], object]) -> None:
    if switch.dependants is not None:
        switch.dependants.append((weakref.ref(value), make_plain))


def _function_of(attribute: Any) -> Any:
    if isinstance(attribute, staticmethod):
        return attribute.__func__
    return attribute.fget if isinstance(attribute, property) else attribute


def is_stock(function: Any, *packages: str) -> bool:
    """Whether it is from one of those packages, and not something that the script put there."""
    function = _function_of(function)
    if hasattr(function, "__globals__"):
        return str(function.__globals__.get("__name__")).partition(".")[0] in packages
    return type(function) is type(len)


def are_stock(owner: Any, names: str) -> bool:
    """Those that it has. It may be a module's name, or the dotted name of a class in one."""
    if isinstance(owner, str):
        module, _, name = owner.rpartition(".")
        owner = sys.modules.get(owner) or getattr(sys.modules.get(module), name, None)
    functions = (getattr(owner, name, None) for name in names.split())
    return all(one is None or is_stock(one, *LIBRARIES) for one in functions)


class Replacement(NamedTuple):
    module: str  # It waits until the script has imported this.
    path: str  # From there.
    make: Callable[[Any], Any]  # From the original, or from None for a new attribute.


REPLACEMENTS: list[Replacement] = []


def replaces(module: str, path: str) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """The function is given the original, and then the original's arguments.

    If they do not fit its own, or it returns `NotImplemented`, the original is called.
    """

    def register(faster: Callable[..., T]) -> Callable[..., T]:
        def make(original: Any) -> Any:
            if (function := _function_of(original)) is None:
                return None  # This version of the library has none.
            names = frozenset(faster.__code__.co_varnames[1 : faster.__code__.co_argcount])
            counts = range(len(names) - len(faster.__defaults__ or ()), len(names) + 1)

            @functools.wraps(function)
            def replacement(*arguments: Any, **options: Any) -> Any:
                switch.was_used = True
                fits = len(arguments) + len(options) in counts and names.issuperset(options)
                if fits and switch.thread == threading.get_ident():
                    result = faster(function, *arguments, **options)
                    if result is not NotImplemented:
                        return result
                return function(*arguments, **options)

            vars(replacement)["__prepare_scriptable__"] = lambda: function  # For TorchScript.
            return replacement if function is original else type(original)(replacement)

        REPLACEMENTS.append(Replacement(module, path, make))
        return faster

    return register
