"""The batch, mix and device stages: from a step's finished rows to its fields.

When every sample sits in its row and nothing is to be mixed, no worker is involved.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .._batch import Batch
from .._errors import SampleError
from .._stack import RowError, check_shapes, field_names, shape_of, stack_column
from ..feed._stage import Files, NotTaken
from ..memory import Lease, nbytes_of
from ..pool import JobError, WorkerLost
from ._finish import awaits_tail, mix_context
from ._messages import (
    Failure,
    Fields,
    Finish,
    Layout,
    Mark,
    Refused,
    Shapes,
    Space,
    Stored,
    is_large,
)
from ._parts import Parts
from ._rows import Row, Sheet, lay_out, take
from ._transform import STRIKES, raise_for

_COPY_ON_LOOP_BYTES = 1 << 20


class _RowRefused(Exception):
    def __init__(self, row: Row, failure: Failure) -> None:
        self.row, self.failure = row, failure


async def assemble(parts: Parts, rows: list[Row], sheet: Sheet | None) -> Batch | None:
    """`rows` are good. None means that some no longer are, and must be settled again.

    Raises a SampleError for the step as a whole, which no policy skips.
    """
    plan, valid = rows[0].plan, [not row.padding for row in rows]
    samples: list[tuple[int, Any]] = [(row.number, row.outcome) for row in rows]
    layout = sheet.layout if sheet else {}
    job = Finish(
        plan.epoch,
        plan.settings,
        rows[0].position,
        rows[0].index,
        samples,
        valid,
        layout,
        {},
        Space(),
    )
    try:
        fields = await _fields(parts, job, rows, dict(sheet.leases) if sheet else {})
        if parts.device is not None:
            with parts.meter.busy("device"):
                ctx = mix_context(parts.options.seed, job)
                files = _files(parts, rows) if parts.device.reads_files else None
                fields = await parts.device.deliver(fields, np.array(valid), ctx, files)
            parts.meter.count("device", len(rows))
    except RowError as error:
        raise _blame(parts, rows, Refused(Failure(str(error), "batch"), error.rows)) from None
    except _RowRefused as refused:
        refused.row.outcome = refused.failure
        return None
    except NotTaken as declined:
        for place in declined.rows:
            rows[place].fallback = True
    except WorkerLost as lost:
        rows[0].batch_strikes += 1
        if lost.timed_out or rows[0].batch_strikes >= STRIKES:
            reason = f"the worker that collated or mixed it {lost.reason}"
            failure = Failure(reason, "mix" if parts.finisher.mix else "batch", None, lost.stack)
            raise _blame(parts, rows, Refused(failure, ())) from None
    else:
        fields = {name: _aligned(value) for name, value in fields.items()}
        indices = np.array([row.index for row in rows], np.int64)
        return Batch(fields, indices, np.array(valid), settings=plan.settings)
    for row in rows:  # Mixing is done in place, so it may have spoilt them.
        row.outcome = Mark.PENDING
    return None


async def _fields(parts: Parts, job: Finish, rows: list[Row], leases: dict[str, Lease]) -> Fields:
    finisher, count = parts.finisher, len(rows)
    samples = [sample for _, sample in job.samples]
    held = list(leases.values())
    with parts.meter.busy("batch"):
        if finisher.collate is None:
            columns = {name: [sample[name] for sample in samples] for name in field_names(samples)}
            in_rows = [n for n in job.layout if all(v is Mark.IN_ROW for v in columns.get(n, [0]))]
            job.targets = {name: _first_rows(job.layout[name], count) for name in in_rows}
            loose = _loose_shapes(parts, job.layout, columns, in_rows)
            if not (loose or finisher.mix or (in_rows and rows[-1].number != count - 1)):
                parts.meter.count("batch", count)
                return {
                    name: _export(job.targets[name], held)
                    if name in in_rows
                    else stack_column(name, column)
                    for name, column in columns.items()
                }
            layout, fresh = await lay_out(parts.arena, loose, count)
            job.targets |= layout
            held += fresh.values()
    with parts.meter.busy("mix" if finisher.mix else "batch"):
        fields = await _finish(parts, job, rows, held)
    parts.meter.count("batch", count)
    parts.meter.count("mix", count if finisher.mix else 0)
    return {n: _export(v, held) if type(v) is Stored else v for n, v in fields.items()}


async def _finish(parts: Parts, job: Finish, rows: list[Row], held: list[Lease]) -> Fields:
    room = parts.spilled_bytes
    if parts.finisher.collate is not None:  # Padding makes each sample as large as the largest.
        room = max(room, len(rows) * (parts.forecast.sample_bytes + 64))
    if room:
        held.append(scratch := await take(parts.arena, 1 << room.bit_length()))
        job.scratch = Space(scratch.offset, scratch.offset + scratch.nbytes)
    timeout = parts.options.sample_timeout
    result = await parts.finishing.run(
        job,
        keep=(held, [row.scratch for row in rows]),
        priority=-1,
        describe=lambda _: f"collating or mixing the batch of {rows[0].name(parts.source)}",
        timeout=None if timeout is None else timeout * len(rows),
    )
    if isinstance(result, JobError):
        raise_for(result)
    if isinstance(result, Refused):
        if len(result.rows) == 1:  # As when a value does not fit its slot.
            raise _RowRefused(rows[result.rows[0]], result.failure)
        raise _blame(parts, rows, result)
    parts.spilled_bytes = max(int(parts.spilled_bytes * 0.9), result.spilled_bytes)
    fields: Fields = result.fields
    return fields


def _files(parts: Parts, rows: list[Row]) -> Files:
    found = [row.wire.get("data") if isinstance(row.wire, dict) else None for row in rows]
    span = parts.arena.memory.span
    data = [np.asarray(span(*one)) if type(one) is tuple else one for one in found]
    usable = [one if isinstance(one, bytes | np.ndarray) else None for one in data]
    return Files(usable, [row.keep for row in rows])


def _loose_shapes(
    parts: Parts, layout: Layout, columns: dict[str, list[Any]], in_rows: list[str]
) -> Shapes:
    """The large fields that are not all in their rows, and so need an array of their own."""
    tail, loose = parts.finisher.tail, {}
    for name, column in columns.items():
        tailed = tail is not None and name == "image"
        if name in in_rows or not (tailed or _any_large(column)):
            continue
        forms = [_form(value, layout.get(name)) for value in column]
        if tail is not None and tailed:
            forms = [
                (tail.shape(shape), tail.dtype)
                if shape and awaits_tail(shape, dtype)
                else (shape, dtype)
                for shape, dtype in forms
            ]
        check_shapes(name, [shape for shape, _ in forms])
        loose[name] = forms[0][0] or (), np.result_type(*{dtype for _, dtype in forms})
    return loose


def _any_large(column: list[Any]) -> bool:
    kinds = set(map(type, column))
    return bool(kinds & {Mark, Stored}) or (np.ndarray in kinds and any(map(is_large, column)))


def _form(value: Any, rows: Stored | None) -> tuple[tuple[int, ...] | None, Any]:
    if value is Mark.IN_ROW and rows is not None:
        return rows.shape[1:], rows.dtype
    if type(value) is Stored:
        return value.shape, value.dtype
    return shape_of(value), getattr(value, "dtype", None)


def _aligned(value: Any) -> Any:
    """JAX adopts an array without a copy only if it starts on a 64-byte boundary."""
    if type(value) is not np.ndarray or value.dtype.hasobject or value.ctypes.data % 64 == 0:
        return value
    if value.nbytes > _COPY_ON_LOOP_BYTES:
        return value
    room = np.empty(value.nbytes + 64, np.uint8)
    copy = np.ndarray(value.shape, value.dtype, room, -room.ctypes.data % 64)
    copy[...] = value
    return copy


def _first_rows(array: Stored, count: int) -> Stored:
    return array._replace(shape=(count, *array.shape[1:]))


def _export(stored: Stored, leases: list[Lease]) -> np.ndarray[Any, Any]:
    end = stored.offset + nbytes_of(stored.shape, stored.dtype)
    lease = next(
        one for one in leases if one.offset <= stored.offset <= end <= one.offset + one.nbytes
    )
    return lease.export(stored.offset, stored.shape, stored.dtype)


def _blame(parts: Parts, rows: list[Row], refused: Refused) -> SampleError:
    failure, culprits = refused.failure, [rows[place] for place in refused.rows]
    if len(culprits) > 1:
        names = " and ".join(row.name(parts.source) for row in culprits)
        failure = failure._replace(reason=f"{failure.reason}. The samples are {names}.")
    elif not culprits:
        failure = failure._replace(reason=f"the batch that it begins failed: {failure.reason}")
    return (culprits[-1] if culprits else rows[0]).blame(parts.source, failure)
