"""Parquet files, local or remote, as a stream."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ...base.errors import ConfigError, SampleError
from ...base.text import excerpt
from ...data.context import Sample
from ...storage.options import Storage
from ...storage.root import Root
from ...storage.urls import redact
from .._protocol import Refusal
from .open_shard import Entry, Place, checksum
from .shards import File, Patterns, Shards, root_beside

_ROWS_AT_ONCE = 16


class Parquet(Shards):
    """A record for each row of Parquet files, which are read a row group at a time.

    `files` is a path, a URL or a pattern, or several, and only `columns` are read of them. The
    first of Hugging Face's image columns becomes "data", or else the column that `data` names. A
    row with no image, or in a damaged row group, fails alone, when a reader reads its "data".

    `shuffle` and `interleave` are as for `TarShards`.
    """

    _suffixes = (".parquet", ".parq", ".pq")

    def __init__(
        self,
        files: Patterns,
        *,
        columns: Sequence[str] | None = None,
        shuffle: bool = False,
        interleave: int = 1,
        data: str | None = None,
        storage: Storage | None = None,
    ) -> None:
        _pyarrow()
        super().__init__(files, shuffle, interleave, storage)
        self._data, self._columns = data, None
        if columns is not None:
            named = [columns] if isinstance(columns, str) else list(columns)
            if not (named or data):
                raise ConfigError("columns is empty. Leave it out to read them all.")
            self._columns = {*named, *([] if data is None else [data])}

    def _entries(self, file: File, path: str, start: Place) -> Iterator[Entry]:
        arrow, name = _pyarrow(), redact(path)
        damage = arrow.ArrowException, OSError, ValueError
        try:
            table = arrow.parquet.ParquetFile(
                file, pre_buffer=False, page_checksum_verification=True
            )
            fields = self._fields(table.schema_arrow, name)
        except damage as error:
            if isinstance(error, ConfigError):
                raise
            raise SampleError(f"is not a whole Parquet file: {error}", stage="read") from None
        images = [field.name for field in fields if _is_image(field.type)]
        rows = _Rows(name, root_beside(path), images, self._data or next(iter(images), None))
        end = 0
        for group in range(table.num_row_groups):
            number, end = end, end + table.metadata.row_group(group).num_rows
            if end <= start.number:
                continue
            try:
                for batch in table.iter_batches(
                    _ROWS_AT_ONCE, [group], [field.name for field in fields], use_threads=False
                ):
                    yield from rows.entries(batch, number, max(number, start.number))
                    number += len(batch)
                problem = "it has fewer rows than the file says"
            except damage as error:
                if isinstance(error, ConfigError):
                    raise
                problem = str(error).partition("\n")[0]
            for lost in range(max(number, start.number), end):
                yield (
                    Place(lost),
                    0,
                    rows.bad(lost, f"its row group, {group}, is damaged: {problem}"),
                )

    def _fields(self, schema: Any, name: str) -> list[Any]:
        """In the file's order, so that reading never goes backwards."""
        for column in sorted(self._columns or ([] if self._data is None else [self._data])):
            if column not in schema.names:
                raise ConfigError(f"{name} has no column {column!r}, only {excerpt(schema.names)}.")
        fields = [field for field in schema if self._columns is None or field.name in self._columns]
        names = [field.name for field in fields]
        if repeated := [each for each in names if names.count(each) > 1]:
            raise ConfigError(f"{name} has two columns named {repeated[0]!r}.")
        return fields


class _Rows:
    """Makes records of one file's rows. The column `data`, if there is one, becomes "data"."""

    def __init__(self, name: str, root: Root, images: list[str], data: str | None) -> None:
        self._name, self._root, self._images, self._data = name, root, images, data

    def entries(self, batch: Any, first: int, wanted: int) -> Iterator[Entry]:
        """Of the rows from number `wanted` on. The batch begins with number `first`."""
        batch = batch.slice(wanted - first)
        try:
            rows = batch.to_pylist()
        except (ValueError, OverflowError) as error:  # Text that is not UTF-8, or a wild date.
            if len(batch) == 1:
                yield Place(wanted), 0, self.bad(wanted, f"a value cannot be read: {error}")
                return
            for number in range(wanted, wanted + len(batch)):
                yield from self.entries(batch.slice(number - wanted, 1), number, number)
            return
        for number, row in enumerate(rows, wanted):
            yield Place(number), _checksum(row), self._record(row, number)

    def bad(self, number: int, problem: str) -> Sample:
        return {"path": f"{self._name}/{number}", "data": Refusal(f"row {number}: {problem}")}

    def _record(self, row: Sample, number: int) -> Sample:
        for column in self._images:
            if image := row[column]:
                linked = image["bytes"] is None and image["path"]
                row[column] = self._root.join(image["path"]) if linked else image["bytes"]
        if self._data is None:
            if isinstance(row.get("path"), str) and "data" not in row:
                row["path"] = self._root.join(row["path"])
            return row
        if (data := row.pop(self._data)) is None:
            return self.bad(number, f"its {self._data!r} is null")
        # As in tar shards, what has the name of one of the record's own fields gets a dot.
        record = {f".{key}" if key in ("path", "data") else key: one for key, one in row.items()}
        if isinstance(data, str) and self._data in self._images:
            return {"path": data, **record}
        return {"path": f"{self._name}/{number}", **record, "data": data}


def _checksum(value: Any, earlier: int = 0) -> int:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value[:4]:
            earlier = _checksum(part, earlier)
        return earlier
    if isinstance(value, str | int | float):
        value = str(value).encode()
    return checksum(value, earlier) if isinstance(value, bytes) else earlier


def _is_image(kind: Any) -> bool:
    return _pyarrow().types.is_struct(kind) and {field.name for field in kind} == {"bytes", "path"}


def _pyarrow() -> Any:
    try:
        import pyarrow.parquet
    except ImportError:
        raise ConfigError(
            "sources.Parquet needs pyarrow. Install asyncreader with its `parquet` extra: "
            'pip install ".[parquet]"'
        ) from None
    return pyarrow
