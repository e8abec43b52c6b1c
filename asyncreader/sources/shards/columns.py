"""The fields of a table's records: which there are, of what type, and what its folders add.

They follow from the options and from the start of the first shard, never from what a reader
happens to have met. So every rank, and every resume, gives a field the same type.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ...base.errors import ConfigError, SampleError
from ...base.text import excerpt
from ...data.context import Sample
from ...data.field_types import FieldTypes
from ...storage.patterns import partition_values

ColumnChoice: TypeAlias = str | Iterable[str] | Mapping[str, type] | None

_DECLARED = (int, float, bool, str, object)
_EXACT = 1 << 53  # A float holds every integer up to this.


@dataclass(frozen=True)
class RecordFields:
    """Gives one shard's records the table's fields. It travels to the workers with them."""

    defaults: Sample
    is_chosen: bool  # No other fields are kept.
    floats: tuple[str, ...]
    integers: tuple[str, ...]
    declared: dict[str, type]

    def __call__(self, found: Sample) -> Sample:
        if self.is_chosen:
            record = {name: found.get(name, value) for name, value in self.defaults.items()}
        else:
            record = self.defaults | found
        for name in self.floats:
            if type(value := record[name]) is int and abs(value) <= _EXACT:
                record[name] = float(value)
        for name in self.integers:  # pandas turns integers beside a null into floats.
            if type(value := record[name]) is not float:
                continue
            if value.is_integer() and abs(value) <= _EXACT:
                record[name] = int(value)
            elif value != value:
                record[name] = None
        for name, kind in self.declared.items():
            if type(value := record[name]) is not kind and value is not None:
                reason = f"its {name!r} is {excerpt(value)}, and columns= says {kind.__name__}"
                raise SampleError(reason, stage="read")
        return record


class TableColumns:
    """`also` is a column that is read whatever was chosen."""

    def __init__(self, chosen: ColumnChoice, also: str | None = None) -> None:
        self.names: list[str] | None = None
        self.declared = dict(chosen) if isinstance(chosen, Mapping) else {}
        self.types: FieldTypes = {}
        self.is_learnt = False
        self._also = also
        self._partitions: FieldTypes = {}
        if chosen is not None:
            names = [*([chosen] if isinstance(chosen, str) else chosen), *filter(None, [also])]
            if not names:
                raise ConfigError("columns is empty. Leave it out to read them all.")
            if not all(isinstance(name, str) for name in names):
                raise ConfigError(f"columns must be names, not {excerpt(names)}.")
            self.names = list(dict.fromkeys(names))
        for name, kind in self.declared.items():
            if kind not in _DECLARED:
                raise ConfigError(
                    f"The type of the column {name!r} must be int, float, bool, str or object, "
                    f"not {excerpt(kind)}."
                )

    def identity(self) -> list[str] | None:
        return self.names and sorted(self.names)

    def has_only_nulls(self, first: FieldTypes) -> bool:
        """In some field that is read, and whose type is not declared."""
        names = first.keys() if self.names is None else first.keys() & self.names
        return any(first[name] is None for name in names - self.declared.keys())

    def record_types(self) -> FieldTypes:
        """Without the columns that may become "data", which a decoder takes away."""
        return {n: kind for n, kind in self.types.items() if kind is not bytes and n != self._also}

    def learn(self, paths: Sequence[str], first: FieldTypes, shard: str) -> None:
        """`first` is what the start of that `shard` has. It is empty if that is not known."""
        texts: dict[str, set[str | None]] = {}
        for path in paths:
            for name, text in partition_values(path).items():
                texts.setdefault(name, set()).add(text)
        self._partitions = {
            name: self.declared.get(name, int if all(map(_is_whole, values)) else str)
            for name, values in texts.items()
            if name not in first
        }
        found = first | self._partitions
        for name in self.names or ():
            if first and name not in found and name not in self.declared:
                raise ConfigError(
                    f"{shard} has no column {name!r}, only {excerpt(list(found))}. If later "
                    f"records have it, give each column a type, as in columns={{{name!r}: str}}."
                )
        names = found if self.names is None else self.names
        self.types = {name: self.declared.get(name, found.get(name)) for name in names}
        self.is_learnt = True

    def of_shard(self, path: str) -> RecordFields:
        # A "data" of None would keep the file in "path" from being read.
        defaults: Sample = {name: None for name in self.types if name != "data" or self.names}
        for name, text in partition_values(path).items():
            if name in defaults and name in self._partitions and text is not None:
                defaults[name] = _converted(text, self._partitions[name])
        floats = tuple(name for name in defaults if self.types[name] is float)
        integers = tuple(name for name in defaults if self.types[name] is int)
        declared = {name: kind for name, kind in self.declared.items() if kind is not object}
        return RecordFields(defaults, self.names is not None, floats, integers, declared)


def _is_whole(text: str | None) -> bool:
    digits = "0" if text is None else text.removeprefix("-")
    return digits.isascii() and digits.isdigit() and len(digits) < 19


def _converted(text: str, kind: type | None) -> Any:
    """A folder's value. One that is not of its declared type stays text, and fails its records."""
    if kind is bool:
        return {"true": True, "false": False}.get(text.lower(), text)
    try:
        return kind(text) if kind in (int, float) else text
    except ValueError:
        return text
