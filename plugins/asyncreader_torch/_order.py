"""Begins a loader's passes, and knows how to begin one again in the same way.

torch's samplers draw from generators and keep no state. So a loader's state holds those generators
as the sampler found them, and resuming runs the sampler again up to the saved step.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch.utils.data import IterDataPipe

from ._arguments import LoaderArguments, length_of, rank_and_world_size
from ._making.generators import (
    Generators,
    SeparateDraws,
    are_at,
    global_generators,
    number,
    restore,
    seed_all,
    states_of,
)
from ._position import LoaderPosition, PassStart, loaded
from ._samplers import SamplerSteps, sampler_with_epoch, samplers_generators, started


class PassBeginning(NamedTuple):
    position: LoaderPosition
    steps: SamplerSteps  # From the epoch's first.
    base_seed: int  # Of the workers.
    seed: int  # Of the batches that are seeded on their own.
    is_seeded: bool  # All are.
    carried: SeparateDraws | None  # The global generators as an unbroken run would have them.


class LoaderOrder:
    """One loader's passes, and its position in them."""

    def __init__(self) -> None:
        self._position = LoaderPosition()
        self._has_begun = False  # A pass has begun there, so the next is another epoch.
        self.skip = 0  # The next pass begins at this step, whichever epoch it is given.
        self._lasting_seed: int | None = None  # With persistent workers, it is drawn only once.
        self._is_seeded = False  # A state has said so, though there is no `seed=`.
        self._was_loaded = False  # And no pass has begun since.
        # After a state was loaded, the sampler goes on from that state's global generators.
        self._carried: SeparateDraws | None = None
        self._is_at_end: Callable[[], bool] | None = None

    def __getstate__(self) -> dict[str, Any]:
        self._notice_end()
        return vars(self) | {"_is_at_end": None}

    @property
    def epoch(self) -> int:
        self._notice_end()
        return self._position.epoch

    def begins_at_iter(self, arguments: LoaderArguments) -> bool:
        """As in torch, where the script's generators are drawn from then. Otherwise a pass waits
        for its first batch, since Lightning sets the sampler's epoch after `iter`.
        """
        return arguments.added.seed is None and not (self._was_loaded or self._is_seeded)

    def set_epoch(self, epoch: int) -> None:
        if self._has_begun or epoch != self._position.epoch:
            self._position, self._has_begun, self._is_at_end = LoaderPosition(epoch), False, None

    def advance(self, position: LoaderPosition) -> None:
        """Its pass has delivered a batch."""
        if self._position is not position:
            self._position, self._has_begun, self._is_at_end = position, True, None

    def finish(self, position: LoaderPosition) -> None:
        if self._position is position:
            self.set_epoch(position.epoch + 1)

    def _notice_end(self) -> None:
        """Trainers stop at the length, and their checkpoints must then name the next epoch."""
        if self._is_at_end is not None and self._is_at_end():
            self.finish(self._position)

    def begin(self, arguments: LoaderArguments) -> PassBeginning:
        self.set_epoch(self._position.epoch + self._has_begun)
        saved, own = self._position, samplers_generators(arguments)
        restore(own, saved.start.generators)
        sampler, sampler_epoch = sampler_with_epoch(arguments), saved.start.sampler_epoch
        if sampler is not None and saved.is_midway and sampler_epoch is not None:
            sampler.set_epoch(sampler_epoch)
        is_seeded = self._is_seeded or arguments.added.seed is not None
        is_fresh = self._was_loaded and not (is_seeded or saved.is_midway)
        if is_fresh and are_at(global_generators(), saved.start.generators):
            self._carried = None  # The script has restored them itself.
        start = dataclasses.replace(saved.start, lasting_seed=self._lasting_seed)
        position = dataclasses.replace(saved, step=saved.step or self.skip, start=start)
        self._position, self._has_begun, self._was_loaded, self.skip = position, True, False, 0
        note = functools.partial(self._note, arguments, own, position)
        if is_seeded:
            note()
            base, seed, steps = self._begin_seeded(arguments, position.epoch)
        else:
            with self._carried or contextlib.nullcontext():
                base, keys = self._begin_as_torch(arguments, position, own, note)
            seed = number(base, position.epoch) if arguments.persistent else base
            steps = SamplerSteps(keys, arguments.batched, self._carried)
        self._is_at_end = functools.partial(_is_at_end, arguments, position, steps)
        return PassBeginning(position, steps, base, seed, is_seeded, self._carried)

    def _begin_seeded(
        self, arguments: LoaderArguments, epoch: int
    ) -> tuple[int, int, SamplerSteps]:
        draws, given = self._carried, arguments.added.seed
        if given is None:
            with draws or contextlib.nullcontext():
                base = _draw_seed(arguments) if self._lasting_seed is None else self._lasting_seed
            self._lasting_seed = base if arguments.persistent else None
            seed = number(base, epoch) if arguments.persistent else base
        else:
            seed = number(given, epoch)
            base = number(given) if arguments.persistent else seed
            with (draws := SeparateDraws()):
                seed_all(global_generators(), "sampler", seed)
        return base, seed, SamplerSteps(arguments.key_sampler, arguments.batched, draws)

    def _begin_as_torch(
        self,
        arguments: LoaderArguments,
        position: LoaderPosition,
        own: Generators,
        note: Callable[[bool], None],
    ) -> tuple[int, Iterable[Any]]:
        """Makes torch's calls and draws in torch's order. A pass that is run again has its seeds,
        and its generators are those from before the sampler's own first draw.
        """
        base, pipe_seed = position.start.base_seed, position.start.pipe_seed
        if pipe_seed is None and isinstance(arguments.dataset, IterDataPipe):
            pipe_seed = _draw_pipe_seed(arguments)
        base = self._lasting_seed if base is None else base
        if base is None and arguments.workers:
            iter(arguments.key_sampler)
            base = _draw_seed(arguments)
            if pipe_seed is not None:
                _draw_seed(arguments)
        note(True)
        keys = started(arguments.key_sampler)
        is_lazy = not arguments.workers and are_at(
            own | global_generators(), position.start.generators
        )
        base = _draw_seed(arguments) if base is None else base
        self._lasting_seed = base if arguments.persistent else None
        position.start.base_seed, position.start.pipe_seed = base, pipe_seed
        if is_lazy:  # It will draw at the first batch, perhaps after the script.
            note(True)
            keys = _after(functools.partial(note, True), keys)
        return base, keys

    def _note(
        self,
        arguments: LoaderArguments,
        own: Generators,
        position: LoaderPosition,
        in_sampler: bool = False,
    ) -> None:
        epoch = getattr(sampler_with_epoch(arguments), "epoch", None)
        states = states_of(own)
        if arguments.added.seed is None:
            with (None if in_sampler else self._carried) or contextlib.nullcontext():
                states |= states_of(global_generators())
        position.start = dataclasses.replace(
            position.start, generators=states, sampler_epoch=epoch if type(epoch) is int else None
        )

    def state_dict(self, arguments: LoaderArguments) -> dict[str, Any]:
        self._notice_end()
        position = self._position
        if not (self._has_begun or position.is_midway or position.start.generators):
            # The next pass begins as things are now.
            position = LoaderPosition(position.epoch, start=PassStart({}, None, self._lasting_seed))
            self._note(arguments, samplers_generators(arguments), position)
        return position.saved(arguments, self._is_seeded or arguments.added.seed is not None)

    def load_state_dict(self, arguments: LoaderArguments, state: Mapping[str, Any]) -> None:
        self._position, self._is_seeded = loaded(state, arguments)
        start, shared = self._position.start, global_generators()
        self._lasting_seed, self._carried, self._is_at_end = start.lasting_seed, None, None
        self._has_begun, self._was_loaded = False, True
        if shared.keys() <= start.generators.keys():
            self._carried = SeparateDraws()
            with self._carried:
                restore(shared, start.generators)


def _after(call: Callable[[], None], keys: Iterable[Any]) -> Iterator[Any]:
    call()
    yield from keys


def _is_at_end(arguments: LoaderArguments, position: LoaderPosition, steps: SamplerSteps) -> bool:
    if not position.step:
        return False
    if arguments.is_iterable:
        return position.rows == length_of(arguments.dataset)
    return position.step == length_of(arguments.key_sampler) and steps.ends_after(position.step)


def _draw_seed(arguments: LoaderArguments) -> int:
    drawn = torch.empty((), dtype=torch.int64, device="cpu").random_(generator=arguments.generator)
    return int(drawn)


def _draw_pipe_seed(arguments: LoaderArguments) -> int:
    """Rank 0's, so that all shuffle alike before each takes its share."""
    seed = torch.tensor(_draw_seed(arguments), device="cpu")
    if rank_and_world_size()[1] > 1:
        torch.distributed.broadcast(seed, 0, torch.distributed.new_group(backend="gloo"))
    return int(seed)
