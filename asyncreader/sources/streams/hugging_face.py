"""Hugging Face's data sets, recognised without importing the package.

They decode images as they are read, in the reader's own process. Where the transforms begin with
`Decode`, they are asked for the files instead, so that the workers decode them.
"""

from __future__ import annotations

import dataclasses
import importlib
import io
from collections.abc import Iterator
from typing import Any

from PIL import Image

from ...data.context import Sample
from .._protocol import Read, Refusal


def is_streaming(source: Any) -> bool:
    return type(source).__module__ == "datasets.iterable_dataset" and hasattr(source, "state_dict")


def with_files(source: Any) -> Any:
    """A map-style data set whose image is in "data". Any other source is left as it is."""
    is_plain = type(source).__module__ == "datasets.arrow_dataset" and not source.format["type"]
    column = _image_column(source) if is_plain else None
    return source if column is None else _Files(_undecoded(source, column), column)


def identity(dataset: Any) -> dict[str, Any]:
    return {
        "kind": "Hugging Face data set",
        "name": dataset.info.dataset_name,
        "split": str(dataset.split),
        "number of shards": dataset.num_shards,
    }


def why_no_state(dataset: Any) -> str | None:
    steps = [dataset._ex_iterable]
    while steps:
        if type(step := steps.pop()).__name__ == "BufferShuffledExamplesIterable":
            return (
                "a Hugging Face data set's own shuffle() loses the samples in its buffer when it "
                "resumes. Wrap the data set in sources.ShuffleBuffer instead."
            )
        steps += filter(None, [getattr(step, "ex_iterable", None)])
        steps += getattr(step, "ex_iterables", ())
    return None


class Pass:
    """One rank's pass over a streaming data set."""

    def __init__(self, dataset: Any, rank: int, world_size: int, *, wants_files: bool) -> None:
        epoch, self._column = dataset.epoch, _image_column(dataset) if wants_files else None
        if self._column is not None:
            dataset = _undecoded(dataset, self._column)
        if world_size > 1:
            dataset = dataset.shard(world_size, rank, contiguous=False)
        dataset.set_epoch(epoch)
        self._dataset = dataset
        self._wants_files = wants_files
        self._start: Any = None

    def state_dict(self) -> Any:
        return self._dataset.state_dict()

    def load_state_dict(self, state: Any, *, goes_on: bool) -> None:
        """`goes_on`: it is from within this pass. One from another epoch is otherwise ignored."""
        self._start = state
        if goes_on:
            self._dataset.set_epoch(state["epoch"])

    def __iter__(self) -> Iterator[Sample]:
        if self._start is not None:
            self._dataset.load_state_dict(self._start)
        try:
            for row in self._dataset:
                column = self._column or (self._wants_files and _decoded_column(row))
                yield _record(row, column) if column else row
        finally:
            if self._start is not None:
                self._dataset.load_state_dict({})  # Or every later pass would begin there too.


@dataclasses.dataclass
class _Files:
    dataset: Any
    column: str

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Sample:
        return _record(self.dataset[index], self.column)


@dataclasses.dataclass
class _Linked(Read):
    """A file that only the package can open, such as one in an archive or on the Hub."""

    path: str

    def read(self) -> bytes:
        with importlib.import_module("datasets.utils.file_utils").xopen(self.path, "rb") as file:
            return bytes(file.read())


def _image_column(dataset: Any) -> str | None:
    features = dataset.features or {}
    if "data" in features or "path" in features:  # It says for itself what is to be decoded.
        return None
    return next((name for name, kind in features.items() if type(kind).__name__ == "Image"), None)


def _decoded_column(row: Sample) -> str | None:
    """After `map`, a data set may not know its columns."""
    if "data" in row or "path" in row:
        return None
    return next((name for name, value in row.items() if isinstance(value, Image.Image)), None)


def _undecoded(dataset: Any, column: str) -> Any:
    return dataset.cast_column(column, dataclasses.replace(dataset.features[column], decode=False))


def _record(row: Sample, column: str) -> Sample:
    image = row.pop(column, None) or {}
    if isinstance(image, Image.Image):  # `map` has decoded it. TIFF holds its pixels as they are.
        image.save(file := io.BytesIO(), "TIFF", compression="raw")
        image = {"bytes": file.getvalue()}
    path, data = image.get("path") or "", image.get("bytes")
    if data is None and not path:
        data = Refusal(f"its {column!r} is null")
    elif data is None and "://" in path:
        data = _Linked(path)
    return {"path": path, **row} if data is None else {"path": path, **row, "data": data}
