"""Runs a loader's sampler, and knows how to run it again in the same way.

torch's samplers draw from generators and keep no state. So a loader's state holds those generators
as they were when the pass began, and resuming runs the sampler again up to the saved step.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import itertools
import numbers
from collections.abc import Iterator, Mapping, Sized
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from asyncreader import ConfigError
from asyncreader.internal import whole

from ._generators import (
    Borrowed,
    Generators,
    from_json,
    global_generators,
    number,
    own_generators,
    restore,
    seed_all,
    states_of,
    to_json,
)

_VERSION = 1
_BLOCK_STEPS = 16  # Borrowing the global generators costs as much as a small batch.


@dataclass
class Place:
    """Where the consumer is. Batches that are only prefetched do not count."""

    epoch: int = 0
    step: int = 0
    rows: int = 0
    keys: Any = None  # Of the latest step.
    check: int | None = None  # What those keys must give when the sampler is run again.
    sampler_epoch: int | None = None
    # These two are as they were before the pass.
    lasting_seed: int | None = None
    generators: dict[str, Any] = field(default_factory=dict)

    @functools.cached_property
    def saved_generators(self) -> dict[str, Any]:
        return {path: to_json(state) for path, state in self.generators.items()}


class Beginning(NamedTuple):
    place: Place
    base_seed: int  # Of the workers.
    seed: int  # Of the batches.
    steps: Iterator[Any]  # The keys of each, from the epoch's first.


class Order:
    """One loader's passes, and its place in them."""

    def __init__(self) -> None:
        self.place = Place()
        self.has_begun = False  # A pass has begun at `place`, so the next is another epoch.
        self.skip = 0  # The next pass begins at this step, whichever epoch it is given.
        self._lasting_seed: int | None = None  # With persistent workers, it is drawn only once.
        # After a state was loaded, the sampler goes on from that state's global generators.
        self._carried: Borrowed | None = None

    def set_epoch(self, epoch: int) -> None:
        if self.has_begun or epoch != self.place.epoch:
            self.place, self.has_begun = Place(epoch), False

    def finish(self, place: Place) -> None:
        if self.place is place:
            self.set_epoch(place.epoch + 1)

    def begin(self, loader: Any) -> Beginning:
        self.set_epoch(self.place.epoch + self.has_begun)
        saved, own, sampler = self.place, _own_generators(loader), sampler_with_epoch(loader)
        for path in own.keys() & saved.generators.keys():
            own[path].set(saved.generators[path])
        if sampler is not None and saved.step and saved.sampler_epoch is not None:
            sampler.set_epoch(saved.sampler_epoch)
        epoch = getattr(sampler, "epoch", None)
        self.place = place = dataclasses.replace(
            saved,
            step=saved.step or self.skip,
            sampler_epoch=epoch if type(epoch) is int else None,
            lasting_seed=self._lasting_seed,
            generators=self._states(loader, own),
        )
        self.has_begun, self.skip = True, 0
        lasts = loader.persistent_workers
        if loader.seed is None:
            base = self._base_seed(loader)
            seed = number(base, place.epoch) if lasts else base
            return Beginning(place, base, seed, _steps(loader, self._carried))
        seed = number(loader.seed, place.epoch)
        with (borrowed := Borrowed()):
            seed_all(global_generators(), "sampler", seed)
        base = number(loader.seed) if lasts else seed
        return Beginning(place, base, seed, _steps(loader, borrowed))

    def _base_seed(self, loader: Any) -> int:
        """Drawn just as torch draws it, so that the sampler then gives torch's order."""
        if self._lasting_seed is not None:
            return self._lasting_seed
        with self._carried or contextlib.nullcontext():
            seed = int(torch.empty((), dtype=torch.int64).random_(generator=loader.generator))
        self._lasting_seed = seed if loader.persistent_workers else None
        return seed

    def _states(self, loader: Any, own: Generators) -> dict[str, Any]:
        states = dict(zip(own, states_of(own), strict=True))
        if loader.seed is None:
            with self._carried or contextlib.nullcontext():
                states |= {name: one.get() for name, one in global_generators().items()}
        return states

    def state_dict(self, loader: Any) -> dict[str, Any]:
        place = self.place
        if not (
            self.has_begun or place.step or place.generators
        ):  # The next pass begins as things are now.
            states = self._states(loader, _own_generators(loader))
            place = Place(place.epoch, lasting_seed=self._lasting_seed, generators=states)
        return {
            "version": _VERSION,
            "epoch": place.epoch,
            "step": place.step,
            "rows": place.rows,
            **_identity(loader),
            "rank": rank_and_world_size()[0],
            "rank_seeds": _rank_seeds(loader),
            "check": place.check if place.keys is None else check_of(place.keys),
            "sampler_epoch": place.sampler_epoch,
            "lasting_seed": place.lasting_seed,
            "generators": dict(place.saved_generators),
        }

    def load_state_dict(self, loader: Any, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or not {"version", "generators"} <= state.keys():
            raise ConfigError("This is not a DataLoader's state: pass what state_dict() returned.")
        if (version := whole("The state's version", state["version"], 1)) > _VERSION:
            raise ConfigError(f"The state has version {version}, from a newer asyncreader.")
        epoch, step = (whole(f"The state's {key}", state.get(key)) for key in ("epoch", "step"))
        for key, ours in _identity(loader).items():
            if state.get(key) != ours and (step or key == "seed"):
                raise ConfigError(
                    f"The state was saved at step {step} with {key}={state.get(key)!r}, but here "
                    f"it is {ours!r}."
                )
        states = {path: from_json(one) for path, one in state["generators"].items()}
        check, lasting_seed = state["check"], state["lasting_seed"]
        if state["rank"] != rank_and_world_size()[0]:  # A job saves only rank 0's state.
            check = None
            if state["rank_seeds"] != _rank_seeds(loader):  # Or all ranks would now draw alike.
                states, lasting_seed = {}, None
        self._lasting_seed = lasting_seed if loader.persistent_workers else None
        self.place = Place(
            epoch,
            step,
            state["rows"],
            check=check,
            sampler_epoch=state["sampler_epoch"],
            lasting_seed=self._lasting_seed,
            generators=states,
        )
        self.has_begun, self._carried, shared = False, None, global_generators()
        if shared.keys() <= states.keys():
            self._carried = Borrowed()
            with self._carried:
                restore(shared, [states[name] for name in shared])


def _rank_seeds(loader: Any) -> list[str] | None:
    """Ranks that differ in these are meant to draw differently."""
    if rank_and_world_size()[1] == 1:
        return None
    return [str(one.initial_seed()) for one in (torch.default_generator, loader.generator) if one]


def _steps(loader: Any, borrowed: Borrowed | None) -> Iterator[Any]:
    """Each step's keys. They are copies, since a sampler may fill the same list again."""

    def copies() -> Iterator[Any]:
        if loader.batch_sampler is None:
            yield from ([key] for key in loader.sampler)
        else:
            for keys in loader.batch_sampler:
                yield keys[:] if type(keys) is list else _copy(keys)

    def in_blocks(steps: Iterator[Any], borrowed: Borrowed) -> Iterator[Any]:
        while True:
            with borrowed:
                block = list(itertools.islice(steps, _BLOCK_STEPS))
            if not block:
                return
            yield from block

    return copies() if borrowed is None else in_blocks(copies(), borrowed)


def _copy(keys: Any) -> Any:
    if isinstance(keys, torch.Tensor):
        return keys.clone()
    return copy.copy(keys) if isinstance(keys, Sized) and hasattr(keys, "__getitem__") else [*keys]


def check_of(keys: Any) -> int | None:
    """A digest of a step's keys, if they are of a kind that reads the same in every process."""
    listed = keys.tolist() if hasattr(keys, "tolist") else keys
    if all(isinstance(key, numbers.Integral | str) for key in listed):
        return number(*listed)
    return None


def _own_generators(loader: Any) -> Generators:
    roots = {"generator": loader.generator, "sampler": loader.batch_sampler, "keys": loader.sampler}
    return own_generators(roots, skip=[loader.dataset])


def sampler_with_epoch(loader: Any) -> Any:
    """The sampler that has `set_epoch`, however it has been wrapped."""
    found = [loader.sampler, loader.batch_sampler]
    for sampler in found:
        if hasattr(sampler, "set_epoch"):
            return sampler
        inner = (getattr(sampler, name, None) for name in ("sampler", "batch_sampler"))
        found += [one for one in inner if all(one is not known for known in found)]
    return None


def _identity(loader: Any) -> dict[str, Any]:
    """What must be the same for a step to mean the same."""
    iterable = isinstance(loader.dataset, torch.utils.data.IterableDataset)
    return {
        "seed": loader.seed,
        "size": None if iterable else length_of(loader.dataset),
        "batch_size": getattr(loader.batch_sampler, "batch_size", None),
        "world_size": rank_and_world_size()[1],
        "num_workers": loader.num_workers if iterable else None,
    }


def length_of(value: Any) -> int | None:
    try:
        return len(value)
    except (TypeError, NotImplementedError):
        return None


def rank_and_world_size() -> tuple[int, int]:
    ranks = torch.distributed
    if ranks.is_available() and ranks.is_initialized():
        return ranks.get_rank(), ranks.get_world_size()
    return 0, 1
