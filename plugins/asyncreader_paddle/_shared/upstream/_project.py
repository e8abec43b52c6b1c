"""One of Paddle's projects: its registries, and what keeps its code from doing harm."""

from __future__ import annotations

import contextlib
import functools
import importlib
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import cv2
from PIL import Image

from asyncreader.config import arithmetic

from ..read import literal
from ..trainer import kills_the_group

_CONSTANT = re.compile(r"(cv2|Image|Image\.Resampling)\.([A-Z][A-Z_\d]+)")

turn = threading.RLock()
"""Held while anything global is changed for upstream's code."""


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = {name: vars(owner)[name]} if name in vars(owner) else {}
    vars(owner)[name] = value
    try:
        yield
    finally:
        del vars(owner)[name]
        vars(owner).update(before)


@dataclass(frozen=True)
class Project:
    """`registries` has, for each kind of part, "module" or "module:Registry" within `package`.

    In a `lenient` project, parts pass over the keys that they do not know.
    """

    title: str
    package: str
    registries: Mapping[str, str]
    lenient: bool = False

    def registry(self, kind: str) -> dict[str, type]:
        """The classes of that kind. What the module has imported for other uses is left out."""
        path, _, table = self.registries[kind].partition(":")
        with turn, replaced(signal, "signal", functools.partial(_install, signal.signal)):
            module = importlib.import_module(self.package + path)
        if getattr(log := sys.modules.get("ppcls.utils.logger"), "_logger", True) is None:
            log.init_logger()  # type: ignore[union-attr]  # Its data sets log without asking.
        names = vars(getattr(module, table))["_obj_map"] if table else vars(module)
        return {name: each for name, each in names.items() if _is_part(each, kind)}

    @contextlib.contextmanager
    def building(self, create_operators: Callable[..., Any]) -> Iterator[None]:
        """Constructors then get their operators from us, and cannot run a config as code."""
        with turn, contextlib.ExitStack() as undo:
            for name, module in list(sys.modules.items()):
                if f"{name}.".startswith(f"{self.package}."):
                    undo.enter_context(replaced(module, "eval", self._value_of))
                    undo.enter_context(replaced(module, "create_operators", create_operators))
            yield

    def _value_of(self, text: Any) -> Any:
        """As `eval`, for a part's name, a constant of OpenCV or Pillow, or plain data."""
        if not isinstance(text, str):
            return text
        for names in map(self.registry, self.registries):
            if text in names:
                return names[text]
        if match := _CONSTANT.fullmatch(text):
            return getattr(cv2 if match[1] == "cv2" else Image, match[2])
        return arithmetic(text) if (value := literal(text)) is text else value


def _install(real: Callable[[int, Any], Any], number: int, handler: Any) -> Any:
    return signal.getsignal(number) if kills_the_group(handler) else real(number, handler)


def _is_part(each: Any, kind: str) -> bool:
    if not isinstance(each, type) or each.__module__.partition(".")[0] in sys.stdlib_module_names:
        return False
    methods = {name for base in each.__mro__ for name in vars(base)}
    if "__getitem__" in methods:
        return kind == "data set"
    if "__iter__" in methods:
        return kind == "sampler" and "__call__" not in methods
    return kind in ("operator", "collate function") and "__call__" in methods
