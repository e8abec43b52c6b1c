"""The tasks of a pass, each with its step, and the worker whose turn it is."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from asyncreader import ConfigError

from .._making.messages import IterablePass, IterableTask, MapTask, SharePosition
from .._position import LoaderPosition
from .._samplers import check_of

_SPARES = 32
_NAMEABLE = int, str, np.integer  # Keys that read the same in every run.


class PlannedBatch(NamedTuple):
    step: int
    worker: int
    task: MapTask | IterableTask


def map_tasks(
    steps: Iterator[Any], position: LoaderPosition, seed: int, spare: bool, loads: Sequence[int]
) -> Iterator[PlannedBatch]:
    """From the position on. With `spare`, each is given keys of earlier steps for replacements.

    Workers take turns, but one with a higher load than another is passed over.
    """
    first, check, spares = position.step, position.check, deque[Any](maxlen=_SPARES * spare)
    early, step, workers = set(position.early), -1, len(loads)
    for step, keys in enumerate(steps):
        if step >= first and step not in early:
            # The key tells ranks apart that have one seed, unless they load the same samples.
            key = keys[0] if len(keys) and isinstance(keys[0], _NAMEABLE) else ""
            worker = step % workers
            worker = worker if loads[worker] == min(loads) else loads.index(min(loads))
            yield PlannedBatch(step, worker, MapTask((seed, step, str(key)), keys, [*spares]))
        elif step == first - 1 and check not in (None, check_of(keys)):
            break
        if spare:
            spares.extend(keys)
    else:
        if step + 1 >= first:
            return
    raise ConfigError(
        f"The state was saved after step {first}, but this sampler does not give the same steps "
        "again. Resume with the same sampler, and pass seed= if it draws while the model does."
    )


def iterable_tasks(
    of: IterablePass, position: LoaderPosition, ended: set[int], loads: Sequence[int]
) -> Iterator[PlannedBatch]:
    """As for `map_tasks`, and workers that have ended are passed over."""
    workers = len(loads)
    if not position.shares:
        counts = (len(range(worker, position.step, workers)) for worker in range(workers))
        position.shares = [SharePosition(count) for count in counts]
    firsts: list[SharePosition | None] = [*position.shares]
    planned = [share.batches for share in position.shares]
    while len(ended) < workers:
        _, batches, worker = min(
            (loads[n], planned[n], n) for n in range(workers) if n not in ended
        )
        task = IterableTask(of, batches, firsts[worker])
        firsts[worker], planned[worker] = None, batches + 1
        yield PlannedBatch(batches * workers + worker, worker, task)
