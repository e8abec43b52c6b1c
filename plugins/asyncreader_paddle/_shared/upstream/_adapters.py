"""Upstream's data sets, samplers and batch functions, in the forms that a Reader takes."""

from __future__ import annotations

import contextlib
import itertools
import logging
import secrets
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

import asyncreader as ar
from asyncreader.internal import explain
from asyncreader.ops.internal import fuse

from ..operators import Sample
from ..sampler import CountedSteps, derived_seed
from ._part import Part
from ._project import replaced

_WHOLE = "upstream dict"
"""The one field of a sample or a batch that upstream made as a dict."""

_loading: ContextVar[tuple[ar.Context, list[BaseException]] | None] = ContextVar(
    "loading", default=None
)
"""While a data set is indexed: the sample's context, and the errors that the data set catches."""


def _note_error(record: logging.LogRecord) -> bool:
    """A filter. We report what a data set logs from an `except` clause."""
    if (loading := _loading.get()) is None or (error := sys.exception()) is None:
        return True
    loading[1].append(error)
    return False


for _name in ("ppcls", "ppocr", "paddlevideo"):
    logging.getLogger(_name).addFilter(_note_error)


def _named(values: Any, names: Sequence[str] | None) -> Sample:
    """Without `names`, the first value is "image". Those that we cannot name have numbers."""
    if isinstance(values, Mapping):
        return {_WHOLE: dict(values)}
    values = values if isinstance(values, list | tuple) else [values]
    if names is None:
        labelled = len(values) == 2 or (len(values) > 2 and np.isscalar(values[1]))
        names = ["image", *["label"] * labelled, *map(str, range(1 + labelled, len(values)))]
    if len(set(names)) != len(values):
        names = list(map(str, range(len(values))))
    return dict(zip(names, values, strict=True))


def as_upstreams(fields: Mapping[str, Any], keys: Sequence[str] | None = None) -> Any:
    """A sample or a batch as a list: of `keys` if it has them, or else of all its fields."""
    if [*fields] == [_WHOLE]:
        return fields[_WHOLE]
    return [fields[key] for key in (keys if keys and {*keys} <= {*fields} else fields)]


@dataclass(eq=False)
class Adapter:
    """Runs a part. A subclass converts between our samples and what the part takes and gives."""

    part: Part

    def __repr__(self) -> str:
        return repr(self.part)

    def __call__(self, value: Any, ctx: ar.Context) -> Any:
        return self.part.run(value, ctx)


class Chain:
    """Our operators, for upstream's data set to call. A subclass converts its samples."""

    def __init__(self, operators: Iterable[Any]) -> None:
        self.operators = fuse(list(operators))

    def __call__(self, sample: Any) -> Any:
        ctx, errors = _loading.get() or (ar.Context(secrets.randbits(128)), [])
        try:
            for operator in self.operators:
                if (sample := operator(sample, ctx)) is None:
                    break
        except BaseException as error:
            errors.append(error)
            raise
        return sample


class _Substitution(Exception):
    """A data set wants to serve another sample in the place of a bad one."""


class UpstreamDataset(ar.sources.Dataset):
    """A bad sample is left to the reader's policy. Upstream would hide it behind another.

    `redraw` builds the data set anew for an epoch, where it holds a part of its samples.
    """

    def __init__(
        self, part: Part, names: Sequence[str] | None = None, redraw: bool = False
    ) -> None:
        self.part, self._names, self._redraw = part, names, redraw

    @property
    def dataset(self) -> Any:
        return self.part.made

    def locate(self, index: int) -> str | None:
        return None if self._redraw else self._entry(index)

    def _entry(self, index: int) -> str | None:
        """The file or the line, from where the projects' data sets keep them."""
        for name in ("images", "data_lines", "info"):
            with contextlib.suppress(TypeError, LookupError, AttributeError):
                if len(listed := getattr(self.dataset, name)) == len(self):
                    entry = listed[index]
                    if isinstance(entry, Mapping):
                        entry = entry.get("filename") or entry["frame_dir"]
                    entry = entry.decode(errors="replace") if isinstance(entry, bytes) else entry
                    return str(entry).strip()[:200] if isinstance(entry, str) else None
        return None

    def load(self, _record: Sample, ctx: ar.Context) -> Sample | None:
        errors: list[BaseException] = []

        def substitute(index: Any) -> None:
            errors.extend(filter(None, [sys.exception()]))
            raise _Substitution

        if self._redraw and ctx.epoch != self.part.epoch:
            self.part.build(ctx.epoch)
        dataset, item = self.dataset, None
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.part.seeded(ctx.rng.bit_generator.random_raw()))
            stack.enter_context(replaced(dataset, "__getitem__", substitute))
            stack.enter_context(replaced(dataset, "num_retries", 1))
            stack.callback(_loading.reset, _loading.set((ctx, errors)))
            try:
                item = dataset[ctx.index]
            except Exception as error:
                errors.append(error)
        for cause in errors:
            if not isinstance(cause, Exception):
                raise cause
            if not isinstance(cause, _Substitution):
                raise ar.SampleError(explain(cause), path=self._entry(ctx.index)) from cause
        lost = item is None or (isinstance(item, tuple) and all(part is None for part in item))
        return None if lost else _named(item, self._names)


class UpstreamSampler:
    """An epoch has the sampler's `len` steps, on every rank: one that ends early starts again."""

    def __init__(self, part: Part) -> None:
        self._part, self._count = part, len(part.made)
        self._drawn: tuple[Any, list[Any]] = None, []

    def steps(self, size: int, epoch: int, seed: int, rank: int, world_size: int) -> CountedSteps:
        sampler, place = self._part.made, (rank, world_size)
        own = getattr(sampler, "local_rank", rank), getattr(sampler, "nranks", world_size)
        if own != place:
            raise ar.ConfigError(
                f"{self._part!r} takes its rank and world size, {own}, from PADDLE_TRAINER_ID and "
                f"PADDLE_TRAINERS_NUM, but the reader has {place}. Set those variables."
            )
        return CountedSteps(self._count, lambda: map(ar.Step, self.draw_epoch(epoch, seed, rank)))

    def draw_epoch(self, epoch: int, seed: int, rank: int) -> list[Any]:
        key, steps = self._drawn
        if key != (epoch, seed, rank):
            part, steps = self._part, []
            part.build()  # It may keep a state, which a resumed run would lack.
            with part.seeded(derived_seed(seed, epoch, rank)):
                if hasattr(part.made, "set_epoch"):
                    part.made.set_epoch(epoch)
                while missing := self._count - len(steps):
                    steps += map(np.array, itertools.islice(part.made, missing))
                    if missing == self._count - len(steps):
                        raise ar.ConfigError(f"{part!r} gives no batch.")
            self._drawn = (epoch, seed, rank), steps
        return steps


@dataclass(eq=False, repr=False)
class UpstreamCollate(Adapter):
    """`listed` says that upstream's data set would give lists, of the `keys` if there are any."""

    keys: Sequence[str]
    listed: bool

    def __call__(self, samples: list[Sample]) -> Sample:  # type: ignore[override]
        items = [as_upstreams(s, self.keys) if self.listed else dict(s) for s in samples]
        return _named(self.part.made(items), self.keys)


class UpstreamMix(Adapter):
    """For a function from a list of (image, label) to a list of longer or equal tuples."""

    def __call__(self, batch: Sample, ctx: ar.Context) -> Sample:
        rows = self.part.run(list(zip(batch["image"], batch["label"], strict=True)), ctx)
        columns = map(np.stack, zip(*rows, strict=True))
        return batch | dict(zip(("image", "label", "label_b", "lam"), columns, strict=False))
