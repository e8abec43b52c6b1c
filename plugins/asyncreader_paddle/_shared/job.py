"""What a reader takes from the trainer's job: its rank and its seed."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from asyncreader import ConfigError, Epoch, Reader, WeightedSampler
from asyncreader.config import Section

from .read import count
from .sampler import DistributedBatchSampler


def environment_count(name: str, default: int) -> int:
    """The whole number in an environment variable, read now and not at import."""
    text = os.environ.get(name, "").strip()
    if not text:
        return default
    if not text.isdecimal():
        raise ConfigError(f"The environment variable {name} must be a whole number, not {text!r}.")
    return int(text)


def rank_and_world_size() -> tuple[int, int]:
    """(0, 1) outside a distributed job."""
    rank = environment_count("PADDLE_TRAINER_ID", 0)
    world_size = max(1, environment_count("PADDLE_TRAINERS_NUM", 1))
    if rank >= world_size:
        raise ConfigError(
            f"PADDLE_TRAINER_ID is {rank}, but PADDLE_TRAINERS_NUM allows 0 to {world_size - 1}."
        )
    return rank, world_size


def reader_options(
    options: Mapping[str, Any], *, train: bool, sharded: bool = True, **implied: Any
) -> dict[str, Any]:
    """The `Reader` options for a config: the caller's `options` over the `implied` ones.

    Unless either names a `sampler`, `batch_size`, `shuffle` and `drop_last` make up a
    `DistributedBatchSampler`. If `sharded`, the rank comes from Paddle's variables.
    """
    merged = {"on_error": "replace" if train else "skip", **implied}
    if options.get("shard") is not None:
        merged.pop("rank", None)
        merged.pop("world_size", None)
    elif not sharded:
        merged["shard"] = False
    elif "PADDLE_TRAINERS_NUM" in os.environ and not {"rank", "world_size"} <= {*merged, *options}:
        rank, world_size = rank_and_world_size()
        merged = {"rank": rank, "world_size": world_size, **merged}
    if options.get("pool") is not None:
        merged.pop("workers", None)
    merged.update(options)
    if merged.get("sampler") is None:
        shuffle, drop_last = merged.pop("shuffle", False), merged.pop("drop_last", False)
        rows = count(Section(merged), "batch_size")
        merged["sampler"] = DistributedBatchSampler(rows, shuffle, drop_last)
    else:
        weighted = isinstance(merged["sampler"], WeightedSampler)
        for key in ({"shuffle"} if weighted else {"shuffle", "drop_last"}) - set(options):
            merged.pop(key, None)
    return merged


def trainer_seed() -> int:
    """What `np.random`, which every trainer seeds, would give next. It is not moved on."""
    generator = np.random.get_bit_generator()  # type: ignore[attr-defined]
    return int(copy.deepcopy(generator).random_raw()) % (1 << 32)


class PaddleReader(Reader):
    """Has upstream's sampler draw each epoch in the caller's thread. In the engine's, it would
    share the global generators with the trainer."""

    def __init__(self, source: Any, transforms: Any, **options: Any) -> None:
        super().__init__(source, transforms, **options)
        self._given = options

    def epoch(self, number: int) -> Epoch:
        sampler, given = self._given.get("sampler"), self._given
        if draw := getattr(getattr(sampler, "sampler", sampler), "draw_epoch", None):
            rank = rank_and_world_size()[0] if given.get("shard") else 0
            draw(number, given.get("seed", 0), given.get("rank", rank) or 0)
        return super().epoch(number)


class TrainerSeededReader(PaddleReader):
    """Adds the trainer's seed to its own, unless it loads a state before its first pass.

    Ranks may end up with different seeds, so a sampler that shards must not use the reader's.
    """

    def __init__(self, source: Any, transforms: Any, *, seed: int = 0, **options: Any) -> None:
        self._recipe = source, transforms, options
        self._own_seed, self._has_run = seed, False
        self._start_from(seed + trainer_seed())
        # With several ranks, PaddleClas seeds its generators again once the loaders are built.
        self._asks_again = max(options.get("world_size") or 1, rank_and_world_size()[1]) > 1

    def _start_from(self, seed: int) -> None:
        source, transforms, options = self._recipe
        super().__init__(source, transforms, seed=seed, **options)
        self._asks_again = False

    def _settle(self) -> None:
        if self._asks_again:
            self._start_from(self._own_seed + trainer_seed())
        self._has_run = True

    def __enter__(self) -> Self:
        self._settle()
        return super().__enter__()

    async def __aenter__(self) -> Self:
        self._settle()
        return await super().__aenter__()

    def load_state_dict(self, state: Any) -> None:
        first = state[0] if isinstance(state, list | tuple) and state else state
        if not self._has_run and isinstance(first, Mapping) and "seed" in first:
            self._start_from(first["seed"])
        super().load_state_dict(state)
