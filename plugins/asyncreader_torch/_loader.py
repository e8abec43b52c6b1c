"""The drop-in."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Self, TypeVar

import torch

from asyncreader import Reader
from asyncreader.internal import whole

from ._arguments import TIMEOUT, AddedArguments, LoaderArguments
from ._dataset_reader import DatasetReader
from ._explain import explain
from ._from_reader import ReaderBatches
from ._iterator import LoaderIterator
from ._lightning import LightningLink
from ._samplers import sampler_with_epoch

_HAS_IN_ORDER = "in_order" in inspect.signature(torch.utils.data.DataLoader.__init__).parameters

T_co = TypeVar("T_co", covariant=True)


# A subclass, because trainers look for one, and build it again from its attributes. So each
# argument is kept under its own name.
class DataLoader(torch.utils.data.DataLoader[T_co]):  # type: ignore[misc]
    """torch's DataLoader on asyncreader's workers. docs/migration/torch.md has the details.

    Beyond torch's arguments: `seed` decides the order and every random draw. `on_error`,
    `max_errors` and `sample_timeout` are a `Reader`'s. Batches are moved to `device`.
    With `speed_up=False`, nothing of Pillow, torchvision or OpenCV runs in the native kernel.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        seed: int | None = None,
        on_error: Literal["raise", "skip", "replace"] = "raise",
        max_errors: float | None = None,
        sample_timeout: float | None = TIMEOUT,
        device: Any = None,
        speed_up: bool = True,
    ) -> None:
        super().__init__(
            dataset,
            batch_size=batch_size,
            shuffle=shuffle,
            sampler=sampler,
            batch_sampler=batch_sampler,
            num_workers=num_workers,
            collate_fn=collate_fn,
            pin_memory=pin_memory,
            drop_last=drop_last,
            timeout=timeout,
            worker_init_fn=worker_init_fn,
            multiprocessing_context=multiprocessing_context,
            generator=generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            **({"in_order": in_order} if _HAS_IN_ORDER else {}),
        )
        self.in_order = in_order
        added = AddedArguments(seed, on_error, max_errors, sample_timeout, device, speed_up)
        self._added = added.checked(self)
        self.__dict__.update(vars(self._added) | self.__dict__)  # A subclass's own stay.
        self._batches = dataset if isinstance(dataset, ReaderBatches) else DatasetReader()
        self._lightning = LightningLink()
        # What has the `failures`, the `stats()` and the `current_epoch`.
        self.reader: Reader | DatasetReader = vars(self).get("reader", self._batches.reader)
        # Accelerate leaves such a loader alone. It would shard a reader a second time.
        self._is_accelerate_prepared = isinstance(dataset, ReaderBatches)

    @classmethod
    def from_reader(
        cls, reader: Reader, fields: Sequence[str] | None = None, *, device: Any = None
    ) -> Self:
        """Gives the reader's batches as dicts of tensors, or as tuples of those `fields`."""
        return cls(ReaderBatches(reader, fields), batch_size=None, device=device)

    def _arguments(self) -> LoaderArguments:
        return LoaderArguments(self, self._added)

    def _get_iterator(self) -> LoaderIterator:
        batches, arguments = self._batches, self._arguments()
        return LoaderIterator(batches, arguments, self._lightning.on_iter(self, batches, arguments))

    def __iter__(self) -> LoaderIterator:
        return self._get_iterator()

    def __aiter__(self) -> LoaderIterator:
        return self._get_iterator()

    def set_epoch(self, epoch: int) -> None:
        """The next pass is that epoch, for the sampler too. Otherwise passes count from 0."""
        self._batches.set_epoch(whole("The epoch", epoch))
        if (sampler := sampler_with_epoch(self._arguments())) is not None:
            sampler.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Where the consumer is, as JSON-ready values."""
        return self._lightning.state_dict(self._batches, self._arguments())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass begins at the first batch that had not been delivered."""
        self._batches.load_state_dict(self._arguments(), state)

    def explain(self) -> str:
        """Loads a few samples, and says where their time goes and what could be changed."""
        return explain(self._arguments())

    def close(self) -> None:
        """Ends the workers now. Another pass would start new ones."""
        self._batches.close()

    async def aclose(self) -> None:
        """As `close`, without blocking the loop, on which an async source may have to end."""
        await self._batches.aclose()
