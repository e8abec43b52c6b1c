"""A loader's arguments, as a pass sees them."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from typing import Any

import torch

from asyncreader import ConfigError
from asyncreader.internal import DefaultSeconds, seconds, whole

TIMEOUT = DefaultSeconds(600)


@dataclass(frozen=True)
class AddedArguments:
    """Those that torch's loader lacks. Subclasses use such names for attributes of their own."""

    seed: int | None = None
    on_error: str = "raise"
    max_errors: float | None = None
    sample_timeout: float | None = TIMEOUT
    device: Any = None
    speed_up: bool = True

    def checked(self, loader: Any) -> AddedArguments:
        on_error, most = self.on_error, self.max_errors
        if on_error not in ("raise", "skip", "replace"):
            raise ConfigError(f"on_error must be 'raise', 'skip' or 'replace', not {on_error!r}.")
        if on_error != "raise" and isinstance(loader.dataset, torch.utils.data.IterableDataset):
            raise ConfigError(
                f"on_error={on_error!r} needs a map-style data set: an iterator that has raised "
                "cannot go on. Catch the error inside __iter__."
            )
        timeout = self.sample_timeout
        is_default = isinstance(timeout, DefaultSeconds)
        if not (timeout is None or is_default) and not loader.num_workers:
            raise ConfigError(
                "sample_timeout needs worker processes. Set num_workers to 1 or more."
            )
        return AddedArguments(
            None if self.seed is None else whole("seed", self.seed),
            on_error,
            most if most in (None, math.inf) else whole("max_errors", most),
            timeout if is_default else seconds("sample_timeout", timeout),
            None if self.device is None else torch.device(self.device),
            self.speed_up,
        )


class LoaderArguments:
    """A copy of them. As in torch, a pass does not refer to its loader, which may refer to it."""

    def __init__(self, loader: Any, added: AddedArguments) -> None:
        self.added = added
        self.dataset = loader.dataset
        self.is_iterable = isinstance(self.dataset, torch.utils.data.IterableDataset)
        self.sampler, self.batch_sampler = loader.sampler, loader.batch_sampler
        self.key_sampler = loader._index_sampler  # One of the two, unless a subclass has its own.
        self.batched: bool = loader._auto_collation
        self.batch_size: int = loader.batch_size or 1
        self.drop_last: bool = loader.drop_last
        self.collate_fn, self.worker_init_fn = loader.collate_fn, loader.worker_init_fn
        self.generator = loader.generator
        self.num_workers: int = loader.num_workers
        self.workers: int = loader.num_workers if os.name == "posix" else 0
        self.context = loader.multiprocessing_context
        self.persistent: bool = loader.persistent_workers
        self.prefetch_factor: int = max(1, loader.prefetch_factor or 2)
        self.timeout: float = loader.timeout
        # An iterable may rightly wait for its next sample for any time.
        has_none = self.is_iterable and isinstance(added.sample_timeout, DefaultSeconds)
        self.sample_timeout = None if has_none else added.sample_timeout
        self.in_order: bool = getattr(loader, "in_order", True)
        self.pin_memory: bool = loader.pin_memory
        self.stated_length: int | None = loader._IterableDataset_len_called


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
