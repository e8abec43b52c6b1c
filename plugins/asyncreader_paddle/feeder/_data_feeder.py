"""DataFeeder."""

from __future__ import annotations

from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Sequence
from typing import Any

from asyncreader.feed import FeedError, PerDevice

from ._passes import AsyncConverted, check_reader, converted
from ._places import Place
from ._variables import build_feeder


class DataFeeder:
    """Turns a list of samples into one tensor for each slot.

    `feed_list` holds Paddle's variables, their names in `program`, or `asyncreader.feed.Slot`.
    With one of Paddle's places the tensors are Paddle's; with None or "cpu" they are `LoDTensor`.
    """

    def __init__(self, feed_list: Sequence[Any], place: Any = None, program: Any = None) -> None:
        self._feeder = build_feeder(feed_list, program)
        self._place = Place(place)

    def feed(self, iterable: Iterable[Any]) -> dict[str, Any]:
        """Convert one batch: field k of each sample goes to slot k."""
        return self._feed(iterable, self._place)

    def feed_parallel(
        self, iterable: Iterable[Iterable[Any]], num_places: int | None = None
    ) -> Iterator[dict[str, Any]]:
        """Convert batch k for device k. There must be exactly one batch for each device."""
        batches = list(iterable)
        places = self._place.devices(num_places)
        if len(batches) != len(places):
            raise FeedError(
                f"feed_parallel needs one batch for each device: it got {len(batches)} for "
                f"{len(places)}. Pass num_places to set the number of devices"
            )
        return self._feed_each(batches, places)

    def decorate_reader(
        self,
        reader: Callable[[], Iterable[Any] | AsyncIterable[Any]],
        multi_devices: bool,
        num_places: int | None = None,
        drop_last: bool = True,
    ) -> Callable[[], Any]:
        """A reader of converted batches, or with `multi_devices` of lists of one for each device.

        If `reader()` gives an async iterable, so does the result, and it converts in a thread.
        """
        check_reader("reader", reader)
        places = self._place.devices(num_places) if multi_devices else []

        def convert(item: Any) -> Any:
            if not multi_devices:
                return self.feed(item)
            return list(self._feed_each(item, places))

        def start() -> Any:
            source = reader()
            items: Any = PerDevice(source, len(places), drop_last=drop_last) if places else source
            if isinstance(source, AsyncIterable):
                return AsyncConverted(items, convert, source=source)
            return converted(items, convert)

        return start

    def _feed(self, samples: Iterable[Any], place: Place) -> dict[str, Any]:
        return {name: place.tensor(data) for name, data in self._feeder.feed(samples).items()}

    def _feed_each(self, batches: list[Any], places: list[Place]) -> Iterator[dict[str, Any]]:
        for device, (batch, place) in enumerate(zip(batches, places, strict=True)):
            try:
                yield self._feed(batch, place)
            except FeedError as error:
                error.add_note(f"In the batch for device {device}.")
                raise
