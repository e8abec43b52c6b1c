"""Parquet files, local or remote, as a stream."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...base.errors import ConfigError, SampleError
from ...base.text import excerpt
from ...data.context import Sample
from ...data.field_types import FieldTypes
from ...storage.options import Storage
from ...storage.urls import redact
from .._protocol import PlainRecord
from ..streams.access import StreamAccess
from ..streams.records import RecordBlock, RecordFormat, checksum
from ..streams.slices import RecordPlace
from .columns import ColumnChoice, RecordFields, TableColumns
from .shards import BLOCK_BYTES, File, Patterns, ShardFormat, Shards, check_open_paths, root_beside

_LEAST_ROWS, _MOST_ROWS = 16, 1024  # In a block.
_NOT_PICTURES = ("audio", "video", "speech", "sound", "wav", "pdf")


class Parquet(Shards):
    """A record for each row of Parquet files, which are read a row group at a time.

    `files` is a path, a URL, a folder or a pattern, or several, and only `columns` are read of
    them, which may map each name to its type. Folders such as `year=2024` are columns too.

    The column that `data` names becomes "data", or else the first of Hugging Face's image columns.
    A row with no image, or in a damaged row group, fails alone.

    With neither, a column "path" names each row's file if files are asked for: by a decoder among
    the reader's transforms, or by `open_paths=True`. `shuffle` and `interleave` are as for
    `TarShards`.
    """

    _suffixes = (".parquet", ".parq", ".pq")

    def __init__(
        self,
        files: Patterns,
        *,
        columns: ColumnChoice = None,
        shuffle: bool = False,
        interleave: int = 1,
        data: str | None = None,
        open_paths: bool | None = None,
        storage: Storage | None = None,
    ) -> None:
        _pyarrow()
        format_ = _ParquetFiles(data, check_open_paths(open_paths), TableColumns(columns, data))
        super().__init__(format_, files, shuffle, interleave, storage)


@dataclass
class _ParquetFiles(ShardFormat):
    data: str | None
    open_paths: bool | None
    columns: TableColumns

    kind = "Parquet"

    def identity(self) -> dict[str, Any]:
        return {"columns": self.columns.identity(), "data": self.data}

    def first_types(self, file: File, path: str) -> FieldTypes:
        arrow = _pyarrow()
        with contextlib.suppress(arrow.ArrowException, OSError, ValueError):
            schema = _table_in(file).schema_arrow
            return {field.name: _type_of(field.type) for field in schema}
        return {}

    def blocks(
        self, file: File, path: str, start: RecordPlace, access: StreamAccess
    ) -> Iterator[RecordBlock]:
        arrow = _pyarrow()
        damage = arrow.ArrowException, OSError, ValueError
        try:
            table = _table_in(file)
            row = self._row_format(table.schema_arrow, path, access)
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
            row.record_bytes = facts.total_byte_size // max(1, facts.num_rows)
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
        if self.data is not None and self.data not in schema.names:
            raise ConfigError(f"{name} has no column {self.data!r}, only {excerpt(schema.names)}.")
        chosen = self.columns.names
        fields = [field for field in schema if chosen is None or field.name in chosen]
        names = [field.name for field in fields]
        if repeated := [each for each in names if names.count(each) > 1]:
            raise ConfigError(f"{name} has two columns named {repeated[0]!r}.")
        return fields

    def _row_format(self, schema: Any, path: str, access: StreamAccess) -> _ParquetRow:
        fields = self._fields(schema, redact(path))
        names = [field.name for field in fields]
        files = [field.name for field in fields if _holds_files(field.type)]
        data = self.data or next(iter(_pictures_among(files, schema) or files), None)
        opens = access.decodes_files if self.open_paths is None else self.open_paths
        opens = opens and "path" in names and "data" not in names
        is_small = data is None and not any("binary" in str(field.type) for field in fields)
        row = _ParquetRow(
            redact(path),
            names,
            files,
            self.columns.of_shard(path),
            data,
            opens,
            is_small and not opens,
        )
        row.opens_links = self.open_paths is not False
        row.root = None if row.in_workers else root_beside(path)
        return row


def _table_in(file: Any) -> Any:
    """The footer stays with the open file: from some servers it costs a whole download."""
    table = _pyarrow().parquet.ParquetFile(
        file,
        metadata=getattr(file, "footer", None),
        pre_buffer=False,
        page_checksum_verification=True,
    )
    file.footer = table.metadata
    return table


def _rows_of(batch: Any) -> list[Any]:
    """A tuple of values for each row, or what is wrong with it."""
    try:
        columns = [_values_of(column) for column in batch.columns]
        return list(zip(*columns, strict=True)) or [()] * len(batch)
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
    if _holds_files(kind) and not column.null_count:
        names = [field.name for field in kind]
        rows = zip(*map(_values_of, column.flatten()), strict=True)
        return [dict(zip(names, row, strict=True)) for row in rows]
    # By way of NumPy, Arrow makes no object of its own for each value.
    is_quick = is_text or types.is_binary(kind) or (is_number and not column.null_count)
    return list(column.to_numpy(zero_copy_only=False).tolist() if is_quick else column.to_pylist())


@dataclass
class _ParquetRow(RecordFormat):
    """The column `data`, if there is one, becomes "data"."""

    shard: str
    names: list[str]
    files: list[str]  # Columns with a file's bytes, or its name.
    fields: RecordFields
    data: str | None
    opens_path: bool
    in_workers: bool
    root: Any = None  # A `Root`, where the host parses.
    opens_links: bool = True  # A file's name in the column `data`.

    def name(self, number: int, content: Any) -> str:
        return f"{self.shard}/{number}"

    def checksum(self, content: Any) -> int:
        return 0 if isinstance(content, str) else _checksum(content)

    def parse(self, number: int, content: Any) -> Sample:
        if isinstance(content, str):
            raise SampleError(f"row {number}: {content}", stage="read")
        row, root = self.fields(dict(zip(self.names, content, strict=True))), self.root
        for column in self.files:
            if file := row[column]:
                linked = file["bytes"] is None and file["path"]
                row[column] = root.join(file["path"]) if linked else file["bytes"]
        if self.data is None:
            if self.opens_path and isinstance(row["path"], str):
                return row | {"path": root.join(row["path"])}
            return PlainRecord(row) if "path" in row else row
        if (data := row.pop(self.data)) is None:
            raise SampleError(f"row {number}: its {self.data!r} is null", stage="read")
        # As in tar shards, what has the name of one of the record's own fields gets a dot.
        record = {f".{key}" if key in ("path", "data") else key: one for key, one in row.items()}
        if isinstance(data, str) and self.data in self.files:
            if not self.opens_links:
                reason = f"row {number}: its {self.data!r} only names a file, and open_paths=False"
                raise SampleError(reason, stage="read")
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


def _type_of(kind: Any) -> type | None:
    """`bytes` stands for a file."""
    types = _pyarrow().types
    kind = kind.value_type if types.is_dictionary(kind) else kind
    checks = {
        None: types.is_null,
        np.uint64: types.is_uint64,
        int: types.is_integer,
        float: types.is_floating,
        bool: types.is_boolean,
        bytes: _holds_files,
    }
    return next((python for python, check in checks.items() if check(kind)), object)


def _pictures_among(files: list[str], schema: Any) -> list[str]:
    """Sound and video are stored as pictures are. The metadata tells them apart, or their names."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return [name for name in files if features[name]["_type"] == "Image"]
    except (TypeError, KeyError, ValueError):
        return [name for name in files if not name.lower().startswith(_NOT_PICTURES)]


def _holds_files(kind: Any) -> bool:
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
