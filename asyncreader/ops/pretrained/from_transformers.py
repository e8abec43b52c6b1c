"""The image processors of transformers.

Their settings give the sizes. How they round depends on the back end and the version, so the
processor is run on a few small images, and the operators must give the very same bits.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from ...base.arrays import Array
from ...base.errors import ConfigError, explain
from ...codecs.image.pillow import PillowFile, open_image
from ...data.context import Context, Sample, Transform
from ...native import Format, Geometry
from ..image.decode import Decode
from ..image.geometry import CenterCrop, Resize
from ..image.geometry_run import GeometryRun
from ..image.tensor import Normalize, ToCHW
from .from_torchvision import PILLOW_FILTERS

FAMILIES = (
    *("Beit", "Bit", "Blip", "ChineseCLIP", "CLIP", "ConvNext", "DeiT", "Levit", "MobileNetV1"),
    *("MobileNetV2", "MobileViT", "OwlViT", "PoolFormer", "Pvt", "Segformer", "Siglip", "ViT"),
)
_KNOWN_SWITCHES = {
    *("do_resize", "do_center_crop", "do_rescale", "do_normalize", "do_flip_channel_order"),
    *("do_convert_rgb", "do_reduce_labels"),  # These do nothing to an opaque RGB image.
}
_CLASS_NAME = re.compile(r"(\w+?)(?:ImageProcessor|FeatureExtractor)(?:Fast|Pil)?")
_TRY_PILLOW = 'Load it with backend="pil", or before transformers 5 with use_fast=False.'
_CALL_IT = "Call it in a transform of your own, after ops.Decode()."


class DecodeWithWhiteKey(Decode):
    """Drops alpha, but where a GIF or a PNG names one colour as transparent, that becomes white.

    `load_image` leaves that colour's name on the image, and some processors then obey it.
    """

    def __init__(self, *, order: str = "rgb") -> None:
        super().__init__(order=order, background=None)

    def _read(
        self, sample: Sample, ctx: Context, run: GeometryRun, format: Format, row_of: Context | None
    ) -> tuple[Array, Geometry | None]:
        if (key := self._key(sample.get("data"))) is None:
            return super()._read(sample, ctx, run, format, row_of)
        image, left_to_do = self._by_libraries("a transparent colour", sample, ctx, run)
        is_key = (image == key[:: -1 if self.order == "bgr" else 1]).all(axis=2, keepdims=True)
        return np.where(is_key, np.uint8(255), image), left_to_do

    def _key(self, data: Any) -> tuple[int, ...] | None:
        try:
            data = data if type(data) is bytes else bytes(memoryview(data))
        except TypeError:  # `Decode` says what is wrong.
            return None
        if not (data.startswith(b"GIF8") or (data.startswith(b"\x89PNG") and b"tRNS" in data)):
            return None
        file = open_image(data, self.max_pixels)
        return file.transparent_colour() if isinstance(file, PillowFile) else None


def for_processor(processor: Any) -> list[Transform]:
    """What `processor(transformers.image_utils.load_image(file))` gives, as in a pipeline."""
    settings = _ProcessorSettings(processor)
    step = -1 if settings.get("do_flip_channel_order") else 1
    probes = [(image[..., ::step], settings.result(image)) for image in _probes(settings.short)]
    for operators in settings.candidates():
        if all(np.array_equal(_run(operators, image), theirs) for image, theirs in probes):
            order = "bgr" if step < 0 else "rgb"
            if settings.whitens_key():
                return [DecodeWithWhiteKey(order=order), *operators]
            return [Decode(order=order, background=None), *operators]
    raise settings.refuse("the results", _TRY_PILLOW if settings.on_torch else _CALL_IT)


class _ProcessorSettings:
    def __init__(self, processor: Any) -> None:
        self._processor = processor
        kind = type(processor)
        self._name = kind.__name__
        named = _CLASS_NAME.fullmatch(self._name)
        if not (named and named[1] in FAMILIES and kind.__module__.startswith("transformers.")):
            raise ConfigError(
                f"for_model does not know {kind.__module__}.{self._name}. {_CALL_IT}",
                f"It knows the image processors of {', '.join(FAMILIES)}.",
            )
        self._family = named[1]
        self.on_torch = (
            self._name.endswith("Fast") or getattr(processor, "backend", "") == "torchvision"
        )
        # A processor keeps every key of its file, also those that it has no use for.
        parameters = inspect.signature(processor.preprocess).parameters
        if "do_resize" in parameters:
            self._used = set(parameters)
        else:
            self._used = set(processor.valid_kwargs.__annotations__)
            self._used -= {"do_normalize"} if self._family == "MobileViT" else set()
        for key in sorted(self._used - _KNOWN_SWITCHES):
            if key.startswith("do_") and self.get(key):
                raise self.refuse(f"{key}={self.get(key)!r}")
        self._resize, self._crops = self._geometry()
        self.short = min(self._resize.output_size(1, 1, Context(0))) if self._resize else 32

    def get(self, key: str) -> Any:
        return getattr(self._processor, key, None) if key in self._used else None

    def refuse(self, what: str, way_out: str = _CALL_IT) -> ConfigError:
        return ConfigError(f"for_model cannot match {what} of this {self._name}. {way_out}")

    def whitens_key(self) -> bool:
        black = np.zeros((8, 8, 3), np.uint8)
        return not np.array_equal(self.result(black), self.result(black, transparency=(0, 0, 0)))

    def result(self, image: Array, **info: Any) -> Array:
        picture = Image.fromarray(image)
        picture.info.update(info)
        try:
            return np.asarray(self._processor(picture)["pixel_values"][0])
        except Exception as error:
            raise ConfigError(f"This {self._name} fails on an image: {explain(error)}") from error

    def candidates(self) -> Iterator[list[Transform]]:
        """The chains that these settings may mean, without `Decode`."""
        resize: list[Transform] = [self._resize] if self._resize else []
        for rounding in ("down", "even"):
            crops = [CenterCrop(size, rounding=rounding) for size in self._crops]
            for ending in self._endings():
                yield [*resize, *crops, *ending, ToCHW()]

    def _endings(self) -> list[list[Transform]]:
        rescales, normalizes = self.get("do_rescale"), self.get("do_normalize")
        if not (rescales or normalizes):
            return [[]]
        mean, std = (self.get("image_mean"), self.get("image_std")) if normalizes else (0, 1)
        scale = self.get("rescale_factor") if rescales else 1
        scaled = (
            (np.array(values, np.float32) * np.float32(1 / scale)).tolist()
            for values in (mean, std)
        )
        return [
            [Normalize(mean, std, scale=scale, divide=True)],
            [Normalize(*scaled, scale=1)],
            [Normalize(mean, std, scale=scale)],
        ]

    def _geometry(self) -> tuple[Resize | None, list[tuple[int, int]]]:
        crops = []
        if self.get("do_center_crop"):
            crop = self._size("crop_size")
            if isinstance(crop, int):
                raise self.refuse(f"crop_size={self.get('crop_size')!r}")
            crops.append(crop)
        if not self.get("do_resize"):
            if crops:  # It would pad a small image.
                raise self.refuse("do_center_crop=True with do_resize=False")
            return None, []
        size, share = self._size("size"), self.get("crop_pct")
        if self._family == "ConvNext" and isinstance(size, int):
            if size < 384:
                crops.insert(0, (size, size))
            size = int(size / share) if size < 384 else (size, size)
        elif self._family == "Levit" and isinstance(size, int):
            size = int(256 / 224 * size)
        elif self._family == "PoolFormer" and share is not None:
            rows, columns = (size, size) if isinstance(size, int) else size
            size = int(rows / share)
            size = size if rows == columns else (size, int(columns / share))
        least = (size, size) if isinstance(size, int) else size
        for crop in crops:
            if crop[0] > least[0] or crop[1] > least[1]:
                raise self.refuse(f"the crop to {crop}, which pads a resize to {least},")
            least = crop
        if isinstance(size, int):
            return Resize(short=size, interpolation=self._filter()), crops
        return Resize(size, interpolation=self._filter()), crops

    def _size(self, key: str) -> int | tuple[int, int]:
        """The shorter side, or the height and width."""
        value = self.get(key)
        stated = value if isinstance(value, dict) else getattr(value, "__dict__", {key: value})
        stated = {name: side for name, side in stated.items() if side is not None}
        if stated.keys() == {"shortest_edge"}:
            return int(stated["shortest_edge"])
        if stated.keys() == {"height", "width"}:
            return int(stated["height"]), int(stated["width"])
        raise self.refuse(f"{key}={stated}")

    def _filter(self) -> str:
        resample = self.get("resample")
        value = getattr(resample, "value", resample)  # Pillow's number, or torchvision's name.
        name = dict(enumerate(PILLOW_FILTERS)).get(value, value)
        if name not in PILLOW_FILTERS:
            raise self.refuse(f"resample={resample!r}")
        if self.on_torch and name not in ("bilinear", "bicubic"):
            raise self.refuse(f"the {name} filter", _TRY_PILLOW)
        return f"torch-{name}" if self.on_torch else str(name)


def _probes(short: int) -> list[Array]:
    """Noise that grows, noise that shrinks, and sizes that leave a crop each kind of margin."""
    sizes = [(37, 53), (short * 2 + 7, short + 31), *((short, short + more) for more in range(4))]
    noise = np.random.default_rng(0)
    return [noise.integers(0, 256, (*size, 3), np.uint8) for size in sizes]


def _run(operators: list[Transform], image: Array) -> Any:
    sample: Any = {"image": np.ascontiguousarray(image)}
    for op in operators:
        sample = op(sample, Context(0))
    return sample["image"]
