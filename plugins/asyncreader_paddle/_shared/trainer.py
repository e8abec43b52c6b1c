"""What the drop-ins do for Paddle's training scripts, which take much for granted."""

from __future__ import annotations

import contextlib
import inspect
import signal
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import asyncreader as ar

from .job import rank_and_world_size
from .sampler import CountedSteps

PLANNED = "planned_indices"


def trainer_variables(*names: str) -> list[int] | None:
    """The integers of those names in the nearest calling function that has them all.

    It is the only place where PaddleVideo's trainer and PaddleClas's older ones keep the epoch.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if {*names} <= {*frame.f_code.co_varnames, *frame.f_code.co_cellvars}:
            values = list(map(frame.f_locals.get, names))
            if all(type(value) is int for value in values):
                return values  # type: ignore[return-value]
    return None


def kills_the_group(handler: Any) -> bool:
    """Whether it is the signal handler with which Paddle's projects end their own workers."""
    package = str(getattr(handler, "__module__", "")).partition(".")[0]
    return package in ("ppcls", "ppocr", "paddlevideo") and handler.__name__ == "term_mp"


def remove_group_handler() -> None:
    """It would also kill a shell script or a launcher. Our workers end with their parent."""
    usual = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
    for number, handler in usual.items():
        if kills_the_group(signal.getsignal(number)):
            with contextlib.suppress(ValueError):  # Only the main thread may.
                signal.signal(number, handler)  # type: ignore[arg-type]


def with_equal_rows(merged: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Evaluation loops gather each batch from all ranks, so there no row may be left out."""
    ranks = max(merged.get("world_size") or 1, rank_and_world_size()[1])
    if ranks == 1 or merged["on_error"] != "skip" or "on_error" in given:
        return merged
    if (sampler := merged.get("sampler")) is not None and given.get("sampler") is None:
        merged["sampler"] = _NamesItsRows(sampler)
    return merged | {"on_error": "replace"}


@dataclass(frozen=True)
class _NamesItsRows:
    """Each step's settings have its indices, by which the loader tells a replacement."""

    sampler: Any

    def steps(self, size: int, *arguments: int) -> CountedSteps:
        steps = self.sampler.steps(size, *arguments)

        def make() -> Iterator[ar.Step]:
            for step in steps:
                settings = {**(step.settings or {}), PLANNED: step.indices}
                # Any sample will do, and a rank's own may all be bad.
                yield step._replace(settings=settings, spares=range(size))

        return CountedSteps(len(steps), make)
