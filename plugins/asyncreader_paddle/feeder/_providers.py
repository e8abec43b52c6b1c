"""The two providers. Calling one starts a pass, which shares nothing with any other."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asyncreader import ConfigError
from asyncreader.feed import Feeder, FeedError, Slot

from ._passes import check_reader, converted
from ._places import Place
from ._variables import build_feeder


class BatchedTensorProvider:
    """Reads single samples, and yields a list of tensors for every `batch_size` of them."""

    def __init__(
        self,
        feed_list: Sequence[Any],
        place: Any,
        batch_size: int,
        generator: Callable[[], Iterable[Any]],
        drop_last: bool,
    ) -> None:
        self._feeder = build_feeder(feed_list)
        for slot in self._feeder.slots:
            if slot.level:
                raise ConfigError(
                    f"slot {slot.name!r} has lod_level {slot.level}, but BatchedTensorProvider "
                    "takes no sequences: use DataFeeder"
                )
        if not isinstance(batch_size, int | np.integer) or batch_size < 1:
            raise ConfigError(f"batch_size must be an integer from 1 up, not {batch_size!r}")
        check_reader("generator", generator)
        self._place = Place(place)
        self._batch_size = batch_size
        self._generator = generator
        self._drop_last = drop_last

    def __call__(self) -> Iterator[list[Any]]:
        return converted(self._batches(), self._convert)

    def _batches(self) -> Iterator[list[Any]]:
        samples = iter(self._generator())
        while len(batch := list(islice(samples, self._batch_size))) == self._batch_size:
            yield batch
        if batch and not self._drop_last:
            yield batch

    def _convert(self, batch: list[Any]) -> list[Any]:
        return [self._place.tensor(data) for data in self._feeder.feed(batch).values()]


class ListTensorProvider:
    """Reads batches, and yields `[[tensor, ...]]` with the shapes and dtypes that NumPy infers."""

    def __init__(self, generator: Callable[[], Iterable[Any]], places: Any = None) -> None:
        check_reader("generator", generator)
        if isinstance(places, list | tuple):
            if len(places) > 1:
                raise ConfigError(f"ListTensorProvider feeds one place, not {len(places)}")
            places = places[0] if places else None
        self._place = Place(places)
        self._generator = generator

    def __call__(self) -> Iterator[list[list[Any]]]:
        count: int | None = None

        def convert(batch: Iterable[Any]) -> list[list[Any]]:
            nonlocal count
            samples = list(batch)
            for row, sample in enumerate(samples):
                if not isinstance(sample, list | tuple | np.ndarray):
                    found = type(sample).__name__
                    raise FeedError(f"a sample is a tuple or list, not {found}", rows=[row])
                count = len(sample) if count is None else count
                if len(sample) != count:
                    raise FeedError(
                        f"its field count is {len(sample)}, but the pass began with {count}",
                        rows=[row],
                    )
            columns = ([sample[field] for sample in samples] for field in range(count or 0))
            return [[self._place.tensor(_infer(*field)) for field in enumerate(columns)]]

        return converted(self._generator(), convert)


def _infer(field: int, column: list[Any]) -> NDArray[Any]:
    name = f"field {field}"
    try:
        array = np.array(column, order="C")
    except ValueError:
        # A slot that takes any shape fails in the same way, and finds the sample at fault.
        Feeder([Slot(name, (), "float64")]).feed(zip(column))
        raise
    if array.dtype.kind not in "biufc":
        odd = [row for row, value in enumerate(column) if np.array(value).dtype.kind not in "biufc"]
        raise FeedError(f"a tensor holds numbers, not {array.dtype}", slot=name, rows=odd[:1])
    return array
