"""Runs a loader's sampler."""

from __future__ import annotations

import copy
import itertools
import numbers
from collections.abc import Iterable, Iterator, Sized
from typing import Any, Self

import torch

from ._arguments import LoaderArguments
from ._making.generators import Generators, SeparateDraws, number, own_generators

_BLOCK_STEPS = 16  # Swapping the global generators costs as much as a small batch.


class SamplerSteps:
    """Each step's keys. With `draws`, the sampler draws from those, not from the script's."""

    def __init__(self, keys: Iterable[Any], batched: bool, draws: SeparateDraws | None) -> None:
        steps = _copies(keys, batched)
        self._steps = steps if draws is None else _in_blocks(steps, draws)
        self._taken = 0
        self._ahead: list[Any] = []  # The next step, or what it raised.

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        keys = self._ahead.pop() if self._ahead else next(self._steps)
        if isinstance(keys, Exception):
            raise keys
        self._taken += 1
        return keys

    def ends_after(self, steps: int) -> bool:
        """This may run the sampler one step further than torch would have by now."""
        if self._taken == steps and not self._ahead:
            try:
                self._ahead += itertools.islice(self._steps, 1)
            except Exception as error:
                self._ahead.append(error)
        return self._taken == steps and not self._ahead


def _copies(steps: Iterable[Any], batched: bool) -> Iterator[Any]:
    """A sampler may fill the same list again."""
    for keys in steps:
        if not batched:
            yield [keys]
        elif type(keys) is list:
            yield keys[:]
        elif isinstance(keys, torch.Tensor):
            yield keys.clone()
        else:
            is_sequence = isinstance(keys, Sized) and hasattr(keys, "__getitem__")
            yield copy.copy(keys) if is_sequence else [*keys]


class _StartedSampler:
    def __init__(self, iterator: Iterator[Any]) -> None:
        self._iterator = iterator

    def __iter__(self) -> Iterator[Any]:
        return self._iterator


def started(sampler: Iterable[Any]) -> Iterable[Any]:
    """Calls its `__iter__` now, and never again: some that return themselves start afresh."""
    return _StartedSampler(iter(sampler))


def _in_blocks(steps: Iterator[Any], draws: SeparateDraws) -> Iterator[Any]:
    while True:
        with draws:
            block = list(itertools.islice(steps, _BLOCK_STEPS))
        if not block:
            return
        yield from block


def check_of(keys: Any) -> int | None:
    """A digest of a step's keys, if they are of a kind that reads the same in every process."""
    listed = keys.tolist() if hasattr(keys, "tolist") else keys
    if all(isinstance(key, numbers.Integral | str) for key in listed):
        return number(*listed)
    return None


def samplers_generators(arguments: LoaderArguments) -> Generators:
    roots = {
        "generator": arguments.generator,
        "sampler": arguments.batch_sampler,
        "keys": arguments.sampler,
    }
    return own_generators(roots, skip=[arguments.dataset])


def sampler_with_epoch(arguments: LoaderArguments) -> Any:
    """The sampler that has `set_epoch`, however it has been wrapped."""
    found = [arguments.sampler, arguments.batch_sampler]
    for sampler in found:
        if hasattr(sampler, "set_epoch"):
            return sampler
        inner = (getattr(sampler, name, None) for name in ("sampler", "batch_sampler"))
        found += [one for one in inner if all(one is not known for known in found)]
    return None
