"""The drop-in."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Self, TypeVar

import torch

from asyncreader import ConfigError, Reader
from asyncreader.internal import seconds, whole

from ._dataset_reader import DatasetReader
from ._delivery import to_device
from ._from_reader import ReaderBatches
from ._order import sampler_with_epoch
from ._pass import END
from ._recognise import explain

T_co = TypeVar("T_co", covariant=True)


# A subclass, because trainers look for one, and build it again from its attributes. So each
# argument is kept under its own name.
class DataLoader(torch.utils.data.DataLoader[T_co]):  # type: ignore[misc]
    """torch's DataLoader on asyncreader's workers. docs/migration/torch.md has the details.

    Beyond torch's arguments: `seed` decides the order and every random draw. `on_error`,
    `max_errors` and `sample_timeout` are a `Reader`'s. Batches are moved to `device`.
    With `speed_up=False`, a data set is never recognised, and always runs as it is written.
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
        sample_timeout: float | None = None,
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
            in_order=in_order,
        )
        if on_error not in ("raise", "skip", "replace"):
            raise ConfigError(f"on_error must be 'raise', 'skip' or 'replace', not {on_error!r}.")
        if on_error != "raise" and isinstance(dataset, torch.utils.data.IterableDataset):
            raise ConfigError(
                f"on_error={on_error!r} needs a map-style data set: an iterator that has raised "
                "cannot go on. Catch the error inside __iter__."
            )
        if sample_timeout is not None and not num_workers:
            raise ConfigError(
                "sample_timeout needs worker processes. Set num_workers to 1 or more."
            )
        self.seed = None if seed is None else whole("seed", seed)
        self.on_error, self.speed_up = on_error, speed_up
        is_open_ended = max_errors in (None, math.inf)
        self.max_errors = max_errors if is_open_ended else whole("max_errors", max_errors)
        self.sample_timeout = seconds("sample_timeout", sample_timeout)
        self.device = None if device is None else torch.device(device)
        self._batches = dataset if isinstance(dataset, ReaderBatches) else DatasetReader()
        # Accelerate leaves such a loader alone. It would shard a reader a second time.
        self._is_accelerate_prepared = isinstance(dataset, ReaderBatches)

    @classmethod
    def from_reader(
        cls, reader: Reader, fields: Sequence[str] | None = None, *, device: Any = None
    ) -> Self:
        """Gives the reader's batches as dicts of tensors, or as tuples of those `fields`."""
        return cls(ReaderBatches(reader, fields), batch_size=None, device=device)

    @property
    def reader(self) -> Reader | DatasetReader:
        """What has the `failures`, the `stats()` and the `current_epoch`."""
        return self._batches.reader if isinstance(self._batches, ReaderBatches) else self._batches

    def __iter__(self) -> _Iterator:
        return _Iterator(self)

    def __aiter__(self) -> _Iterator:
        return _Iterator(self)

    def set_epoch(self, epoch: int) -> None:
        """The next pass is that epoch, for the sampler too. Otherwise passes count from 0."""
        self._batches.set_epoch(whole("The epoch", epoch))
        if (sampler := sampler_with_epoch(self)) is not None:
            sampler.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Where the consumer is, as JSON-ready values."""
        return self._batches.state_dict(self)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass begins at the first batch that had not been delivered."""
        self._batches.load_state_dict(self, state)

    def explain(self) -> str:
        """What is sped up, and what stops the rest."""
        return explain(self)

    def close(self) -> None:
        """Ends the workers now. Another pass would start new ones."""
        self._batches.close()


class _Iterator:
    """Its pass begins at the first batch: Lightning sets the sampler's epoch after `iter`."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._loader = loader
        self._pass: Any = None
        self._has_ended = False

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._pass is None and not self._has_ended:
            self._pass = self._loader._batches.begin(self._loader)
        return self._deliver(END if self._has_ended else self._pass.next(), StopIteration)

    async def __anext__(self) -> Any:
        if self._pass is None and not self._has_ended:
            self._pass = await self._loader._batches.abegin(self._loader)
        batch = END if self._has_ended else await self._pass.anext()
        return self._deliver(batch, StopAsyncIteration)

    def _deliver(self, batch: Any, stop: type[Exception]) -> Any:
        if batch is END:
            self._pass, self._has_ended = None, True
            raise stop
        device = self._loader.device
        return batch if device is None else to_device(batch, device)
