"""What lasts between a loader's passes over a data set: its workers, its position, its counts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from asyncreader import Failures, Stats
from asyncreader.internal import Meter

from ._arguments import LoaderArguments
from ._order import LoaderOrder
from ._passes.dataset_pass import LoaderAccounts
from ._passes.inline_pass import InlinePass
from ._passes.worker_pass import WorkerPass
from ._passes.workers import LoaderWorkers


class DatasetReader:
    """A loader's `reader`. It has a `Reader`'s `failures`, `stats()` and `current_epoch`.

    It never refers to its loader, so the workers end as soon as nothing else does.
    """

    def __init__(self) -> None:
        self.failures, self._meter, self._order = Failures(), Meter(), LoaderOrder()
        self._workers = LoaderWorkers(self._meter)

    @property
    def reader(self) -> DatasetReader:
        return self

    @property
    def current_epoch(self) -> int:
        return self._order.epoch

    def stats(self) -> Stats:
        return self._meter.snapshot()

    def close(self) -> None:
        self._workers.close()

    async def aclose(self) -> None:
        await self._workers.aclose()

    def begins_at_iter(self, arguments: LoaderArguments) -> bool:
        return self._order.begins_at_iter(arguments)

    def begin(self, arguments: LoaderArguments) -> InlinePass | WorkerPass:
        accounts = LoaderAccounts(self._order, self.failures, self._meter)
        if arguments.workers:
            return WorkerPass(arguments, accounts, self._workers)
        return InlinePass(arguments, accounts)

    async def abegin(self, arguments: LoaderArguments) -> InlinePass | WorkerPass:
        return self.begin(arguments)

    def set_epoch(self, epoch: int) -> None:
        self._order.set_epoch(epoch)

    def skip(self, batches: int) -> None:
        self._order.skip = batches

    def state_dict(self, arguments: LoaderArguments) -> dict[str, Any]:
        return self._order.state_dict(arguments)

    def load_state_dict(self, arguments: LoaderArguments, state: Mapping[str, Any]) -> None:
        self._order.load_state_dict(arguments, state)
        self._workers.forget()
