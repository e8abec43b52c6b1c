"""Puts a `Reader` behind a DataLoader."""

from __future__ import annotations

import logging
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset

from asyncreader import Batch, ConfigError, Epoch, Reader
from asyncreader.feed import Ragged
from asyncreader.internal import is_open, leave_soon, plans_padding, world_size_of

from ._arguments import length_of
from ._passes.dataset_pass import END

logger = logging.getLogger("asyncreader")

_ATTRIBUTES = ("valid", "indices")
_HIDDEN_PADDING = (
    "The reader repeats samples so that all ranks take the same steps, and these fields cannot "
    'tell such rows. Add "valid" to fields, which is false for them. For training, drop_last=True '
    "also avoids a padded last step."
)


class ReaderBatches(IterableDataset):  # type: ignore[misc]
    """The loader's data set. Trainers add no sampler to an iterable one, so it is sharded once."""

    def __init__(self, reader: Reader, fields: Sequence[str] | None) -> None:
        if not isinstance(reader, Reader):
            raise ConfigError(f"from_reader takes an asyncreader.Reader, not {reader!r}.")
        self.reader = reader
        self.fields = (fields,) if isinstance(fields, str) else fields and tuple(fields)
        if self.fields and "valid" not in self.fields and plans_padding(reader):
            raise ConfigError(_HIDDEN_PADDING)
        self._leave: weakref.finalize[Any, Any] | None = None
        self._next_epoch: int | None = None
        self._skip = 0
        self._epoch: Epoch | None = None  # The latest pass, unless a state was loaded since.
        self._number = -1  # Of the epoch that was begun or loaded last.
        self._left: int | None = None  # Its batches, if that is known.

    def __len__(self) -> int:
        return len(self.reader)

    def __iter__(self) -> Iterator[Any]:
        logger.warning(
            "A reader is being read by another loader than from_reader's, which cannot tell it "
            "the epoch. Under Hugging Face's Trainer, add asyncreader_torch.TrainerMixin."
        )
        batches = self.begin(None)
        while (batch := batches.next()) is not END:
            yield batch

    def begin(self, loader: Any) -> _ReaderPass:
        if not is_open(self.reader):
            self._own(self.reader.__enter__())
        return self._begin()

    async def abegin(self, loader: Any) -> _ReaderPass:
        if not is_open(self.reader):
            self._own(await self.reader.__aenter__())
        return self._begin()

    def _own(self, reader: Reader) -> None:
        self._leave = weakref.finalize(self, leave_soon, reader)

    def close(self) -> None:
        """A reader that was open already is its owner's to close."""
        if self._leave is not None and self._leave.detach():
            self.reader.__exit__()

    async def aclose(self) -> None:
        if self._leave is not None and self._leave.detach():
            await self.reader.__aexit__()

    def _begin(self) -> _ReaderPass:
        reader, number = self.reader, self._next_epoch
        was_left = self._epoch is not None and self._number == reader.current_epoch
        number = reader.current_epoch + was_left if number is None else number
        if self._epoch is not None or number != self._number:
            self._left = length_of(reader)
        self._epoch, self._number = reader.epoch(number), number
        skip, self._skip, self._next_epoch = self._skip, 0, None
        return _ReaderPass(self, self._epoch, skip)

    def set_epoch(self, epoch: int) -> None:
        self._next_epoch = epoch

    def skip(self, batches: int) -> None:
        self._skip = batches

    def state_dict(self, loader: Any) -> dict[str, Any]:
        # Lightning stops at the length, and its checkpoint must then name the next epoch.
        if self._left == 0 and self._epoch is not None:
            next(self._epoch, None)
        length = length_of(self.reader)
        left = self._left if self._number == self.reader.current_epoch else length
        return self.reader.state_dict() | {"batches_left": [left, length]}

    def load_state_dict(self, loader: Any, state: Any) -> None:
        """One state, or a list of all the ranks'."""
        is_list = isinstance(state, list | tuple) and state
        own = [dict(s) if isinstance(s, Mapping) else {} for s in (state if is_list else [state])]
        (left, length), *_ = [each.pop("batches_left", (None, None)) for each in own]
        self.reader.load_state_dict(own if is_list else own[0])
        self._left = left if length == length_of(self.reader) else None
        self._epoch, self._number, self._next_epoch = None, self.reader.current_epoch, None

    def converted(self, batch: Batch) -> Any:
        if self._left is not None:
            self._left -= 1
        is_padded = not batch.valid.all()
        if is_padded and "valid" in batch:
            raise ConfigError('The field "valid" hides which rows are padding. Rename it.')
        if self.fields is None:
            may_pad = is_padded or world_size_of(self.reader) > 1
            marks = {"valid": batch.valid} if may_pad and "valid" not in batch else {}
            return {name: _as_tensors(value) for name, value in (dict(batch) | marks).items()}
        if is_padded and "valid" not in self.fields:
            raise ConfigError(_HIDDEN_PADDING)
        if missing := [name for name in self.fields if name not in (*batch, *_ATTRIBUTES)]:
            raise ConfigError(f"fields names {missing[0]!r}, but the batch has {list(batch)}.")
        return tuple(
            _as_tensors(batch[n] if n in batch else getattr(batch, n)) for n in self.fields
        )


class _ReaderPass:
    def __init__(self, batches: ReaderBatches, epoch: Epoch, skip: int) -> None:
        self._batches, self._epoch, self._skip = batches, epoch, skip

    def next(self) -> Any:
        for batch in self._epoch:
            if (converted := self._unless_skipped(batch)) is not END:
                return converted
        return END

    async def anext(self) -> Any:
        async for batch in self._epoch:
            if (converted := self._unless_skipped(batch)) is not END:
                return converted
        return END

    def _unless_skipped(self, batch: Batch) -> Any:
        converted, self._skip = self._batches.converted(batch), self._skip - 1
        return converted if self._skip < 0 else END


def _as_tensors(value: Any) -> Any:
    """With no copy. Text, masked arrays and other objects stay as they are."""
    if type(value) is np.ndarray:
        return torch.from_numpy(value) if value.dtype.kind in "biufc" else value
    if isinstance(value, Ragged):
        return [_as_tensors(value[row]) for row in range(len(value))]
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        return value
    return torch.from_dlpack(value)
