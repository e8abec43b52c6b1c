"""Parquet files, local or remote, as a stream."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ...base.errors import ConfigError, SampleError
from ...base.text import excerpt
from ...data.context import Sample
from ...storage.options import Storage
from ...storage.urls import redact
from .._protocol import PlainRecord
from ..streams.access import StreamAccess
from ..streams.records import RecordBlock, RecordFormat, checksum
from ..streams.slices import RecordPlace
from .shards import BLOCK_BYTES, File, Patterns, ShardFormat, Shards, check_open_paths, root_beside

_LEAST_ROWS, _MOST_ROWS = 16, 1024  # In a block.


class Parquet(Shards):
    """A record for each row of Parquet files, which are read a row group at a time.

    `files` is a path, a URL, a folder or a pattern, or several, and only `columns` are read of
    them. The first of Hugging Face's image columns becomes "data", or else the column that `data`
    names. A row with no image, or in a damaged row group, fails alone.

    With neither, a column "path" names each row's file if files are asked for: by a decoder among
    the reader's transforms, or by `open_paths=True`. `shuffle` and `interleave` are as for
    `TarShards`.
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
        open_paths: bool | None = None,
        storage: Storage | None = None,
    ) -> None:
        _pyarrow()
        if columns is not None:
            named = [columns] if isinstance(columns, str) else list(columns)
            if not (named or data):
                raise ConfigError("columns is empty. Leave it out to read them all.")
            columns = sorted({*named, *([] if data is None else [data])})
        format_ = _ParquetFiles(columns, data, check_open_paths(open_paths))
        super().__init__(format_, files, shuffle, interleave, storage)


@dataclass
class _ParquetFiles(ShardFormat):
    columns: Sequence[str] | None
    data: str | None
    open_paths: bool | None

    kind = "Parquet"

    def identity(self) -> dict[str, Any]:
        return {"columns": self.columns, "data": self.data}

    def blocks(
        self, file: File, path: str, start: RecordPlace, access: StreamAccess
    ) -> Iterator[RecordBlock]:
        arrow, name = _pyarrow(), redact(path)
        damage = arrow.ArrowException, OSError, ValueError
        try:
            table = arrow.parquet.ParquetFile(
                file, pre_buffer=False, page_checksum_verification=True
            )
            row = self._row_format(self._fields(table.schema_arrow, name), path, access)
        except damage as error:
            if isinstance(error, ConfigError):
                raise
            raise SampleError(f"is not a whole Parquet file: {error}", stage="read") from None

        def block(first: int, contents: list[Any]) -> RecordBlock:
            return RecordBlock(RecordPlace(first, size=start.size), contents, row)

        end = 0
        for group in range(table.num_row_groups):
            facts = table.metadata.row_group(group)
            number, end = end, end + facts.num_rows
            if end <= start.number:
                continue
            rows = BLOCK_BYTES * facts.num_rows // max(1, facts.total_byte_size)
            rows = max(_LEAST_ROWS, min(_MOST_ROWS, rows))
            try:
                for batch in table.iter_batches(rows, [group], row.names, use_threads=False):
                    first, number = max(number, start.number), number + len(batch)
                    if first < number:
                        yield block(first, _rows_of(batch.slice(len(batch) - number + first)))
                problem = "it has fewer rows than the file says"
            except damage as error:
                if isinstance(error, ConfigError):
                    raise
                problem = str(error).partition("\n")[0]
            for lost in range(max(number, start.number), end, _MOST_ROWS):
                reason = f"its row group, {group}, is damaged: {problem}"
                yield block(lost, [reason] * min(_MOST_ROWS, end - lost))

    def _fields(self, schema: Any, name: str) -> list[Any]:
        """In the file's order, so that reading never goes backwards."""
        for column in self.columns or ([] if self.data is None else [self.data]):
            if column not in schema.names:
                raise ConfigError(f"{name} has no column {column!r}, only {excerpt(schema.names)}.")
        fields = [field for field in schema if self.columns is None or field.name in self.columns]
        names = [field.name for field in fields]
        if repeated := [each for each in names if names.count(each) > 1]:
            raise ConfigError(f"{name} has two columns named {repeated[0]!r}.")
        return fields

    def _row_format(self, fields: list[Any], path: str, access: StreamAccess) -> _ParquetRow:
        names = [field.name for field in fields]
        images = [field.name for field in fields if _is_image(field.type)]
        data = self.data or next(iter(images), None)
        opens = access.decodes_files if self.open_paths is None else self.open_paths
        opens = opens and "path" in names and "data" not in names
        is_small = data is None and not any("binary" in str(field.type) for field in fields)
        row = _ParquetRow(redact(path), names, images, data, opens, is_small and not opens)
        row.root = None if row.in_workers else root_beside(path)
        return row


def _rows_of(batch: Any) -> list[Any]:
    """A tuple of values for each row, or what is wrong with it."""
    try:
        columns = [_values_of(column) for column in batch.columns]
        return list(zip(*columns, strict=True))
    except (ValueError, OverflowError) as error:  # Text that is not UTF-8, or a wild date.
        if len(batch) == 1:
            return [f"a value cannot be read: {error}"]
    return [row for place in range(len(batch)) for row in _rows_of(batch.slice(place, 1))]


def _values_of(column: Any) -> list[Any]:
    types, kind = _pyarrow().types, column.type
    is_text = types.is_string(kind) or types.is_large_string(kind)
    is_number = types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)
    if is_text:
        column.validate(full=True)
    # By way of NumPy, Arrow makes no object of its own for each value.
    is_quick = is_text or (is_number and not column.null_count)
    return list(column.to_numpy(zero_copy_only=False).tolist() if is_quick else column.to_pylist())


@dataclass
class _ParquetRow(RecordFormat):
    """The column `data`, if there is one, becomes "data"."""

    shard: str
    names: list[str]
    images: list[str]
    data: str | None
    opens_path: bool
    in_workers: bool
    root: Any = None  # A `Root`, where the host parses.

    def name(self, number: int, content: Any) -> str:
        return f"{self.shard}/{number}"

    def checksum(self, content: Any) -> int:
        return 0 if isinstance(content, str) else _checksum(content)

    def parse(self, number: int, content: Any) -> Sample:
        if isinstance(content, str):
            raise SampleError(f"row {number}: {content}", stage="read")
        row, root = dict(zip(self.names, content, strict=True)), self.root
        for column in self.images:
            if image := row[column]:
                linked = image["bytes"] is None and image["path"]
                row[column] = root.join(image["path"]) if linked else image["bytes"]
        if self.data is None:
            if self.opens_path and isinstance(row["path"], str):
                return row | {"path": root.join(row["path"])}
            return PlainRecord(row) if "path" in row else row
        if (data := row.pop(self.data)) is None:
            raise SampleError(f"row {number}: its {self.data!r} is null", stage="read")
        # As in tar shards, what has the name of one of the record's own fields gets a dot.
        record = {f".{key}" if key in ("path", "data") else key: one for key, one in row.items()}
        if isinstance(data, str) and self.data in self.images:
            return {"path": data, **record}
        return {"path": self.name(number, content), **record, "data": data}


def _checksum(value: Any, earlier: int = 0) -> int:
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
        for part in parts[:4] if isinstance(parts, list) else parts:
            earlier = earlier if type(part) is tuple else _checksum(part, earlier)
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
