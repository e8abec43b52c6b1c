"""What lasts between a loader's passes over a data set: its workers, its place, its counts."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from torch.utils.data import IterableDataset, IterDataPipe, Subset

from asyncreader import ConfigError, Failures, Stats
from asyncreader.internal import Meter

from ._collate import is_default
from ._lane import Shipment
from ._order import Order, rank_and_world_size
from ._pass import InlinePass, WorkerPass
from ._recognise import recognise
from ._serve import Cargo
from ._work import IterableWork, MapWork, Work
from ._workers import Workers


class DatasetReader:
    """A loader's `reader`. It has a `Reader`'s `failures`, `stats()` and `current_epoch`.

    It never refers to its loader, so the workers end as soon as nothing else does.
    """

    def __init__(self) -> None:
        self.failures, self.meter, self.order = Failures(), Meter(), Order()
        self._workers: Workers | None = None
        self._lasting: Shipment | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as for another process, starts workers of its own."""
        return vars(self) | {"_workers": None, "_lasting": None}

    @property
    def current_epoch(self) -> int:
        return self.order.place.epoch

    def stats(self) -> Stats:
        return self.meter.snapshot()

    def close(self) -> None:
        workers, self._workers, self._lasting = self._workers, None, None
        if workers is not None:
            workers.close()

    def begin(self, loader: Any) -> InlinePass | WorkerPass:
        workers = self.workers(loader)
        return InlinePass(loader, self) if workers is None else WorkerPass(loader, self, workers)

    async def abegin(self, loader: Any) -> InlinePass | WorkerPass:
        return self.begin(loader)

    def set_epoch(self, epoch: int) -> None:
        self.order.set_epoch(epoch)

    def skip(self, batches: int) -> None:
        self.order.skip = batches

    def state_dict(self, loader: Any) -> dict[str, Any]:
        return self.order.state_dict(loader)

    def load_state_dict(self, loader: Any, state: Mapping[str, Any]) -> None:
        self.order.load_state_dict(loader, state)
        self._lasting = None

    def workers(self, loader: Any) -> Workers | None:
        count = loader.num_workers if os.name == "posix" else 0
        if self._workers and not (self._workers.count == count and self._workers.are_ours):
            self.close()
        if count and self._workers is None:
            self._workers = Workers(count, self.meter)
        return self._workers

    def work(self, loader: Any) -> tuple[Work, bool]:
        """What makes the batches, and whether it needs torch."""
        dataset, batched = loader.dataset, loader.batch_sampler is not None
        collate = None if batched and is_default(loader.collate_fn) else loader.collate_fn
        if isinstance(dataset, IterableDataset):
            size, drop_last = loader.batch_size or 1, loader.drop_last
            pipe = rank_and_world_size() if isinstance(dataset, IterDataPipe) else None
            if pipe and pipe[1] > 1 and loader.seed is None:
                raise ConfigError(
                    "On several ranks a DataPipe needs seed=, to shuffle alike on all."
                )
            return IterableWork(dataset, collate, batched, size, drop_last, pipe), True
        keeps_step = rank_and_world_size()[1] > 1
        at_once = batched and _has_getitems(dataset)
        work = MapWork(dataset, collate, batched, loader.on_error, keeps_step, at_once)
        return recognise(work, loader)

    def shipment(self, loader: Any, workers: Workers) -> Shipment:
        """Made anew for each pass, as torch's workers are, so that they see what has changed."""
        if (shipment := self._lasting) is None:
            work, needs_torch = self.work(loader)
            shipment = workers.ship(Cargo.of(work, loader.worker_init_fn, needs_torch))
        self._lasting = shipment if loader.persistent_workers and not shipment.may_change else None
        return shipment


def _has_getitems(dataset: Any) -> bool:
    while type(dataset) is Subset:  # Its own only passes the call on.
        dataset = dataset.dataset
    return bool(getattr(dataset, "__getitems__", None))
