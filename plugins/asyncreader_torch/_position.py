"""Where a loader's consumer is, and how that is saved and loaded."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from asyncreader import ConfigError
from asyncreader.internal import whole

from ._arguments import LoaderArguments, length_of, rank_and_world_size
from ._making.generators import from_json, global_generators, to_json
from ._making.messages import ShareCheckpoint, SharePosition
from ._samplers import check_of

_VERSION = 2
# Version 1 knew no other way to draw than that of `seed=`.
_ADDED_IN_2 = {"is_seeded": True, "base_seed": None, "pipe_seed": None, "early": (), "shares": ()}


@dataclass
class PassStart:
    """What a pass's order and draws follow from."""

    generators: dict[str, Any] = field(default_factory=dict)  # As the sampler found them.
    sampler_epoch: int | None = None
    lasting_seed: int | None = None  # Of persistent workers, if an earlier pass has drawn it.
    base_seed: int | None = None  # These two if they were drawn as torch draws them.
    pipe_seed: int | None = None

    @functools.cached_property
    def saved_generators(self) -> dict[str, Any]:
        return {path: to_json(state) for path, state in self.generators.items()}


@dataclass
class LoaderPosition:
    """Batches that are only prefetched do not count."""

    epoch: int = 0
    step: int = 0  # All before it have been delivered.
    rows: int = 0
    start: PassStart = field(default_factory=PassStart)
    keys: Any = None  # Of the step before `step`.
    check: int | None = None  # What those keys must give when the sampler is run again.
    early: dict[int, Any] = field(default_factory=dict)  # Later steps that were, with their keys.
    shares: list[SharePosition] = field(default_factory=list)  # Of an iterable data set.

    @property
    def is_midway(self) -> bool:
        return bool(self.step or self.early)

    def delivered(self, step: int, keys: Any) -> None:
        self.early[step] = keys
        while self.step in self.early:
            self.keys, self.check, self.step = self.early.pop(self.step), None, self.step + 1

    def saved(self, arguments: LoaderArguments, is_seeded: bool) -> dict[str, Any]:
        start = self.start
        return {
            "version": _VERSION,
            "epoch": self.epoch,
            "step": self.step,
            "rows": self.rows,
            **_identity(arguments),
            "rank": rank_and_world_size()[0],
            "rank_seeds": _rank_seeds(arguments),
            "is_seeded": is_seeded,
            "check": self.check if self.keys is None else check_of(self.keys),
            "early": sorted(self.early),
            "shares": [[n, check, at and at.saved] for n, check, at in self.shares],
            "sampler_epoch": start.sampler_epoch,
            "lasting_seed": start.lasting_seed,
            "base_seed": start.base_seed,
            "pipe_seed": start.pipe_seed,
            "generators": dict(start.saved_generators),
        }


def loaded(state: Mapping[str, Any], arguments: LoaderArguments) -> tuple[LoaderPosition, bool]:
    """The position, and whether the loader goes on drawing as it does with `seed=`."""
    if not isinstance(state, Mapping) or not {"version", "generators"} <= state.keys():
        raise ConfigError("This is not a DataLoader's state: pass what state_dict() returned.")
    if (version := whole("The state's version", state["version"], 1)) > _VERSION:
        raise ConfigError(f"The state has version {version}, from a newer asyncreader.")
    epoch, step = (whole(f"The state's {key}", state.get(key)) for key in ("epoch", "step"))
    state = {**state, **_ADDED_IN_2} if version == 1 else state
    for key, ours in _identity(arguments).items():
        if state.get(key) != ours and (step or state.get("early") or key == "seed"):
            raise ConfigError(
                f"The state was saved at step {step} with {key}={state.get(key)!r}, but here it "
                f"is {ours!r}."
            )
    try:
        return _position(state, epoch, step, arguments), state["is_seeded"]
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ConfigError(f"The DataLoader's state is damaged: {error!r}") from error


def _position(
    state: Mapping[str, Any], epoch: int, step: int, arguments: LoaderArguments
) -> LoaderPosition:
    start = PassStart(
        {path: from_json(one) for path, one in state["generators"].items()},
        state["sampler_epoch"],
        state["lasting_seed"] if arguments.persistent else None,
        state["base_seed"],
        state["pipe_seed"],
    )
    check, early = state["check"], dict.fromkeys(state["early"])
    shares = [
        SharePosition(n, c, at and ShareCheckpoint.loaded(at)) for n, c, at in state["shares"]
    ]
    if state["rank"] != rank_and_world_size()[0]:  # A job saves only rank 0's state.
        check, draws_alike = None, state["rank_seeds"] == _rank_seeds(arguments)
        shares = [_of_another_rank(share, draws_alike) for share in shares]
        if not draws_alike:  # Or all ranks would from now on.
            start = PassStart(sampler_epoch=start.sampler_epoch, pipe_seed=start.pipe_seed)
    return LoaderPosition(
        epoch, step, state["rows"], start, None, check, early, shares * bool(step)
    )


def _of_another_rank(share: SharePosition, draws_alike: bool) -> SharePosition:
    """Its samples are not ours, nor is the state of its data set."""
    checkpoint = share.checkpoint
    if checkpoint is None or checkpoint.batches or not draws_alike:
        return SharePosition(share.batches)
    generators = {name: checkpoint.generators[name] for name in global_generators()}
    return SharePosition(share.batches, None, ShareCheckpoint(0, generators))


def _rank_seeds(arguments: LoaderArguments) -> list[str] | None:
    """Ranks that differ in these are meant to draw differently."""
    if rank_and_world_size()[1] == 1:
        return None
    generators = torch.default_generator, arguments.generator
    return [str(one.initial_seed()) for one in generators if one]


def _identity(arguments: LoaderArguments) -> dict[str, Any]:
    """What must be the same for a step to mean the same."""
    return {
        "seed": arguments.added.seed,
        "size": None if arguments.is_iterable else length_of(arguments.dataset),
        "batch_size": getattr(arguments.batch_sampler, "batch_size", None),
        "world_size": rank_and_world_size()[1],
        "num_workers": arguments.num_workers if arguments.is_iterable else None,
    }
