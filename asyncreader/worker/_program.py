"""What a reader installs in each worker."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .._options import Options
from ..base.errors import ConfigError, explain
from ..data.async_step import is_async, segments_of
from ..data.context import Transform
from ..data.values import dumps
from ..feed.internal import DeviceStage, Packing
from ..ops.internal import fuse, split_head, split_tail
from ..sources.internal import Source
from ._finish import Finisher, TailUnlessBytes
from ._lending import guarded
from ._messages import Finished, FinishJob, Refused, Transformed, TransformJob
from ._packing import PackingRun
from ._runtime import JobContext
from ._several import EachSample
from ._transform import Chains, TransformRun
from .settings import WithSettings, with_settings


@dataclass
class Program:
    seed: int
    source_size: int | None
    chains: Chains
    finisher: Finisher | None  # None for workers on other machines.
    packing: Packing | None = None  # For a device that decodes.
    earlier: Sequence[Chains] = ()  # The segments before the last async step. `chains` follows it.

    @classmethod
    def of(
        cls, source: Source, options: Options, device: DeviceStage | None, shares_memory: bool
    ) -> tuple[Program, Finisher]:
        """The work that a device leaves to the workers, and what finishes their batches."""
        work = options if device is None else device
        *before, transforms = segments_of(work.transforms)
        tail = None
        if not shares_memory and work.collate is None and not options.forms_batches:
            head, tail = split_tail(transforms)
            if (
                tail is not None and tail.normalize is not None
            ):  # uint8 is a quarter of the traffic.
                transforms = [*head, TailUnlessBytes(tail)]
            else:
                tail = None

        def chain(listed: Sequence[Transform], *, is_last: bool = True) -> list[Transform]:
            return guarded(fuse(listed) if options.fuse else listed, is_last=is_last)

        def chains_of(listed: Sequence[Transform], *, is_first: bool, is_last: bool) -> Chains:
            head, rest = split_head(listed) if options.cache_bytes and is_first else ([], [])
            whole = chain([*(source.head if is_first else ()), *listed], is_last=is_last)
            after_cache = chain(rest, is_last=is_last)
            if options.yields:
                whole, after_cache = [EachSample(whole)], [EachSample(after_cache)]
            return Chains(whole, chain(head, is_last=False), after_cache, [])

        earlier = [chains_of(each, is_first=not n, is_last=False) for n, each in enumerate(before)]
        chains = chains_of(transforms, is_first=not before, is_last=not options.forms_batches)
        if (packing := None if device is None else device.packing) is not None:
            if before or options.forms_batches:
                raise ConfigError("Decoding on a device takes no async step, yield or batching.")
            head = chain(packing.before_cache, is_last=False)
            fallback = chain([*source.head, *packing.fallback])
            chains = Chains(chains.whole, head, chain(transforms), fallback)
        finisher = Finisher(options.seed, tail, work.collate, work.mix, options.allows_nulls)
        size = None if source.in_workers else source.size
        shipped = finisher if shares_memory else None
        return cls(options.seed, size, chains, shipped, packing, earlier), finisher

    def pickled(self, source: Source, options: Options) -> WithSettings:
        """For workers in other processes. An error names the part that is at fault."""
        try:
            return with_settings(self)
        except Exception as error:
            raise ConfigError(
                f"{_unpicklable(source, options)} cannot be pickled for the workers: "
                f"{explain(error)}. Create such things inside it on first use, or pass workers=0."
            ) from error

    def __call__(
        self, job: TransformJob | FinishJob | None, context: JobContext
    ) -> Transformed | Finished | Refused | None:
        if job is None:  # It was sent only to have this program loaded.
            return None
        if isinstance(job, TransformJob):
            chains = [*self.earlier, self.chains][job.chunks[0].segment]
            work = chains, self.seed, self.source_size, job, context
            run = PackingRun(self.packing, *work) if self.packing else TransformRun(*work)
            return run.result()
        assert self.finisher is not None
        return self.finisher(job, context)


def _unpicklable(source: Source, options: Options) -> str:
    suspects: dict[str, object] = {}
    numbered = (each for each in enumerate(options.transforms) if not is_async(each[1]))
    suspects |= {f"transforms[{n}], {op!r},": op for n, op in numbered}
    suspects |= {f"mix[{n}], {op!r},": op for n, op in enumerate(options.mix)}
    suspects |= {"collate": options.collate, "The data set": source.head}
    for name, part in suspects.items():
        try:
            dumps(part)
        except Exception:
            return name
    return "The work"
