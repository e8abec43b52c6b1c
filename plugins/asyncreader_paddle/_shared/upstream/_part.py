"""An object of upstream's, whose draws follow from our seeds."""

from __future__ import annotations

import contextlib
import logging
import random
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from types import ModuleType
from typing import Any

import cv2
import numpy as np

from asyncreader import Context, SampleError
from asyncreader.config import load
from asyncreader.internal import explain

from ..sampler import derived_seed
from ._project import Project, replaced, turn

_LONGEST_SEARCHED = 1000  # Longer lists hold samples, and not generators.
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_is_seeded = ContextVar("is_seeded", default=False)


class BuildEpoch:
    """Among a part's arguments, it stands for the epoch that the part is built for."""


class Part:
    """`made` is the object. A worker builds its own from the same arguments and seed, since many
    hold a database, a lock or a tokenizer that cannot be pickled.

    The lists of operators that it asks for are built once, by `create_operators`.
    """

    def __init__(
        self,
        project: Project,
        kind: str,
        name: str,
        arguments: tuple[Sequence[Any], Mapping[str, Any]],
        seed: int,
        create_operators: Callable[..., Any] | None,
    ) -> None:
        self.project, self.kind, self.name, self.seed = project, kind, name, seed
        self._arguments, self._create, self._in_worker = arguments, create_operators, False
        self._operators: list[Any] = []
        self.build()

    def __repr__(self) -> str:
        return f"{self.project.title}'s {self.name}"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"made": None, "_generators": None, "_create": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _in_worker=True)
        alone = "paddle" not in sys.modules
        self.project.registry(self.kind)
        if alone and "paddle" in sys.modules:  # A tensor must not cost each worker GPU memory.
            sys.modules["paddle"].set_device("cpu")
        self.build()

    def build(self, epoch: int = 0) -> None:
        earlier = iter(list(self._operators))

        def create_operators(*arguments: Any, **keywords: Any) -> Any:
            for operators in earlier:
                return operators
            assert self._create is not None, "only a data set can have a list of operators"
            self._operators.append(self._create(*arguments, **keywords))
            return self._operators[-1]

        kind, self._generators = self.project.registry(self.kind)[self.name], list[Any]()
        self.made: Any = None  # A database cannot be open twice.
        arguments, keywords = load({"copy": self._arguments})["copy"]  # It may change them.
        with self.project.building(create_operators), self.seeded(derived_seed(self.seed, epoch)):
            self.made = kind(*(epoch if a is BuildEpoch else a for a in arguments), **keywords)
        self._generators = [each for each in objects_in(self.made) if isinstance(each, _GENERATORS)]
        self.epoch = epoch

    def run(self, value: Any, ctx: Context) -> Any:
        try:
            if _is_seeded.get():  # By the data set that runs it. That is most of the cost.
                self._seed_own()
                return self.made(value)
            with self.seeded(ctx.rng.bit_generator.random_raw()):
                return self.made(value)
        except Exception as error:
            raise SampleError(f"{self!r} failed with {explain(error)}") from error

    @contextlib.contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Seeds the global generators, its own, and those that it makes without a seed."""
        seed %= 1 << 31
        paddle = sys.modules.get("paddle")
        tensors = paddle and paddle.framework.core.default_cpu_generator()
        with turn, contextlib.ExitStack() as undo:
            if not self._in_worker:  # They are the trainer's.
                undo.callback(random.setstate, random.getstate())
                undo.callback(np.random.set_state, np.random.get_state(legacy=False))
                if tensors:
                    undo.callback(tensors.set_state, tensors.get_state())
            random.seed(seed)
            np.random.seed(seed)
            cv2.setRNGSeed(seed)
            if tensors:
                tensors.manual_seed(seed)
            self._seed_own()
            undo.callback(_is_seeded.reset, _is_seeded.set(True))
            undo.enter_context(replaced(np.random, "default_rng", self._default_rng))
            yield

    def _seed_own(self) -> None:
        for each in self._generators:
            if isinstance(each, np.random.Generator):
                each.bit_generator.state = type(each.bit_generator)(random.getrandbits(32)).state
            else:
                each.seed(random.getrandbits(32))

    def _default_rng(self, seed: Any = None, real: Any = np.random.default_rng) -> Any:
        """One that is made while the part runs may be kept, so it draws from the global one."""
        if seed is None and self.made is not None:
            seed = np.random.get_bit_generator()  # type: ignore[attr-defined]
        return real(random.getrandbits(32) if seed is None else seed)


def objects_in(root: Any) -> Iterator[Any]:
    """What it holds, at any depth, and the generators of its class and its module.

    Albumentations and imgaug keep a generator in each transform, seeded by the system.
    """
    scopes = type(root), sys.modules[type(root).__module__]
    waiting = [root, *(g for s in scopes for g in vars(s).values() if isinstance(g, _GENERATORS))]
    seen = set()
    while waiting:
        each = waiting.pop()
        if id(each) in seen or isinstance(each, type | ModuleType | logging.Logger | Part):
            continue
        seen.add(id(each))
        yield each
        if not isinstance(each, dict | list | tuple):
            waiting += getattr(each, "__dict__", {}).values()
        elif len(each) <= _LONGEST_SEARCHED:
            waiting += [*each, *each.values()] if isinstance(each, dict) else each
