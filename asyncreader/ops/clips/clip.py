"""From a video file or a folder of frames to a clip. The frames are chosen before any is read."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence

import numpy as np

from ...base.arrays import Array
from ...base.errors import SampleError
from ...codecs.image.depth import Background, White, background_colour
from ...codecs.video.video import Video, within
from ...data.context import Context, Sample
from ..base import arguments as check
from ..base.builtin import BuiltIn, below
from ..image.decode import Decode

_IMAGE = re.compile(r"[^.].*\.(jpe?g|png|bmp|webp|tiff?|ppm)", re.IGNORECASE)
# Beside frames in a common format, these are more likely a preview or depth maps.
_RARE_IMAGE = re.compile(
    r"[^.].*\.(jpe|jfif|gif|avif|hei[cf]|jp2|j2k|p[bgnaf]m|tga|pcx|qoi|sgi|dds|hdr)", re.IGNORECASE
)


class FrameFolder:
    """A folder of images, with the `len` and `read` of a `Video`. Only chosen files are read.

    Given `count`, frame i is the file `pattern.format(i + 1)` and the folder, which may then be a
    URL, is never listed. Otherwise the frames are its images, in the order of the numbers in
    their names.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        ctx: Context,
        *,
        count: int | None = None,
        pattern: str = "img_{:05}.jpg",
        upright: bool = True,
        background: Background = 255,
        white: White = None,
    ) -> None:
        self._path, self._ctx, self._pattern = os.fspath(path), ctx, pattern
        self._decode = Decode(upright=upright, background=background, white=white)
        self._names = _list_images(self._path) if count is None else []
        self._count = len(self._names) if count is None else count
        if self._count < 1:
            reason = "it holds no images" if count is None else f"its frame count is {count}"
            raise SampleError(reason, path=self._path)

    def __len__(self) -> int:
        return self._count

    def read(self, indices: Iterable[int]) -> list[Array]:
        """Those frames, through `ctx.read`. Repeats share one array."""
        indices = within(indices, len(self))
        paths = {index: self._path_of(index) for index in indices}
        frames: dict[int, Array] = {}
        contents = self._ctx.read(list(paths.values()))
        for (index, path), data in zip(paths.items(), contents, strict=True):
            try:
                frames[index] = frame = self._decode({"data": data}, self._ctx)["image"]
                if frame.shape != (shape := frames[indices[0]].shape):
                    raise SampleError(
                        f"this frame is {frame.shape[0]} × {frame.shape[1]}, but the clip's first "
                        f"is {shape[0]} × {shape[1]}"
                    )
            except SampleError as error:
                error.path = path
                raise
        return [frames[index] for index in indices]

    def _path_of(self, index: int) -> str:
        name = self._names[index] if self._names else self._pattern.format(index + 1)
        if "://" not in self._path:
            return os.path.join(self._path, name)
        folder, mark, query = self._path.partition("?")
        return f"{folder.rstrip('/')}/{name}{mark}{query}"


def _list_images(folder: str) -> list[str]:
    try:
        listed = sorted(os.listdir(folder))
    except OSError as error:
        raise SampleError(f"cannot be read: {error.strerror}", path=folder, stage="read") from None
    names = list(filter(_IMAGE.fullmatch, listed)) or filter(_RARE_IMAGE.fullmatch, listed)
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda run: run[0].zfill(20), name))


class DecodeClip(BuiltIn):
    """Turns a video or a folder of frames into "image": uint8 RGB, (frames, height, width, 3).

    It opens the sample's "path", unless "data" holds the file's bytes. The frames are the middles
    of equal segments or, with `stride`, that far apart around the middle of the video.
    `random=True` draws each frame within its segment, or the start of the run.
    """

    deterministic = True
    decodes_to = "image"

    def __init__(
        self,
        frames: int,
        *,
        stride: int | None = None,
        random: bool = False,
        upright: bool = True,
        background: Background = 255,
        white: White = None,
    ) -> None:
        self.frames = check.whole("frames", frames)
        self.stride = None if stride is None else check.whole("stride", stride)
        self.random = bool(random)
        self.upright = upright
        self.background = background_colour(background)
        self.white = Decode(white=white).white
        self.deterministic = not random

    def choose(self, count: int, ctx: Context) -> Sequence[int]:
        """Which of `count` frames to take. A subclass may override it."""
        places: Array
        if self.stride is None:
            within_segment = ctx.rng.random(self.frames) if self.random else 0.5
            places = (np.arange(self.frames) + within_segment) * count / self.frames
        else:
            spare = max(0, count - 1 - (self.frames - 1) * self.stride)
            start = below(ctx.rng, spare + 1) if self.random else spare // 2
            places = start + np.arange(self.frames) * self.stride
        return [min(int(place), count - 1) for place in places]

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        data, path = sample.pop("data", None), sample.get("path")
        if data is None and path is None:
            raise SampleError(f'{self!r} needs "path" or "data", but got {list(sample)}.')
        if data is None and os.path.isdir(sample["path"]):
            folder = FrameFolder(
                sample["path"],
                ctx,
                upright=self.upright,
                background=self.background,
                white=self.white,
            )
            frames = folder.read(self.choose(len(folder), ctx))
        else:
            file = sample["path"] if data is None else bytes(memoryview(data))
            with Video(file, upright=self.upright, background=self.background) as video:
                frames = video.read(self.choose(len(video), ctx))
        sample["image"] = np.stack(frames)
        return sample
