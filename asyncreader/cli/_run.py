"""`run` and `demo`: stream batches, then say how fast they came and what held them back."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass

from .._reader import Reader
from ..base.errors import ConfigError, NothingLeft
from ..data.batch import Batch, _summarise
from ._shapes import SIZE, write_shapes
from ._target import Target
from ._terminal import Terminal, counted, in_bytes

_FAILURES_SHOWN = 5


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """A run ends at the first of its limits. `seconds` count from the first batch."""

    epochs: int | None = None
    batches: int | None = None
    seconds: float | None = None
    step_ms: float = 0

    def __post_init__(self) -> None:
        if math.isnan(self.step_ms + (self.seconds or 0)):  # It passes any range.
            raise ConfigError("--seconds and --step-ms must be numbers.")


@dataclass
class _Timing:
    fields: str = ""
    first_seconds: float = 0.0
    seconds: float = 0.0


def run(terminal: Terminal, reader: Reader, options: RunOptions) -> int:
    size, workers = reader._source.size, reader._pool.workers
    if size and not len(reader):
        raise ConfigError(
            f"No batch can be filled from {counted(size, 'sample')}. Lower --batch-size."
        )
    where = counted(workers, "worker") if workers else "one thread"
    terminal.say(f"Reading {'a stream' if size is None else counted(size, 'sample')} with {where}.")
    transforms = ", ".join(map(_named, reader._options.transforms))
    terminal.say(("Transforms   ", "dim"), transforms or "none")
    if reader._options.mix:
        terminal.say(("Mix          ", "dim"), ", ".join(map(_named, reader._options.mix)))
    timing = _stream(terminal, reader, options)
    if timing.fields:
        _report(terminal, reader, timing, options.step_ms)
    else:
        terminal.say(("No batch was delivered.", "bold red"))
    report_failures(terminal, reader)
    return 1 if reader.failures.count or not timing.fields else 0


def demo(
    terminal: Terminal, options: RunOptions, *, images: int, workers: int | None, keep: str | None
) -> int:
    if keep is not None and os.path.lexists(keep):
        raise ConfigError(f"{keep} exists already. Give --keep the name of a new folder.")
    with contextlib.ExitStack() as stack:
        folder = keep or stack.enter_context(tempfile.TemporaryDirectory(prefix="asyncreader-"))
        total = 0
        with terminal.progress("Drawing") as show:
            for number, size in enumerate(write_shapes(folder, images), 1):
                total += size
                show(number / images, "")
        terminal.say(
            f"Drew {counted(images, 'JPEG')} ({SIZE[0]} × {SIZE[1]}, about "
            f"{in_bytes(total / images)} each) in {keep or 'a temporary folder'}."
        )
        status = run(terminal, Target(folder).reader(workers=workers), options)
    terminal.say()
    terminal.say("These files were just written, so they came from the system's cache.")
    terminal.say("To measure your own: ", ("asyncreader run LIST_OR_FOLDER", "cyan"))
    return status


def report_failures(terminal: Terminal, reader: Reader) -> None:
    failures = reader.failures
    if failures.rejected:
        terminal.say(f"The transforms rejected {counted(failures.rejected, 'sample')}.")
    if failures.count:
        terminal.say()
        terminal.say((f"{counted(failures.count, 'sample')} failed", "bold red"))
        for message in itertools.islice(dict.fromkeys(map(str, failures)), _FAILURES_SHOWN):
            terminal.say(f"  {message}")
        terminal.say(("asyncreader check", "cyan"), " lists every bad sample.")


def _named(op: object) -> str:
    """With its arguments, if they are few."""
    if type(op).__repr__ is object.__repr__:
        return type(op).__name__
    name, _, arguments = repr(op).partition("(")
    return repr(op) if len(arguments) < 20 else f"{name}(...)"


def _stream(terminal: Terminal, reader: Reader, options: RunOptions) -> _Timing:
    steps = options.epochs * len(reader) if options.epochs and reader._source.size else None
    timing, rows, started = _Timing(), 0, time.perf_counter()
    with terminal.progress("Reading") as show, reader:
        batches = itertools.islice(_batches(reader, options), options.batches)
        for number, batch in enumerate(batches, 1):
            timing.seconds = time.perf_counter() - started
            if number == 1:
                timing.fields = ", ".join(f"{name} {_summarise(v)}" for name, v in batch.items())
                timing.first_seconds = timing.seconds
            rows += len(batch.indices)
            streamed = timing.seconds - timing.first_seconds
            if options.seconds is not None and streamed >= options.seconds:
                break
            limits = (number, steps), (number, options.batches), (streamed, options.seconds)
            done = max((used / limit for used, limit in limits if limit), default=None)
            show(done, f"{rows:,} samples, {rows / timing.seconds:,.0f} a second")
            time.sleep(options.step_ms / 1000)
    return timing


def _batches(reader: Reader, options: RunOptions) -> Iterator[Batch]:
    for epoch in itertools.islice(itertools.count(), options.epochs):
        before = reader.stats().batches
        with contextlib.suppress(NothingLeft):  # The report says so, and lists the samples.
            yield from reader.epoch(epoch)
        if reader.stats().batches == before:  # Or no other limit would ever be reached.
            return


def _report(terminal: Terminal, reader: Reader, timing: _Timing, step_ms: float) -> None:
    stats = reader.stats()
    terminal.say(("First batch  ", "dim"), timing.fields)
    terminal.say()
    # Start-up is counted in: leaving it out would credit the run with batches made meanwhile.
    terminal.say(
        (f"{stats.samples / timing.seconds:,.0f} samples/s", "bold green"),
        f": {stats.samples:,} in {timing.seconds:.2f} s, counting the {timing.first_seconds:.2f} s "
        "until the first batch.",
    )
    terminal.say()
    rows = [
        [
            name,
            f"{stage.samples:,}",
            f"{stage.samples_per_second:,.0f}",
            f"{stage.starved_seconds:.1f} s",
            f"{stage.blocked_seconds:.1f} s",
        ]
        for name, stage in stats.stages.items()
    ]
    header = ["stage", "samples", "per second", "starved", "blocked"]
    terminal.table([header, *rows], "<>>>>", header=True)
    terminal.say()
    if decoding := stats._decoding():
        terminal.say(("Decoding: ", "bold"), f"{decoding}.")
    verdict = stats.verdict
    if stats.bottleneck == "consumer" and not step_ms:  # It did no work, so it is not to blame.
        verdict = "no bottleneck showed: after an epoch's first, each batch was ready in time"
    terminal.say(("Verdict: ", "bold"), f"{verdict}.")
    if not step_ms:
        terminal.say(("No model ran. --step-ms 50 stands in for a training step of 50 ms.", "dim"))
