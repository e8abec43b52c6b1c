"""What runs in place of a recognised ImageFolder. It needs no torch unless a transform does."""

from __future__ import annotations

import io
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from asyncreader import Context, SampleError, ops
from asyncreader.native import kernel, why_absent
from asyncreader.ops.internal import Crop, fuse

from ._transport import RawTensor, Rooms, as_tensor
from ._work import Begin, Made, MapWork, Task


@dataclass
class Tail:
    """Transforms that treat every pixel alike, as a table of their results."""

    table: NDArray[Any]  # By channel and byte. Integers of the size of `dtype` hold the bits.
    dtype: str
    kind: Any  # The result's class, if it is a subclass of Tensor.
    is_packed: bool  # A pixel's channels lie together, which can change later roundings.
    transforms: Sequence[Any]  # For what is no RGB picture. Empty if there can be none.


class Pixels(NamedTuple):
    """An image that has yet to go through its tail's table."""

    planes: NDArray[np.uint8]
    tail: Tail

    def write(self, out: NDArray[Any]) -> NDArray[Any]:
        for plane, table, to in zip(self.planes, self.tail.table, out, strict=True):
            cv2.LUT(plane, table, to)
        return out

    def tensor(self) -> Any:
        array = self.write(np.empty(self.planes.shape, self.tail.table.dtype))
        if self.tail.is_packed:
            array = cv2.merge(list(array)).transpose(2, 0, 1)
        tensor = as_tensor(array, self.tail.dtype)
        return tensor if self.tail.kind is None else tensor.as_subclass(self.tail.kind)


class RandomBox(Crop):
    """A random resized crop without its resize."""

    uses_globals = False

    def __init__(self, whole: ops.RandomResizedCrop) -> None:
        self._whole = whole

    def box(self, height: int, width: int, ctx: Context) -> tuple[int, int, int, int]:
        return self._whole.box(height, width, ctx)


class _Context(Context):
    @property
    def declined(self) -> str:
        """Why the kernel did not decode the latest file, or "" if it did."""
        return self._declined or ""


class Chain:
    """One folder's transforms. Those `between` and `after` run as they are."""

    def __init__(
        self,
        head: Sequence[Any],
        between: Sequence[Any],
        tail: Tail | None,
        after: Sequence[Any],
        target_transform: Callable[[Any], Any] | None,
    ) -> None:
        self.between, self.tail, self.after = between, tail, after
        self.target_transform = target_transform
        self._direct = tail is not None and not between
        steps = [*head, ops.ToCHW()] if self._direct else list(head)
        # torchvision's loader ignores a file's orientation and its alpha.
        self._from_file = (
            fuse([ops.Decode(upright=False, background=None), *steps]) if steps else []
        )
        self._from_pixels = fuse(steps)

    @property
    def needs_torch(self) -> bool:
        return bool(not self._direct or self.after or self.target_transform)

    def image(self, data: bytes, ctx: _Context, decoded: Counter[str]) -> Any:
        value, tail = _apply(self.between, self._head(data, ctx, decoded)), self.tail
        if tail is None:
            return value
        if self._direct:
            value = Pixels(value, tail)
        elif type(value) is Image.Image and value.mode == "RGB":
            value = Pixels(_run([ops.ToCHW()], {"image": np.asarray(value)}, ctx), tail)
        else:
            value = _apply(tail.transforms, value)
        return _apply(self.after, _finished(value)) if self.after else value

    def _head(self, data: bytes, ctx: _Context, decoded: Counter[str]) -> Any:
        """Planes if the tail comes next, or else a picture."""
        if not self._from_file:
            return _open(data).convert("RGB")
        pixels, declined = self._by_kernel(data, ctx)
        decoded[declined] += 1
        if declined:  # Pillow decides what becomes of any other file, as it does for torchvision.
            whole = np.asarray(_open(data).convert("RGB"))
            pixels = _run(self._from_pixels, {"image": whole}, ctx)
        if self._direct:
            return pixels
        picture = Image.fromarray(pixels)
        picture.info = _open(data).info  # A transform may look up the orientation there.
        return picture

    def _by_kernel(self, data: bytes, ctx: _Context) -> tuple[Any, str]:
        if (native := kernel()) is None:
            return None, why_absent()
        if isinstance(header := native.read_header(data), str):
            return None, header
        try:
            return _run(self._from_file, {"data": data}, ctx), ctx.declined
        except SampleError:
            return None, "irregular or damaged data"


def _open(data: bytes) -> Image.Image:
    return Image.open(io.BytesIO(data))


def _run(steps: Sequence[Any], sample: Any, ctx: Context) -> Any:
    for step in steps:
        sample = step(sample, ctx)
    return sample["image"]


def _apply(transforms: Sequence[Any], value: Any) -> Any:
    for transform in transforms:
        value = transform(value)
    return value


def _finished(value: Any) -> Any:
    return value.tensor() if type(value) is Pixels else value


@dataclass
class Photos:
    """Any nesting of folders, subsets and concatenations, as one list."""

    paths: NDArray[np.uint8]  # All of them, end to end: an array is shared among the workers.
    ends: NDArray[np.int64]  # Of each path, after a 0.
    targets: list[Any]
    chain_numbers: NDArray[np.int32]
    chains: list[Chain]

    def load(self, key: Any, ctx: _Context, decoded: Counter[str]) -> tuple[Any, Any]:
        index = range(len(self.targets))[key]
        chain, target = self.chains[self.chain_numbers[index]], self.targets[index]
        path = self.paths[self.ends[index] : self.ends[index + 1]].tobytes()
        with open(os.fsdecode(path), "rb", buffering=0) as file:
            image = chain.image(file.readall(), ctx, decoded)
        return image, target if chain.target_transform is None else chain.target_transform(target)


@dataclass
class PhotoWork(MapWork):
    def make(self, task: Task, begin: Begin, rooms: Rooms) -> Made:
        self._decoded = Counter[str]()
        made = super().make(task, begin, rooms)
        made.decoded = self._decoded
        return made

    def _loader(self, task: Task) -> Callable[[Any], Any]:
        ctx = _Context(task.seed)
        return lambda key: self.dataset.load(key, ctx, self._decoded)

    def _collate(self, samples: Any, rooms: Rooms) -> Any:
        if self.collate is None and _stack_alike(samples):
            first = samples[0][0]
            images = rooms.empty((len(samples), *first.planes.shape), first.tail.table.dtype)
            for (pixels, _), row in zip(samples, images, strict=True):
                pixels.write(row)
            labels = np.array([target for _, target in samples], np.int64)
            batch = [RawTensor(images, first.tail.dtype), RawTensor(labels, "int64")]
            return [as_tensor(*raw) for raw in batch] if rooms.are_in_host else batch
        return super()._collate([(_finished(image), target) for image, target in samples], rooms)


def _stack_alike(samples: Sequence[tuple[Any, Any]]) -> bool:
    if not all(type(image) is Pixels and type(target) is int for image, target in samples):
        return False
    return len({(image.planes.shape, image.tail.dtype) for image, _ in samples}) == 1
