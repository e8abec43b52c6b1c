"""Takes every sample of a reader's source through its transforms once, and loses no failure.

A reader reports failures with the next batch, keeps only so many meanwhile, and gives up on a
long run of unreadable files. So each step here has one extra row that cannot fail.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .. import ops
from .._reader import Reader
from ..base.errors import ConfigError, name_sample
from ..data.batch import Batch
from ..order import Cursor, Step
from ..sources.internal import Source, path_of
from ._inspect import Facts, Inspect

_PROBES = 256  # Spread over the source and taken first, so that a wrong root shows at once.


class Finding(NamedTuple):
    sample: int
    path: str | None
    origin: str | None
    stage: str
    reason: str

    @property
    def name(self) -> str:
        return name_sample(self.path, self.sample, self.origin)


@dataclass
class Survey:
    """The counters cover the good samples.

    `broken` has each shard that could not be read to its end, and why. `unlisted` counts the bad
    records of which a reader kept no more than that.
    """

    samples: int
    good: int = 0
    bad: list[Finding] = field(default_factory=list)
    rejected: list[Finding] = field(default_factory=list)
    formats: Counter[str] = field(default_factory=Counter)
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    file_bytes: Counter[int] = field(default_factory=Counter)
    classes: Counter[int] = field(default_factory=Counter)
    only_alpha: list[Finding] = field(default_factory=list)
    broken: list[tuple[str, str]] = field(default_factory=list)
    unlisted: int = 0

    @property
    def bad_count(self) -> int:
        return len(self.bad) + self.unlisted

    def add_good(self, facts: Facts, finding: Callable[[str, str | None], Finding]) -> None:
        """`finding` names the sample, given a reason and perhaps one of its files."""
        self.good += 1
        self.classes.update(facts.classes)
        for image in facts.images:
            self.formats[image.format] += 1
            self.sizes[image.height, image.width] += 1
            self.file_bytes[image.size] += 1
            if image.only_alpha:
                reason = "its content is only in the alpha channel"
                self.only_alpha.append(finding(reason, image.path))


class _Everything:
    """The source with the extra row at its end, and the sampler that goes with it."""

    def __init__(self, source: Source, size: int, settings: Any) -> None:
        self._source, self._size, self._settings = source, size, settings
        self.probes = np.linspace(0, size - 1, min(size, _PROBES)).round().astype(int).tolist()

    def __len__(self) -> int:
        return self._size + 1

    def __getitem__(self, index: int) -> Any:
        return {} if index == self._size else self._source.record(index)

    def locate(self, index: int) -> str | None:
        return None if index == self._size else self._source.locate(index)

    def steps(self, *_: int) -> Iterator[Step]:
        rest = itertools.filterfalse(set(self.probes).__contains__, range(self._size))
        indices = itertools.chain(self.probes, rest)
        rows = min(255, max(7, self._size // 50))
        while step := list(itertools.islice(indices, rows)):
            yield Step([*step, self._size], 1, self._settings)


def survey(
    reader: Reader,
    decode: ops.Decode,
    show: Callable[[float, str], None],
    *,
    with_transforms: bool,
    workers: int | None,
    timeout: float | None,
) -> Survey:
    source, options = reader._source, reader._options
    if reader._order is None or source.size is None:
        raise ConfigError("The source is a stream, which may never end, so it cannot be checked.")
    # Transforms may need the crop size that the sampler would have given them.
    steps = itertools.chain.from_iterable(reader._order.blocks(0, Cursor()))
    everything = _Everything(source, source.size, next((step.settings for step in steps), None))
    chain = [*source.head, *options.transforms] if with_transforms else None
    found = Survey(source.size)
    with Reader(
        everything,
        Inspect(chain, decode, source.size),
        sampler=everything,
        seed=options.seed,
        workers=workers,
        shard=False,
        on_error="skip",
        max_errors=math.inf,
        storage=options.storage,
        max_file_bytes=options.max_file_bytes,
        sample_timeout=options.sample_timeout if timeout is None else timeout,
    ) as inspector:
        seen = unread = 0
        for batch in inspector:
            seen += _add(found, batch, source)
            unread += sum(error.stage == "read" for error in batch.failures)
            if unread == seen >= len(everything.probes):
                raise ConfigError(
                    f"None of the {seen:,} samples that were tried could be read. Is the root "
                    f"right? One was {found.bad[0].name}: {found.bad[0].reason}"
                )
            show(seen / source.size, f"{seen:,} of {source.size:,}, {len(found.bad):,} bad")
    found.bad.sort()
    found.rejected.sort()
    found.only_alpha.sort(key=lambda finding: finding.sample)
    return found


def _add(found: Survey, batch: Batch, source: Source) -> int:
    def finding(index: int, stage: str, reason: str, path: str | None = None) -> Finding:
        path = path or path_of(source.record(index))
        return Finding(index, path, source.locate(index), stage, reason)

    seen = batch["facts"][:-1]
    for facts in seen:
        if facts.rejection:
            found.rejected.append(finding(facts.sample, "transform", facts.rejection))
            continue
        found.add_good(facts, functools.partial(finding, facts.sample, "transform"))
    for error in batch.failures:
        assert error.index is not None
        path, origin = error.path, error.origin
        if origin is None and path == source.locate(error.index):  # The record has no file.
            path, origin = None, path
        found.bad.append(Finding(error.index, path, origin, error.stage, error.reason))
    return len(seen) + len(batch.failures)
