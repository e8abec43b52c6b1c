"""Takes every record of some shards once. Each has a reader, so that a broken one ends no other."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable

from .. import ops
from .._reader import Reader
from ..base.errors import NothingLeft, ReaderError, SampleError
from ..data.context import Context, Sample
from ..pool import Pool
from ..storage.urls import redact
from ._inspect import Facts, Inspect, classes_of
from ._shards import ShardSet
from ._survey import Finding, Survey

_BATCH_SIZE = 64


class _InspectImage(ops.Decode):
    """A decoder, since only for one does a reader open the file that a record names."""

    def __init__(self, decode: ops.Decode) -> None:
        super().__init__(max_pixels=decode.max_pixels)
        self._inspect = Inspect(None, decode, -1)

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        if type(sample.get("data")) is not bytes:
            super().__call__(dict(sample), ctx)  # It says what is missing.
        record = {"data": sample["data"], "label": sample.get("label")}
        return {**self._inspect(record, ctx), "name": str(sample.get("path"))}


def _inspect_record(sample: Sample, ctx: Context) -> Sample:
    return {"facts": Facts(ctx.index, classes=classes_of(sample.get("label"))), "name": ""}


def survey_shards(
    shards: ShardSet,
    decode: ops.Decode,
    show: Callable[[float, str], None],
    *,
    workers: int | None,
    timeout: float | None,
) -> Survey:
    found = Survey(0)
    inspect = _InspectImage(decode) if shards.has_images else _inspect_record
    limit = {} if timeout is None else {"sample_timeout": timeout}
    with Pool(workers) as pool:
        for done, file in enumerate(shards.files):
            with Reader(
                shards.source([file]),
                inspect,
                batch_size=_BATCH_SIZE,
                pool=pool,
                shard=False,
                on_error="skip",
                max_errors=math.inf,
                **limit,  # type: ignore[arg-type]
            ) as reader:
                _survey_shard(reader, redact(file), found, done / len(shards.files), show)
    found.bad.sort(key=lambda finding: finding.sample)
    return found


def _finding(number: int, path: str, reason: str, _: str | None) -> Finding:
    return Finding(number, path, None, "transform", reason)


def _survey_shard(
    reader: Reader, name: str, found: Survey, share: float, show: Callable[[float, str], None]
) -> None:
    first, good, counted = found.samples, found.good, 0

    def add_failures() -> None:
        nonlocal counted
        fresh, counted = reader.failures.count - counted, reader.failures.count
        kept = reader.failures[-fresh:] if fresh else []
        for error in kept:
            number = first + (error.index or 0)
            found.bad.append(Finding(number, error.path, error.origin, error.stage, error.reason))
        found.unlisted += fresh - len(kept)
        found.samples = first + found.good - good + counted

    try:
        with contextlib.suppress(NothingLeft):
            for batch in reader:
                for facts, path in zip(batch["facts"], batch["name"], strict=True):
                    found.add_good(facts, functools.partial(_finding, first + facts.sample, path))
                add_failures()
                show(share, f"{found.samples:,} samples, {found.bad_count:,} bad")
    except SampleError as error:
        found.broken.append((name, error.reason))
    except ReaderError as error:
        if not isinstance(error.__cause__, SampleError):
            raise
        found.broken.append((name, str(error)))  # None of its records could be read.
    add_failures()
