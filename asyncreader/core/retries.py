"""What becomes of rows whose read, transform or worker has failed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..base.errors import ReaderError
from .chunk import Chunk, single_out
from .chunk_state import ChunkState
from .failure import Failure, Loss

MOST_DEATHS = 4  # A worker may die for reasons of its own, but hardly this often on one sample.
MOST_REPLACEMENTS = 200
_READ_PAUSES = (0.02, 0.1, 0.3, 0.8)


@dataclass
class WorkerLost:
    """The worker ended in the middle of a job: on its row number `item`, if that is known."""

    reason: str
    item: int | None
    stack: str
    timed_out: bool


def retry_reads(failed: Chunk) -> tuple[Chunk | None, float, Chunk | None]:
    """The rows to read again, the seconds to wait first, and the rows that have failed for good."""
    assert failed.failures is not None
    tries = failed.read_retries + 1
    if tries > len(_READ_PAUSES):
        failed.failures = [
            one._replace(reason=f"{one.reason} (tried {tries} times)") if one.transient else one
            for one in failed.failures
        ]
        return None, 0.0, failed
    places = [place for place, failure in enumerate(failed.failures) if failure.transient]
    again = failed.take(places, read_retries=tries).become(ChunkState.PLANNED) if places else None
    return again, _READ_PAUSES[tries - 1], next(iter(failed.without(places)), None)


def pause_after(error: OSError, tries: int) -> float | None:
    """The seconds to wait before a shard is read again, if it is to be."""
    again = Failure.of(error, "read").transient and tries <= len(_READ_PAUSES)
    return _READ_PAUSES[tries - 1] if again else None


def note_losses(failed: Chunk, path_at: Callable[[Chunk, int], str | None]) -> None:
    """A replacement or padding is reported in its own turn, so that each sample counts once."""
    assert failed.failures is not None
    if failed.attempt == 0:
        padding, indices = failed.step.plan.padding[failed.rows], failed.indices.tolist()
        failed.losses = [
            None if padding[place] else Loss(indices[place], path_at(failed, place), failure)
            for place, failure in enumerate(failed.failures)
        ]


def replacement(failed: Chunk, blame: Callable[[Chunk, Failure], Exception]) -> Chunk | None:
    """The same rows with other samples, still to be read. None if the order has no spares."""
    assert failed.failures is not None
    plan, attempt = failed.step.plan, failed.attempt + 1
    if plan.spare is None:
        return None
    if attempt > MOST_REPLACEMENTS:
        raise ReaderError(
            f"{MOST_REPLACEMENTS} replacements in a row failed or were rejected. The last was "
            f"{blame(failed, failed.failures[0])}"
        )
    spares = [plan.spare(position, attempt) for position in plan.positions[failed.rows].tolist()]
    indices = np.array(spares, np.int64)
    return Chunk(
        failed.step, failed.rows, indices, losses=failed.losses, holds=failed.holds, attempt=attempt
    )


def fatal_failure(lost: WorkerLost, deaths: int) -> Failure | None:
    """Of a sample on which so many workers have been lost, unless it is to be tried again."""
    if not lost.timed_out and deaths < MOST_DEATHS:
        return None
    how = "" if lost.timed_out else f" died on each of {MOST_DEATHS} tries; the last"
    return Failure(f"its worker{how} {lost.reason}", "transform", None, lost.stack or None)


def after_death(job: Sequence[Chunk], lost: WorkerLost) -> list[Chunk]:
    """The job's rows: the one to blame with its failure, and the others to be run again."""
    if lost.item is None and sum(map(len, job)) > 1:
        return [chunk.take(slice(None), suspect=True) for chunk in job]
    blamed, others = single_out(job, lost.item or 0)
    blamed.deaths += 1
    if failure := fatal_failure(lost, blamed.deaths):
        blamed.become(ChunkState.FAILED, failures=[failure])
    return [blamed, *others]
