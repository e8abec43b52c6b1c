"""What `iter(loader)` gives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from ._arguments import LoaderArguments
from ._dataset_reader import DatasetReader
from ._delivery import to_device
from ._from_reader import ReaderBatches
from ._passes.dataset_pass import END


class LoaderIterator:
    """`before_batch` is called before each, with whether it is the first."""

    def __init__(
        self,
        batches: DatasetReader | ReaderBatches,
        arguments: LoaderArguments,
        before_batch: Callable[[bool], None] | None = None,
    ) -> None:
        self._batches, self._arguments, self._before_batch = batches, arguments, before_batch
        self._reset()

    def _reset(self, *_: object) -> None:
        """Begins another pass. torch's loader calls this on the iterator of persistent workers."""
        batches, self._has_ended = self._batches, False
        is_due = isinstance(batches, DatasetReader) and batches.begins_at_iter(self._arguments)
        self._pass: Any = batches.begin(self._arguments) if is_due else None

    def __len__(self) -> int:
        arguments = self._arguments
        if not arguments.is_iterable:
            return len(arguments.key_sampler)
        whole, rest = divmod(len(arguments.dataset), arguments.batch_size)
        return whole + (rest > 0 and not arguments.drop_last)

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._must_begin():
            self._pass = self._batches.begin(self._arguments)
        return self._deliver(END if self._has_ended else self._pass.next(), StopIteration)

    async def __anext__(self) -> Any:
        if self._must_begin():
            self._pass = await self._batches.abegin(self._arguments)
        batch = END if self._has_ended else await self._pass.anext()
        return self._deliver(batch, StopAsyncIteration)

    def _must_begin(self) -> bool:
        if self._before_batch is not None and not self._has_ended:
            self._before_batch(self._pass is None)
        return self._pass is None and not self._has_ended

    def _deliver(self, batch: Any, stop: type[Exception]) -> Any:
        if batch is END:
            self._pass, self._has_ended = None, True
            raise stop
        device = self._arguments.added.device
        return batch if device is None else to_device(batch, device)
