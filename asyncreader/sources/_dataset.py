"""Existing map-style data sets as a source."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..base.errors import ConfigError, SampleError
from ..data.context import Context, Sample


class Dataset:
    """A torch- or Paddle-style data set. It is shipped once to each worker and indexed there.

    An item is a dict, or a tuple whose parts are named by `fields`; None rejects the sample.
    """

    def __init__(self, dataset: Any, fields: Sequence[str] = ("image", "label")) -> None:
        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
            raise ConfigError(
                f"sources.Dataset needs __len__ and __getitem__, which {type(dataset).__name__} "
                "lacks. Give an iterable of dicts to the Reader directly."
            )
        self.dataset = dataset
        self.fields = (fields,) if isinstance(fields, str) else tuple(fields)

    def __len__(self) -> int:
        return len(self.dataset)

    def locate(self, index: int) -> str | None:
        """The file, where the data set lists them as torchvision's and Paddle's folders do."""
        samples = getattr(self.dataset, "samples", None)
        if isinstance(samples, list) and len(samples) == len(self):
            entry = samples[index]
            first = entry[0] if isinstance(entry, tuple | list) and entry else entry
            return first if isinstance(first, str) else None
        return None

    def load(self, _record: Sample, ctx: Context) -> Sample | None:
        """The transform that a reader puts at the head of its list."""
        item = self.dataset[ctx.index]
        if item is None:
            return None
        if isinstance(item, Mapping):
            return dict(item)
        parts = item if isinstance(item, tuple | list) else (item,)
        if len(parts) != len(self.fields):
            raise SampleError(
                f"the data set gave {len(parts)} values, but fields={self.fields} names "
                f"{len(self.fields)}. Pass one name for each value."
            )
        return dict(zip(self.fields, parts, strict=True))
