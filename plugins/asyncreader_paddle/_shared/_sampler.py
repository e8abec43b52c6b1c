"""The order of Paddle's `DistributedBatchSampler`, with its padding marked."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import asyncreader as ar

from ._ranks import rank_and_world_size

Indices: TypeAlias = NDArray[np.int64]


def permutation(size: int, seed: int) -> Indices:
    """NumPy has frozen this stream, so it is Paddle's order in every version."""
    return np.random.RandomState(seed).permutation(size).astype(np.int64, copy=False)


def deal(
    size: int, block: int, *, shuffle: bool, epoch: int, rank: int, world_size: int
) -> tuple[Indices, NDArray[np.bool_]]:
    """One rank's ceil(size / world_size) samples, and which of them are only padding."""
    total = -(-size // world_size) * world_size
    order = permutation(total, epoch) if shuffle else np.arange(total, dtype=np.int64)
    whole = total - total % (block * world_size)
    blocks = order[:whole].reshape(-1, world_size, block)[:, rank]
    share = np.concatenate([blocks.ravel(), np.split(order[whole:], world_size)[rank]])
    padding = share >= size
    share[padding] %= max(size, 1)
    return share, padding


@dataclass(frozen=True)
class Steps:
    """Steps whose number is known without working out their order."""

    count: int
    make: Callable[[], Iterator[ar.Step]]

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[ar.Step]:
        return self.make()


@dataclass(frozen=True)
class DistributedBatchSampler:
    """As upstream, the order follows from the epoch alone, and not from the seed."""

    batch_size: int
    shuffle: bool = False
    drop_last: bool = False

    def __post_init__(self) -> None:
        size = self.batch_size
        if not isinstance(size, Integral) or isinstance(size, bool) or size < 1:
            raise ar.ConfigError(f"batch_size must be a positive integer, not {size!r}.")

    def steps(self, size: int, epoch: int, seed: int, rank: int, world_size: int) -> Steps:
        full, rest = divmod(-(-size // world_size), self.batch_size)
        count = full + bool(rest and not self.drop_last)
        return Steps(count, functools.partial(self._make, count, size, epoch, rank, world_size))

    def _make(
        self, count: int, size: int, epoch: int, rank: int, world_size: int
    ) -> Iterator[ar.Step]:
        rows = self.batch_size
        indices, padding = deal(
            size, rows, shuffle=self.shuffle, epoch=epoch, rank=rank, world_size=world_size
        )
        for start in range(0, count * rows, rows):
            yield ar.Step(indices[start : start + rows], padding[start : start + rows])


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
    elif sharded and not {"rank", "world_size"} <= {*merged, *options}:
        rank, world_size = rank_and_world_size()
        merged = {"rank": rank, "world_size": world_size, **merged}
    if options.get("pool") is not None:
        merged.pop("workers", None)
    merged.update(options)
    if merged.get("sampler") is None:
        shuffle, drop_last = merged.pop("shuffle", False), merged.pop("drop_last", False)
        merged["sampler"] = DistributedBatchSampler(merged["batch_size"], shuffle, drop_last)
    else:
        weighted = isinstance(merged["sampler"], ar.WeightedSampler)
        for key in ({"shuffle"} if weighted else {"shuffle", "drop_last"}) - set(options):
            merged.pop(key, None)
    return merged
