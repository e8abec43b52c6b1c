"""What follows from a reader's arguments: its rank, its order, its ledger, and refusals."""

from __future__ import annotations

from typing import Any

from ._options import Options
from .base.checks import whole
from .base.errors import ConfigError
from .base.launcher import launcher_rank
from .engine import Ledger
from .ops.internal import split_head
from .order import (
    BuiltInOrder,
    Order,
    Sampler,
    SamplerOrder,
    Sequential,
    Shuffled,
    Stretches,
    WeightedSampler,
)
from .sources.internal import Source, StreamSource


def ledger_of(
    source: Source, plan: Order | StreamSource, key: str | None, on_settled: Any
) -> Ledger | None:
    if on_settled is not None and not callable(on_settled):
        raise ConfigError(f"on_settled must be a function of a list, not {on_settled!r}.")
    if key is not None and (on_settled is None or not isinstance(key, str)):
        raise ConfigError("key names the field by which on_settled knows a record: give both.")
    if key is not None and source.in_workers:
        raise ConfigError("Only workers see this source's records, so use the index, not key=.")
    may_lose = isinstance(plan, StreamSource) and plan.is_one_shot and plan.leaves_to_account
    return Ledger(key, on_settled) if on_settled is not None or may_lose else None


def place_of_rank(rank: int | None, world_size: int | None, shard: bool | None) -> tuple[int, int]:
    if shard is not None and not isinstance(shard, bool):
        raise ConfigError(f"shard must be True or False, not {shard!r}.")
    is_told = shard is False or None not in (rank, world_size) or (not shard and world_size == 1)
    found_rank, found_size = (0, 1) if is_told else launcher_rank()
    if shard is None and found_size > 1:
        raise ConfigError(
            f"This process is rank {found_rank} of {found_size}, and the reader would give every "
            "rank the same samples. Pass shard=True to give each rank its share, or shard=False "
            "to read all the data on every rank."
        )
    rank = found_rank if rank is None else whole("rank", rank)
    world_size = found_size if world_size is None else whole("world_size", world_size, 1)
    if rank >= world_size:
        raise ConfigError(f"rank={rank} must be below world_size={world_size}.")
    return rank, world_size


def order_of(
    size: int | None,
    sampler: Sampler | None,
    shuffle: bool,
    drop_last: bool,
    seed: int,
    rank: int,
    world_size: int,
    batch_size: int | None,
    stretch: int | None,
) -> Order | None:
    if size is None and (shuffle or sampler is not None):
        raise ConfigError(
            "A stream cannot be shuffled or sampled by index. Wrap it in sources.ShuffleBuffer."
        )
    if size is not None and sampler is not None and not isinstance(sampler, WeightedSampler):
        if not hasattr(sampler, "steps"):
            raise ConfigError(
                f"A sampler needs steps(size, epoch, seed, rank, world_size), which "
                f"{type(sampler).__name__} lacks."
            )
        if stretch is not None:
            raise ConfigError(f"epoch_steps cannot cut the steps of {type(sampler).__name__}.")
        if shuffle or drop_last:
            raise ConfigError(
                f"{'shuffle' if shuffle else 'drop_last'}=True would have no effect, since "
                f"{type(sampler).__name__} decides the steps. Leave it out."
            )
        return SamplerOrder(sampler, size, seed, rank, world_size, batch_size)
    if batch_size is None:
        raise ConfigError("batch_size is required.")
    if size is None:
        return None
    plain = Shuffled() if shuffle else Sequential()
    sequence = sampler if isinstance(sampler, WeightedSampler) else plain
    rounds = Stretches(sequence, stretch) if stretch else sequence
    return BuiltInOrder(rounds, size, seed, rank, world_size, batch_size, bool(drop_last))


def check_together(source: Source, options: Options, epoch_size: int | None) -> None:
    if epoch_size is not None and source.size is not None:
        raise ConfigError(
            "epoch_size is for a stream. To draw that many samples from a sequence, use "
            "WeightedSampler with num_samples, or wrap it in sources.Mixture."
        )
    if options.forms_batches and not options.ordered:
        raise ConfigError("batching= and steps that yield take no ordered=False.")
    if (
        options.forms_batches
        and options.world_size > 1
        and options.keep_step
        and not options.epoch_steps
    ):
        raise ConfigError(
            "With batching= or a step that yields, the number of batches depends on the data, and "
            "ranks would fall out of step. Give epoch_steps=, or keep_step=False if they never "
            "wait for each other."
        )
    if options.world_size > 1 and options.max_wait is not None:
        raise ConfigError(
            "With max_wait, several ranks would take different numbers of steps. Where each "
            "process has a stream of its own, as from a queue, pass shard=False."
        )
    if options.world_size > 1 and source.size is None and options.on_error == "replace":
        raise ConfigError("On several ranks a stream has no replacements: use on_error='skip'.")
    if options.cache_bytes and source.size is None:
        raise ConfigError("cache keeps samples by index, so it needs a sequence, not a stream.")
    if options.cache_bytes and not split_head([*source.head, *options.transforms])[0]:
        raise ConfigError(
            "cache has nothing to keep: the transforms do not begin with an operator that is "
            "known to be deterministic, such as ops.Decode()."
        )
