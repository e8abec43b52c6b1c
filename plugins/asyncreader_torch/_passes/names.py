"""How messages refer to a data set's samples and batches."""

from __future__ import annotations

import bisect
from typing import Any

from torch.utils.data import ConcatDataset, Subset

from asyncreader import SampleError, sources
from asyncreader.internal import Loss, name_sample

from .._making.messages import ALL_SAMPLES, IterableTask, MapTask


class SampleNames:
    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def error_for(self, loss: Loss) -> SampleError:
        (path, index), failure = self._whence(loss.index), loss.failure
        return SampleError(
            failure.reason, path=path, index=index, stage=failure.stage, traceback=failure.traceback
        )

    def describe(self, task: MapTask | IterableTask, item: int) -> str:
        if isinstance(task, IterableTask):
            return f"batch {task.batches} of a worker's share of {type(self._dataset).__name__}"
        if not len(task.keys):
            return "an empty batch"
        if item >= ALL_SAMPLES:
            return f"the batch that begins with {name_sample(*self._whence(task.keys[0]))}"
        return name_sample(*self._whence(task.key(item)))

    def _whence(self, key: Any) -> tuple[str | None, Any]:
        index = key.item() if getattr(key, "shape", None) == () else key
        try:
            leaf, place = _locate(self._dataset, index)
            return sources.Dataset(leaf).locate(place), index
        except Exception:  # A message lacks its file, rather than the failure its message.
            return None, index


def _locate(dataset: Any, index: Any) -> tuple[Any, Any]:
    """The innermost data set that holds a sample, and its index there."""
    if type(dataset) is Subset:
        return _locate(dataset.dataset, dataset.indices[index])
    if type(dataset) is not ConcatDataset:
        return dataset, index
    index, ends = range(len(dataset))[index], dataset.cumulative_sizes
    part = bisect.bisect_right(ends, index)
    return _locate(dataset.datasets[part], index - (ends[part - 1] if part else 0))
