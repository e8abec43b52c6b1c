"""The tasks of a pass, each with the number of its step, and the names of their samples."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from asyncreader import ConfigError, SampleError
from asyncreader.internal import Loss, name_sample

from ._generators import number
from ._order import Place, check_of
from ._recognise import locate_file
from ._work import ALL_SAMPLES, Task

Tasks: TypeAlias = Iterator[tuple[int, Task]]

_SPARES = 32
_NAMEABLE = int, str, np.integer  # Keys that read the same in every run.


def map_tasks(steps: Iterator[Any], place: Place, seed: int, spare: bool) -> Tasks:
    """From the place on. With `spare`, each is given keys of earlier steps for replacements."""
    first, check, spares = place.step, place.check, deque[Any](maxlen=_SPARES if spare else 0)
    step = -1
    for step, keys in enumerate(steps):
        if step >= first:
            # The key tells ranks apart that have one seed, unless they load the same samples.
            key = keys[0] if len(keys) and isinstance(keys[0], _NAMEABLE) else ""
            yield step, Task(number(seed, step, str(key)), step, keys, [*spares])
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


def iterable_tasks(first: int, seed: int, lanes: int, ended: set[int]) -> Tasks:
    """The workers take turns, and those that have ended are passed over."""
    for step in itertools.count(first):
        if len(ended) == lanes:
            return
        if step % lanes not in ended:
            yield step, Task(seed, step // lanes)


class Names:
    """How messages refer to a data set's samples and batches."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def error_for(self, loss: Loss) -> SampleError:
        (path, index), failure = self._whence(loss.index), loss.failure
        return SampleError(
            failure.reason, path=path, index=index, stage=failure.stage, traceback=failure.traceback
        )

    def describe(self, task: Task, item: int) -> str:
        if task.keys is None:
            return f"batch {task.step} of a worker's share of {type(self._dataset).__name__}"
        if not len(task.keys):
            return "an empty batch"
        if item >= ALL_SAMPLES:
            return f"the batch that begins with {name_sample(*self._whence(task.keys[0]))}"
        return name_sample(*self._whence(task.key(item)))

    def _whence(self, key: Any) -> tuple[str | None, Any]:
        index = key.item() if getattr(key, "shape", None) == () else key
        return locate_file(self._dataset, index), index
