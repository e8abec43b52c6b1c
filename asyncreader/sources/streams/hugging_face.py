"""Hugging Face's data sets, recognised without importing the package.

They decode images and sound as they are read, in the reader's own process. Where the transforms
begin with a decoder, they are asked for the files instead, so that the workers decode them.
"""

from __future__ import annotations

import dataclasses
import importlib
import io
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image

from ...data.context import Sample
from ...data.field_types import FieldTypes
from ...order import permute
from .._protocol import PlainRecord, Read, Refusal
from .access import StreamAccess
from .iterables import IterableLeaf, IterationNote
from .members import PartRequest
from .slices import KeyRange, RecordPlace, ShardSlice, part_of

# After these steps alone, a data set's shards together give what the whole of it gives.
_SHARDWISE = {
    f"{name}Iterable"
    for name in (
        *("Examples", "ArrowExamples", "RebatchedArrowExamples", "FormattedExamples"),
        *("MappedExamples", "FilteredExamples", "SelectColumns", "BufferShuffledExamples"),
        *("ShuffledDataSourcesExamples", "ShuffledDataSourcesArrowExamples", "TypedExamples"),
    )
}
_FEATURES = {"image": "Image", "audio": "Audio"}  # By the field that a decoder fills.
_TYPES: FieldTypes = {
    **dict.fromkeys(("int", "uint"), int),
    **dict.fromkeys(("string", "large_string"), str),
    "uint64": np.uint64,
    "float": float,
    "bool": bool,
}


def is_streaming(source: Any) -> bool:
    return type(source).__module__ == "datasets.iterable_dataset" and hasattr(source, "state_dict")


def is_table(source: Any) -> bool:
    """Whether it is a map-style data set."""
    return type(source).__module__ == "datasets.arrow_dataset"


def as_records(source: Any, wants_files: str | None) -> Any:
    """A map-style data set as the reader takes it. Any other source is left as it is."""
    if not is_table(source):
        return source
    if wants_files is None or wants_files not in _FEATURES:
        return _HubRecords(source, None) if "path" in source.column_names else source
    column = None if source.format["type"] else _file_column(source, wants_files)
    return source if column is None else _HubRecords(_undecoded(source, column), column)


def types_of_features(source: Any) -> FieldTypes:
    """Of a data set's columns of numbers and text, if it gives them as they are stored."""
    if is_table(source):
        is_formatted = source.format["type"] or source.format["columns"] != source.column_names
    elif not is_streaming(source):
        return {}
    else:
        is_formatted = source._formatting is not None
    features = {} if is_formatted else source.features or {}
    return {
        name: kind
        for name, feature in features.items()
        if type(feature).__name__ in ("Value", "ClassLabel")
        and (kind := _TYPES.get(feature.dtype) or _TYPES.get(feature.dtype.rstrip("0123456789")))
    }


class HuggingFaceLeaf(IterableLeaf):
    """A slice's shard stands for every nth of the data set's shards, from one of the first n on."""

    def __init__(self, source: Any) -> None:
        super().__init__(source)
        self.is_async = self.has_own_state = False  # Each round begins at its start.
        self.shard_count = source.num_shards

    def identity(self) -> dict[str, Any]:
        return {
            "kind": "Hugging Face data set",
            "name": self.source.info.dataset_name,
            "split": str(self.source.split),
            "number of shards": self.shard_count,
        }

    def why_no_state(self) -> str | None:
        if "BufferShuffledExamplesIterable" not in self._steps():
            return None
        return (
            "a Hugging Face data set's own shuffle() loses the samples in its buffer when it "
            "resumes. Wrap the data set in sources.ShuffleBuffer instead."
        )

    def field_types(self, access: StreamAccess) -> FieldTypes:
        return types_of_features(self.source)

    def slices(self, request: PartRequest) -> list[ShardSlice]:
        round_, setup, part, _ = request
        parts, state = setup.parts, {"state": {"epoch": self.source.epoch}}
        place = RecordPlace(note=IterationNote(0, 0, False, state))
        count = self.shard_count
        if setup.as_version_2 and not count % parts:
            return [ShardSlice(parts * (parts - 1) // 2 + part, place=place)]
        if parts == 1 or setup.as_version_2 or not self._steps() <= _SHARDWISE:
            return [ShardSlice(0, place=place, keys=KeyRange.of_units(part, part + 1, 1, parts))]
        order = permute(np.arange(count, dtype=np.int64), count, "shards of parts", round_.number)
        own = part_of((order + count * (count - 1) // 2).tolist(), part, parts)
        return [each._replace(place=place) for each in own]

    def shards_in(self, slices: Sequence[ShardSlice]) -> int:
        return 1 if any(each.shard for each in slices) else self.shard_count

    def _open(
        self, shard: int, note: IterationNote, loads: bool, access: StreamAccess
    ) -> tuple[Any, Any]:
        parts = (math.isqrt(8 * shard + 1) + 1) // 2
        part = shard - parts * (parts - 1) // 2
        rows = _HubRows(self.source, part, parts, note.state["state"], access.wants_files)
        return rows, rows.dataset

    def _steps(self) -> set[str]:
        names, steps = set(), [self.source._ex_iterable]
        while steps:
            names.add(type(step := steps.pop()).__name__)
            steps += filter(None, [getattr(step, "ex_iterable", None)])
            steps += getattr(step, "ex_iterables", ())
        return names


class _HubRows:
    """One time through a part of a streaming data set. A state of its start has only the epoch."""

    def __init__(
        self, dataset: Any, part: int, parts: int, state: Any, wants_files: str | None
    ) -> None:
        wants_files = wants_files if wants_files in _FEATURES else None
        self._column = _file_column(dataset, wants_files) if wants_files else None
        if self._column is not None:
            dataset = _undecoded(dataset, self._column)
        self.dataset = dataset.shard(parts, part, contiguous=False) if parts > 1 else dataset
        self.dataset.set_epoch(state["epoch"])
        self._state, self._wants_files = state if len(state) > 1 else None, wants_files

    def __iter__(self) -> Iterator[Sample]:
        if self._state is not None:
            self.dataset.load_state_dict(self._state)
        try:
            for row in self.dataset:
                if not self._wants_files:
                    yield PlainRecord(row)
                else:
                    column = self._column or _decoded_column(row, self._wants_files)
                    yield _record(row, column) if column else row
        finally:
            if self._state is not None:
                self.dataset.load_state_dict({})  # Or every later pass would begin there too.


@dataclasses.dataclass
class _HubRecords:
    dataset: Any
    column: str | None  # Becomes "data".

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Sample:
        row = self.dataset[index]
        return PlainRecord(row) if self.column is None else _record(row, self.column)


@dataclasses.dataclass
class _Linked(Read):
    """A file that only the package can open, such as one in an archive or on the Hub."""

    path: str

    def read(self) -> bytes:
        with importlib.import_module("datasets.utils.file_utils").xopen(self.path, "rb") as file:
            return bytes(file.read())


def _file_column(dataset: Any, field: str) -> str | None:
    """Unless a column of bytes is called "data", and so says for itself what is to be decoded."""
    features = dataset.features or {}
    if "binary" in getattr(features.get("data"), "dtype", ""):
        return None
    wanted = _FEATURES[field]
    return next((name for name, kind in features.items() if type(kind).__name__ == wanted), None)


def _decoded_column(row: Sample, field: str) -> str | None:
    """After `map`, a data set may not know its columns."""
    if field != "image" or isinstance(row.get("data"), bytes):
        return None
    return next((name for name, value in row.items() if isinstance(value, Image.Image)), None)


def _undecoded(dataset: Any, column: str) -> Any:
    return dataset.cast_column(column, dataclasses.replace(dataset.features[column], decode=False))


def _record(row: Sample, column: str) -> Sample:
    value = row.pop(column, None) or {}
    if isinstance(value, Image.Image):  # `map` has decoded it. TIFF holds its pixels as they are.
        value.save(file := io.BytesIO(), "TIFF", compression="raw")
        value = {"bytes": file.getvalue()}
    path, data = value.get("path") or "", value.get("bytes")
    if data is None and not path:
        data = Refusal(f"its {column!r} is null")
    elif data is None and "://" in path:
        data = _Linked(path)
    # As in Parquet files, what has the name of one of the record's own fields gets a dot.
    row = {f".{name}" if name in ("path", "data") else name: value for name, value in row.items()}
    return {"path": path, **row} if data is None else {"path": path, **row, "data": data}
