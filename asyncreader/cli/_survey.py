"""Takes every sample of a reader's source through its transforms once, and loses no failure.

A reader reports failures with the next batch, keeps only so many meanwhile, and gives up on a
long run of unreadable files. So each step here has one extra row that cannot fail.
"""

from __future__ import annotations

import copy
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .. import ops
from .._reader import Reader
from ..base.errors import ConfigError, SampleError, name_sample
from ..data.batch import Batch
from ..data.context import Context, Sample, Transform
from ..ops.internal import fuse, probe, uses_globals
from ..order import Cursor, Step
from ..sources.internal import Source, path_of
from ..worker import apply
from ._objects import draw_every_mask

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
    """The counters cover the good samples."""

    samples: int
    good: int = 0
    bad: list[Finding] = field(default_factory=list)
    rejected: list[Finding] = field(default_factory=list)
    formats: Counter[str] = field(default_factory=Counter)
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    file_bytes: Counter[int] = field(default_factory=Counter)
    classes: Counter[int] = field(default_factory=Counter)
    only_alpha: list[Finding] = field(default_factory=list)


class _Image(NamedTuple):
    format: str
    height: int
    width: int
    size: int
    path: str | None
    only_alpha: bool


@dataclass(frozen=True)
class _Facts:
    sample: int
    images: Sequence[_Image] = ()
    classes: Sequence[int] = ()
    rejection: str | None = None


class _Inspect(ops.Operator):
    """Runs `chain`, if there is one, and decodes strictly each image that it was given."""

    def __init__(self, chain: Sequence[Transform] | None, decode: ops.Decode, size: int) -> None:
        self._chain = None if chain is None else fuse(chain)
        self._decode, self._size = decode, size
        self.uses_globals = any(map(uses_globals, chain or ()))

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        if ctx.index == self._size:
            return {"facts": _Facts(ctx.index)}
        label = sample.get("label")
        if self._chain is None:
            image = self._image(None, sample, ctx)
            if "masks" in sample:
                draw_every_mask(sample["masks"].for_size((image.height, image.width)))
            classes = (
                np.unique(sample["labels"]).tolist() if "labels" in sample else _classes(label)
            )
            return {"facts": _Facts(ctx.index, [image], classes)}
        files, read = [(None, sample.get("data"))], ctx.read

        def noting(paths: Sequence[Any]) -> list[bytes]:
            contents = read(paths)
            files.extend(zip(paths, contents, strict=True))
            return contents

        ctx.read, ctx.source_size = noting, self._size  # type: ignore[method-assign]
        result = apply(self._chain, sample, ctx)
        images = [self._image(path, {"data": data}, ctx) for path, data in files if _is_image(data)]
        if result is None:
            return {"facts": _Facts(ctx.index, rejection=ctx._rejection or "rejected")}
        # A class may be a word in the list, which only the transforms turn into a number.
        if isinstance(label, str) and isinstance(result.get("label"), int | np.integer):
            label = result["label"]
        return {"facts": _Facts(ctx.index, images, _classes(label))}

    def _image(self, path: Any, file: Sample, ctx: Context) -> _Image:
        path, data = path_of({"path": path}), file["data"]
        try:
            pixels = self._decode(dict(file), ctx)["image"]
        except SampleError as error:
            note = " (a reader decodes it all the same)" if self._is_tolerated(file, ctx) else ""
            raise SampleError(error.reason + note, path=path) from None
        only_alpha = self._decode.background is None and _is_blank(pixels)
        if only_alpha:
            contrast = 0 if pixels[0, 0].max() > 127 else 255
            composite = ops.Decode(max_pixels=self._decode.max_pixels, background=contrast)
            only_alpha = not _is_blank(composite({"data": data}, ctx)["image"])
        return _Image(*probe(data), len(data), path, only_alpha)

    def _is_tolerated(self, file: Sample, ctx: Context) -> bool:
        lenient = copy.copy(self._decode)
        lenient.strict = False
        try:
            lenient(dict(file), ctx)
        except SampleError:
            return False
        return True


def _is_blank(pixels: np.ndarray) -> bool:
    """The middle row settles it for nearly every picture."""
    return all((part == pixels[0, 0]).all() for part in (pixels[len(pixels) // 2], pixels))


def _is_image(data: Any) -> bool:
    """Transforms also read videos and features. They have refused what should be an image."""
    try:
        return type(data) is bytes and bool(probe(data))
    except SampleError:
        return False


def _classes(label: Any) -> list[int]:
    """Of a class number, or of a row of zeros and ones."""
    if type(label) is int:
        return [label]
    if not isinstance(label, np.ndarray | np.integer):
        return []
    if label.size == 1 and label.dtype.kind in "iu":
        return [int(label.item())]
    row = label[0] if isinstance(label, np.ndarray) and label.ndim == 2 else label
    flags = row.ndim == 1 and np.isin(row, (-1, 0, 1)).all()
    return np.flatnonzero(row == 1).tolist() if flags else []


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
        _Inspect(chain, decode, source.size),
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
        found.good += 1
        found.classes.update(facts.classes)
        for image in facts.images:
            found.formats[image.format] += 1
            found.sizes[image.height, image.width] += 1
            found.file_bytes[image.size] += 1
            if image.only_alpha:
                reason = "its content is only in the alpha channel"
                found.only_alpha.append(finding(facts.sample, "transform", reason, image.path))
    for error in batch.failures:
        assert error.index is not None
        path, origin = error.path, error.origin
        if origin is None and path == source.locate(error.index):  # The record has no file.
            path, origin = None, path
        found.bad.append(Finding(error.index, path, origin, error.stage, error.reason))
    return len(seen) + len(batch.failures)
