"""What a worker does with a step's finished samples: close up, stack or collate, and mix."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._context import Context, Mix, Sample
from .._errors import ReaderError
from .._stack import RowError, stack_column
from ..feed._stage import mix_valid_rows
from ..memory import Memory, aligned
from ..ops._operator import Operator, uses_globals
from ..ops._plan import Tail
from ..pool import Station, Withdrawn
from ._messages import Failure, Fields, Finish, Finished, Mark, Refused, Stored, is_large
from ._options import Collate
from ._values import as_array, seed_globals


def mix_context(seed: int, job: Finish) -> Context:
    key = ("mix", seed, job.epoch, job.position)
    return Context(*key, epoch=job.epoch, index=job.index, settings=job.settings)


def awaits_tail(shape: tuple[int, ...], dtype: Any) -> bool:
    return len(shape) == 3 and dtype == np.uint8


class TailUnlessBytes(Operator):
    """Ends a chain whose tail runs elsewhere, which it can only do for uint8 pixels."""

    uses_globals = False

    def __init__(self, tail: Tail) -> None:
        self.tail = tail

    def __call__(self, sample: Sample, ctx: Context) -> Any:
        image = sample.get("image")
        if isinstance(image, np.ndarray) and awaits_tail(image.shape, image.dtype):
            self.tail.table(image.shape[2])  # Wrong channels must fail this sample alone.
            return sample
        result: Any = sample
        for op in self.tail.operators:
            result = op(result, ctx)
        return result


@dataclass
class Finisher:
    seed: int
    tail: Tail | None
    collate: Collate | None
    mix: Sequence[Mix]

    def __call__(self, job: Finish, station: Station) -> Finished | Refused:
        station.begin(0)
        memory, stage = station.memory, "batch"
        if station.own_process and (self.collate or any(map(uses_globals, self.mix))):
            seed_globals("mix", self.seed, job.epoch, job.position)
        targets = {name: stored.view(memory) for name, stored in job.targets.items()}
        try:
            samples = _samples(job, memory)
            if self.collate is None:
                fields = {name: self._column(name, samples, targets) for name in samples[0]}
            else:
                fields = _fields(self.collate, self.collate(samples))
            stage = "mix"
            if self.mix:
                fields = mix_valid_rows(fields, job.valid, lambda real: self._mixed(real, job))
            return _stored(fields, targets, job, memory)
        except Withdrawn:
            raise
        except BaseException as error:
            return Refused(
                Failure.of(error, stage), error.rows if isinstance(error, RowError) else ()
            )

    def _column(self, name: str, samples: list[Sample], targets: dict[str, Any]) -> Any:
        values = [sample[name] for sample in samples]
        if name not in targets:
            return stack_column(name, values)
        # In order, so that closing up only overwrites rows that have already moved.
        for value, row in zip(values, targets[name], strict=True):
            if self.tail and name == "image" and awaits_tail(value.shape, value.dtype):
                self.tail.write(value, row)
            elif not np.may_share_memory(value, row):
                row[...] = value
        return targets[name]

    def _mixed(self, fields: Fields, job: Finish) -> Fields:
        ctx = mix_context(self.seed, job)
        for op in self.mix:
            fields = _fields(op, op(dict(fields), ctx))
        return fields


def _samples(job: Finish, memory: Memory) -> list[Sample]:
    arrays = {name: stored.view(memory) for name, stored in job.layout.items()}

    def load(name: str, value: Any, row: int) -> Any:
        if value is Mark.IN_ROW:
            return arrays[name][row]
        return value.view(memory) if type(value) is Stored else value

    return [{n: load(n, v, row) for n, v in sample.items()} for row, sample in job.samples]


def _fields(maker: object, made: Any) -> Fields:
    if not isinstance(made, Mapping):
        raise ReaderError(f"{maker!r} returned {type(made).__name__}, not a dict of the fields")
    return {name: as_array(value) for name, value in made.items()}


def _stored(fields: Fields, targets: dict[str, Any], job: Finish, memory: Memory) -> Finished:
    result, homeward, spilled = dict(fields), [], 0
    for name, value in fields.items():
        target = targets.get(name)
        if not isinstance(value, np.ndarray):
            continue
        if target is not None and (value.shape, value.dtype) == (target.shape, target.dtype):
            result[name] = job.targets[name]
            if value.__array_interface__ != target.__array_interface__:
                aliased = any(np.may_share_memory(value, other) for other in targets.values())
                homeward.append((target, value.copy() if aliased else value))
            continue
        if is_large(value):
            spilled += aligned(value.nbytes)
            result[name] = job.scratch.store(value, memory)
        if result[name] is value:
            result[name] = value.copy()  # It may be a view of rows that are soon reused.
    for target, value in homeward:
        target[...] = value
    return Finished(result, spilled)
