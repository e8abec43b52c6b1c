"""Makes a batch of finished chunks: stacks or collates them, and mixes."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ..base.errors import ReaderError
from ..core.columns import (
    Column,
    Form,
    Forms,
    InBuffer,
    Stored,
    has_large,
    is_large,
    value_at,
    views_of,
)
from ..core.failure import Failure
from ..data.context import Collate, Context, Mix, Sample
from ..data.stack import RowError, field_names, stack_column
from ..data.values import as_array, owned
from ..feed.internal import mix_valid_rows
from ..memory import Memory, aligned
from ..ops import Operator
from ..ops.internal import Tail, may_keep, uses_globals
from ._messages import Finished, FinishJob, Refused
from ._runtime import JobContext
from ._seeding import seed_globals

_Fields: TypeAlias = dict[str, Any]


class TailUnlessBytes(Operator):
    """Ends a chain whose tail runs elsewhere, which it can only do for uint8 pixels."""

    uses_globals = False

    def __init__(self, tail: Tail) -> None:
        self.tail = tail

    def __call__(self, sample: Sample, ctx: Context) -> Any:
        image = sample.get(self.tail.field)
        if isinstance(image, np.ndarray) and self.tail.takes(image.shape, image.dtype):
            self.tail.table(image.shape[2])  # Wrong channels must fail this sample alone.
            return sample
        result: Any = sample
        for op in self.tail.operators:
            result = op(result, ctx)
        return result


@dataclass
class Finisher:
    seed: int
    tail: Tail | None  # The end of the transforms, which remote workers leave to it.
    collate: Collate | None
    mix: Sequence[Mix]
    allows_nulls: bool = False

    @property
    def has_work(self) -> bool:
        """Even if every sample is in its row."""
        return bool(self.tail or self.collate is not None or self.mix)

    def missing_targets(self, job: FinishJob) -> Forms:
        """By the first sample. If the others differ, stacking them says so."""
        forms = {}
        for name, column in job.chunks[0][1].items():
            value = value_at(column, 0)
            if name not in job.targets and type(value) in (Stored, np.ndarray):
                form = self._form_of(name, value.shape, value.dtype)
                if type(value) is Stored or is_large(value) or form[1] != value.dtype:
                    forms[name] = form
        return forms

    def _form_of(self, name: str, shape: tuple[int, ...], dtype: Any) -> Form:
        """What a sample's array will be in the batch."""
        if self.tail and name == self.tail.field and self.tail.takes(shape, dtype):
            return self.tail.shape(shape), self.tail.dtype
        return shape, dtype

    def __call__(self, job: FinishJob, context: JobContext) -> Finished | Refused:
        context.begin(0)
        started, stage = time.perf_counter(), "batch"
        if context.own_process and (self.collate or any(map(uses_globals, self.mix))):
            seed_globals("mix", self.seed, job.epoch, job.position)
        targets = {name: stored.view(context.memory) for name, stored in job.targets.items()}
        try:
            if self.collate is not None:
                samples = _samples(job, context.memory, copied=may_keep(self.collate))
                fields = _fields(self.collate, self.collate(samples))
                context.end_if_forked()
            else:
                if (columns := job.columns()) is None:
                    field_names(_samples(job, context.memory))  # Raises, naming two samples.
                fields = {
                    name: self._stack(name, column, targets.get(name), context.memory)
                    for name, column in (columns or {}).items()
                }
            stage = "mix"
            if self.mix:
                ctx = job.context(self.seed)
                fields = mix_valid_rows(fields, job.valid, lambda f: self._mixed(f, ctx, context))
            spilled = _store(fields, targets, job, context)
            return Finished(fields, spilled, time.perf_counter() - started)
        except BaseException as error:
            context.end_if_forked(error)
            rows = error.rows if isinstance(error, RowError) else ()
            return Refused(Failure.of(error, stage), rows)

    def _stack(self, name: str, column: Column, target: Any, memory: Memory) -> Any:
        tail = self.tail if self.tail and name == self.tail.field else None
        if isinstance(column, InBuffer) and target is not None:
            buffer = column.buffer.view(memory)
            if not np.may_share_memory(buffer, target):
                buffer.take(column.rows, axis=0, out=target, mode="clip")  # "raise" would buffer.
            return target
        if isinstance(column, np.ndarray) and tail is None:
            return column
        values = views_of(column, memory)
        forms = [self._form_of(name, v.shape, v.dtype) for v in values if type(v) is np.ndarray]
        fits = target is not None and forms == [(target.shape[1:], target.dtype)] * len(values)
        for number, value in enumerate(values):
            if tail and type(value) is np.ndarray and tail.takes(value.shape, value.dtype):
                row = target[number] if fits else np.empty(tail.shape(value.shape), tail.dtype)
                tail.write(value, row)
                values[number] = row
            elif fits:
                target[number] = value
        return target if fits else stack_column(name, values, nulls=self.allows_nulls)

    def _mixed(self, fields: _Fields, ctx: Context, context: JobContext) -> _Fields:
        is_theirs = self.collate is not None and may_keep(self.collate)
        for op in self.mix:
            # Foreign code may keep what it takes and what it gives, and ours mixes in place.
            if may_keep(op) != is_theirs:
                fields, is_theirs = {name: owned(v) for name, v in fields.items()}, not is_theirs
            before = {name: _shape(value) for name, value in fields.items()}
            fields = _fields(op, op(dict(fields), ctx))
            context.end_if_forked()
            for name, old in before.items():
                new = _shape(fields.get(name))
                if old and new and old[0] != new[0] and old[1:] == new[1:]:
                    raise ReaderError(
                        f"{op!r} turned the {old[0]} rows of {name!r} into {new[0]}. A mix must "
                        "keep a row for each sample, as batch.indices and batch.valid do"
                    )
        return fields


def _shape(value: Any) -> tuple[int, ...]:
    return (len(value),) if isinstance(value, list) else tuple(getattr(value, "shape", ()))


def _samples(job: FinishJob, memory: Memory, *, copied: bool = False) -> list[Sample]:
    samples: list[Sample] = []
    for count, columns in job.chunks:
        values = {name: views_of(column, memory) for name, column in columns.items()}
        for name in columns if copied else ():
            if has_large(columns[name]):
                values[name] = [
                    value.copy() if is_large(value) else value for value in values[name]
                ]
        samples += [{name: each[row] for name, each in values.items()} for row in range(count)]
    return samples if job.order is None else [samples[place] for place in job.order]


def _fields(maker: object, made: Any) -> _Fields:
    if not isinstance(made, Mapping):
        raise ReaderError(f"{maker!r} returned {type(made).__name__}, not a dict of the fields")
    return {name: as_array(value) for name, value in made.items()}


def _store(fields: _Fields, targets: _Fields, job: FinishJob, context: JobContext) -> int:
    """Replaces each value with its address or a copy: it may be a view of rows soon reused."""
    moves, spilled = [], 0
    for name, value in fields.items():
        target = targets.get(name)
        form = (value.shape, value.dtype) if type(value) is np.ndarray else None
        if target is not None and form == (target.shape, target.dtype):
            fields[name] = job.targets[name]
            if value.__array_interface__ != target.__array_interface__:
                aliased = any(np.may_share_memory(value, other) for other in targets.values())
                moves.append((target, value.copy() if aliased else value))
        elif is_large(value):
            spilled += aligned(value.nbytes)
            fields[name] = job.scratch.store(value, context.memory)
        elif form is not None and not value.dtype.hasobject:
            fields[name] = value.copy()
        elif targets or not context.own_process:
            fields[name] = owned(value)
    for target, value in moves:
        target[...] = value
    return spilled
