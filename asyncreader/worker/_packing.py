"""Runs a job for a device that decodes: each image is packed into the job's scratch memory."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Any

import numpy as np

from ..data.context import Sample
from ..feed.internal import NotTaken, Packing
from ..memory import aligned
from ._inputs import SampleContext
from ._messages import ChunkInput, ChunkOutput, TransformJob
from ._runtime import JobContext
from ._transform import Chains, TransformRun

_HEADROOM = 1.25


class PackingRun(TransformRun):
    def __init__(
        self,
        packing: Packing,
        chains: Chains,
        seed: int,
        size: int | None,
        job: TransformJob,
        context: JobContext,
    ) -> None:
        super().__init__(chains, seed, size, job, context)
        self._pack, self._field = packing.pack, packing.field
        # The cache holds files, so the fallback is also what follows it.
        ordinary = dataclasses.replace(chains, rest=chains.fallback)
        self._ordinary = TransformRun(ordinary, seed, size, job, context)
        self._images = self._nbytes = 0

    def _run(self, chunk: ChunkInput, first_item: int) -> ChunkOutput:
        output = super()._run(chunk, first_item)
        if output.forms:
            # The host gives scratch memory for a field whose size varies, by the largest that it
            # is told of. One huge file must not count for all, so it is told of the mean.
            sizes = 0, int(_HEADROOM * self._nbytes / self._images)
            packed = [{self._field: ((size,), np.dtype(np.uint8))} for size in sizes]
            output.forms = [forms | one for forms in output.forms for one in packed]
        return output

    def _transform(
        self, chunk: ChunkInput, record: dict[str, Any], file: Any, ctx: SampleContext
    ) -> Sample | None:
        if not chunk.fallback:
            with contextlib.suppress(NotTaken):
                return self._packed(super()._transform(chunk, record, file, ctx))
            ctx._rng, ctx._lends = None, False  # It begins again, with the same draws.
            chunk = dataclasses.replace(chunk, fallback=True)
        return self._packed(self._ordinary._transform(chunk, record, file, ctx))

    def _packed(self, sample: Sample | None) -> Sample | None:
        if sample is not None:
            free = self._job.scratch
            room = self._memory.span(free.offset, free.room) if free.room > 0 else memoryview(b"")
            free.claim(nbytes := self._pack(sample, room, free.offset))
            self._images += 1
            self._nbytes += aligned(nbytes)
        return sample
