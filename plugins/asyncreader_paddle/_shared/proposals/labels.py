"""Proposal labels, on whole arrays."""

from __future__ import annotations

import functools

import numpy as np
from numpy.typing import DTypeLike

from asyncreader import Context

from ..operators import Array, DeterministicOp, Sample

LABELS = ("iou_map", "start", "end")


@functools.lru_cache(4)
def _candidates(tscale: int, dscale: int) -> tuple[Array, Array, Array]:
    """The edges of the time cells, then each candidate's end and length, by [duration, start]."""
    edges = (1 / tscale) * np.arange(max(tscale, dscale) + 1)
    ends = edges[:tscale] + edges[1 : dscale + 1, None]
    return edges[: tscale + 1], ends, ends - edges[:tscale]


def proposal_labels(segments: Array, tscale: int, dscale: int) -> tuple[Array, Array, Array]:
    """float64 `LABELS` for [segments, 2] shares of the video's duration."""
    edges, ends, lengths = _candidates(tscale, dscale)
    iou_map = np.zeros((dscale, tscale))
    for start, end in segments.tolist():
        # Later candidates miss the segment.
        columns = int(np.searchsorted(edges, end))
        overlap = np.minimum(ends[:, :columns], end)
        overlap -= np.maximum(edges[:columns], start)
        # Where they do not meet this is negative, and the map keeps what it has.
        overlap /= lengths[:, :columns] + (end - start) - overlap
        np.maximum(iou_map[:, :columns], overlap, out=iou_map[:, :columns])
    cell = 1 / tscale
    moments = segments.T[:, :, None]
    near = np.minimum(edges[1:], moments + 1.5 * cell)
    near -= np.maximum(edges[:-1], moments - 1.5 * cell)
    starts, stops = near.max(axis=1, initial=0) / cell
    return iou_map, starts, stops


class ProposalLabels(DeterministicOp):
    """Replaces "segments" with "iou_map", "start" and "end"."""

    def __init__(self, tscale: int, dscale: int, dtype: DTypeLike = "float64") -> None:
        self.tscale, self.dscale, self.dtype = tscale, dscale, np.dtype(dtype)

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        labels = proposal_labels(sample.pop("segments"), self.tscale, self.dscale)
        for name, values in zip(LABELS, labels, strict=True):
            sample[name] = values.astype(self.dtype, copy=False)
        return sample
