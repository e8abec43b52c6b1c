"""A sample's way out of a transform: its values are copied at once, and gathered by column."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import Any

import cloudpickle
import numpy as np

from ..base.errors import SampleError, explain
from ..core.columns import Column, Columns, Forms, InBuffer, Space, is_large
from ..data.context import Sample
from ..data.values import PLAIN, as_array, owned
from ._inputs import ChunkContext, SampleContext

_IN_ITS_ROW = object()


class Outputs:
    """The good samples of one chunk."""

    def __init__(self, shared: ChunkContext, scratch: Space, pickled: bool) -> None:
        self._shared, self._scratch, self._pickled = shared, scratch, pickled
        self._by_names: dict[tuple[str, ...], tuple[list[int], list[list[Any]]]] = {}
        self.forms: list[Forms] = []

    def add(self, place: int, sample: Sample, ctx: SampleContext) -> None:
        handed = ctx._handed
        values: list[Any] = []
        forms: Forms = {}
        loose: list[tuple[int, str]] = []
        for name, value in sample.items():
            if type(value) in PLAIN:
                pass
            elif value is handed.get(name):
                value, forms[name] = _IN_ITS_ROW, self._shared.forms[name]
            elif is_large(value := self._taken(name, value)):
                # It may lie in a row that another field is about to overwrite.
                if any(np.may_share_memory(value, row) for row in handed.values()):
                    value = value.copy()
                forms[name] = value.shape, value.dtype
                loose.append((len(values), name))
            values.append(value)
        for number, name in loose:
            if self._shared.forms.get(name) == forms[name]:
                self._shared.arrays[name][ctx._row], values[number] = values[number], _IN_ITS_ROW
            else:
                values[number] = self._scratch.store(values[number], self._shared.memory)
        if not self.forms or self.forms[-1] != forms:
            self.forms.append(forms)
        if (alike := self._by_names.get(names := tuple(sample))) is None:
            alike = self._by_names[names] = [], []
        alike[0].append(place)
        alike[1].append(values)

    def columns(self) -> list[tuple[list[int], Columns]]:
        """An entry for each set of field names, with the places of its samples."""
        return [
            (places, {n: self._column(n, c, places) for n, *c in zip(names, *rows, strict=True)})
            for names, (places, rows) in self._by_names.items()
        ]

    def _taken(self, name: str, value: Any) -> Any:
        """The transform may use the same object again. A large array is copied by our caller."""
        value = as_array(value)
        if type(value) is np.ndarray and not value.dtype.hasobject:
            if not value.dtype.isnative:  # DLPack has no byte order.
                return value.astype(value.dtype.newbyteorder("="))
            return value if is_large(value) else value.copy()
        if isinstance(value, np.number | np.bool_):
            return value
        if not self._pickled or (type(value) is list and PLAIN.issuperset(map(type, value))):
            return owned(value)
        try:
            return pickle.loads(cloudpickle.dumps(value))
        except Exception as error:
            reason = f"its field {name!r} cannot leave the worker: {explain(error)}"
            raise SampleError(reason) from error

    def _column(self, name: str, values: list[Any], places: Sequence[int]) -> Column:
        kinds = set(map(type, values))
        if object in kinds and name in (buffers := self._shared.chunk.buffers):
            rows = [self._shared.chunk.rows[place] for place in places]
            if all(value is _IN_ITS_ROW for value in values):
                return InBuffer(buffers[name], rows)
            pairs = zip(values, rows, strict=True)
            return [buffers[name].row(row) if v is _IN_ITS_ROW else v for v, row in pairs]
        first = values[0]
        if len(kinds) > 1 or is_large(first):
            return values
        if type(first) is np.ndarray and first.ndim and not first.dtype.hasobject:
            alike = all(v.shape == first.shape and v.dtype == first.dtype for v in values)
        else:
            alike = isinstance(first, np.generic) and first.dtype.kind in "biufc"
        return np.array(values) if alike else values
