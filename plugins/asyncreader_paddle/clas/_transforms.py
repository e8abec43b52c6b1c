"""The sample operators' names, parameters and defaults, mapped onto core operators."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from asyncreader import ConfigError, ops
from asyncreader.config import Section, build_operators

from .._shared import read
from .._shared.operators import CropImage
from .._shared.read import Count, Numbers, Size
from .._shared.upstream import Upstream, UpstreamMix
from ._operators import CropAtRatio, EitherLayout, PCALighting, RandCropImage, ResizeShort
from ._parameters import EITHER_FILTER, Chance, affine_filter, is_pillow, resampling, timm_options
from ._upstream import AsArray, ImageFunction, KeepsPillow

_NEWER_PARAMETERS = {
    "DecodeImage": ("backend",),
    "ResizeImage": ("backend", "return_numpy"),
    "RandCropImage": ("backend", "use_log_aspect", "progress_size"),
    "NormalizeImage": ("output_fp16", "channel_num"),
    "RandomErasing": ("attempt", "use_log_aspect", "mode"),
    "Cutout": ("fill_value",),
}
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_FLIPS = {1: "horizontal", 0: "vertical", -1: "both"}
_CORNERS = {0: "top-left", 1: "center", 2: "bottom-right"}


class TransformBuilder:
    """Builds one list of operators, and follows the image's `layout` along it.

    That is "bytes", "hwc", "chw", or None where it cannot be known, as after a user's operator.
    With `multi_scale`, sizes come from the step's setting "size", and `scaled` says if any does.
    What we lack comes from `upstream`, after which the image may be of `any_type`.
    """

    def __init__(
        self,
        *,
        legacy: bool,
        layout: str | None,
        multi_scale: bool = False,
        upstream: Upstream | None = None,
    ) -> None:
        self.layout = layout
        self.scaled = self.any_type = self._pillow = False
        self._upstream = upstream
        self._legacy = legacy
        self._multi_scale = multi_scale
        factories: dict[str, Callable[..., Any]] = {
            "DecodeImage": self._decode,
            "ResizeImage": self._resize,
            "CropImage": self._crop,
            "RandCropImage": self._random_resized_crop,
            "RandFlipImage": _flip,
            "NormalizeImage": self._normalize,
            "ToCHWImage": self._to_chw,
            "RandomErasing": self._erasing,
            "Cutout": self._cutout,
            "HideAndSeek": self._hide_and_seek,
            "GridMask": self._grid_mask,
            "AutoAugment": _auto_augment,
            "RandAugment": _rand_augment,
        }
        self.table = {
            name: self._followed(name, factory)
            for name, factory in (factories if legacy else factories | _NEWER_OPERATORS).items()
        }

    def build(
        self, entries: Iterable[Section], shared: Mapping[str, Any] | None = None
    ) -> list[Any]:
        def build(entry: Section) -> list[Any]:
            self._ours = False
            try:
                if self._upstream is None:
                    return build_operators([entry], self.table, shared=shared)
                return self._upstream.operators(entry, self.table, self._adapt, shared=shared)
            finally:
                if not self._ours:
                    self.layout, self._pillow = None, False

        return read.build_all(entries, build)

    def _adapt(self, part: Any) -> Any:
        if "batch_op" in type(part.made).__module__:
            return UpstreamMix(part)
        self.any_type = True
        return ImageFunction(part, pillow=self._pillow)

    def _followed(self, name: str, factory: Callable[..., Any]) -> Callable[..., Any]:
        build = read.typed(factory, _NEWER_PARAMETERS.get(name, ()) if self._legacy else ())

        @functools.wraps(build)
        def call(**parameters: Any) -> Any:
            if self.layout == "bytes" and name != "DecodeImage":
                raise ConfigError("it would get the file's bytes. Put DecodeImage first.")
            self._pillow &= name == "RandFlipImage"
            built, self._ours = build(**parameters), True
            if not self.any_type or built is None:
                return built
            if name == "RandFlipImage":
                return KeepsPillow(built)
            self.any_type = False
            return [AsArray(), *(built if isinstance(built, list) else [built])]

        return call

    def _size(self, sides: tuple[int, int]) -> Any:
        self.scaled = True
        return ops.Setting("size", sides) if self._multi_scale else sides

    def _decode(
        self,
        to_rgb: bool = True,
        to_np: bool = True,
        channel_first: bool = False,
        backend: str = "cv2",
    ) -> Any:
        pillow = is_pillow(backend)
        if not to_np and not self._legacy:
            to_rgb, channel_first = pillow, False
            self._pillow = True
        self.layout = "hwc"
        decode = ops.Decode(
            order="rgb" if to_rgb else "bgr", upright=not pillow, background=None, white="guess"
        )
        return [decode, self._to_chw()] if channel_first else decode

    def _resize(
        self,
        size: Any = None,
        resize_short: int = 0,
        interpolation: Any = None,
        backend: str = "cv2",
        return_numpy: bool = True,
    ) -> Any:
        options = resampling(interpolation, backend, legacy=self._legacy)
        self._pillow = options["antialias"] and not return_numpy
        if resize_short > 0:
            return ResizeShort(short=resize_short, **options)
        if size is None:
            raise ConfigError("it needs a size, or a resize_short above 0.")
        return ops.Resize(self._size(read.height_first(Section({"size": size}), "size")), **options)

    def _crop(self, size: Size) -> Any:
        return CropImage(self._size(size))

    def _random_resized_crop(
        self,
        size: Size,
        scale: Numbers = (0.08, 1.0),
        ratio: Numbers = (3 / 4, 4 / 3),
        interpolation: Any = None,
        backend: str = "cv2",
        use_log_aspect: bool = False,
        progress_size: Any = None,
    ) -> Any:
        options = resampling(interpolation, backend, legacy=self._legacy)
        return RandCropImage(
            self._size(size), scale=scale, ratio=ratio, log_ratio=use_log_aspect, **options
        )

    def _normalize(
        self,
        scale: float = 1 / 255,
        mean: Numbers = _MEAN,
        std: Numbers = _STD,
        order: Any = "chw",
        output_fp16: bool = False,
        channel_num: int = 3,
    ) -> Any:
        if channel_num not in (3, 4):
            raise ConfigError(f"channel_num must be 3 or 4, not {channel_num}.")
        layout = "chw" if order == "chw" else "hwc"
        if self.layout not in (None, layout):
            raise ConfigError(
                f"order is {order!r}, but the image is {self.layout} here, and order transposes "
                f"nothing. Set order: {self.layout}."
            )
        self.layout = layout
        dtype = "float16" if output_fp16 else "float32"
        return ops.Normalize(
            mean, std, scale=scale, layout=layout, dtype=dtype, zero_channel=channel_num == 4
        )

    def _to_chw(self) -> Any:
        if self.layout == "chw":
            raise ConfigError("the image is already CHW.")
        self.layout = "chw"
        return ops.ToCHW()

    def _eraser(self, kind: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        make = functools.partial(kind, *arguments, **options)
        if self.layout is None:
            return EitherLayout(make(layout="hwc"), make(layout="chw"))
        return make(layout=self.layout)

    def _erasing(
        self,
        EPSILON: Chance = 0.5,
        sl: float = 0.02,
        sh: float = 0.4,
        r1: float = 0.3,
        mean: Numbers = 0,
        attempt: int = 100,
        use_log_aspect: bool = False,
        mode: str = "const",
    ) -> Any:
        if not 0 <= sl <= sh <= 1 or r1 <= 0:
            raise ConfigError(f"it needs 0 <= sl <= sh <= 1 and r1 > 0, not {sl}, {sh} and {r1}.")
        return self._eraser(
            ops.RandomErasing,
            EPSILON,
            scale=(sl, sh),
            ratio=sorted((r1, 1 / r1)),
            log_ratio=use_log_aspect,
            attempts=attempt,
            mode=mode.lower(),
            fill=mean,
        )

    def _cutout(self, n_holes: int = 1, length: int = 112, fill_value: Any = 0) -> Any:
        given = Section({"fill_value": fill_value})
        fill = "random" if str(fill_value).lower() == "none" else read.numbers(given, "fill_value")
        return self._eraser(ops.Cutout, length, holes=n_holes, fill=fill)

    def _hide_and_seek(self) -> Any:
        return self._eraser(ops.HideAndSeek)

    def _grid_mask(
        self,
        d1: int = 96,
        d2: int = 224,
        rotate: int = 1,
        ratio: float = 0.5,
        mode: int = 0,
        prob: float = 1,
    ) -> Any:
        if not 0 < d1 < d2 or rotate < 1:
            raise ConfigError(f"it needs 0 < d1 < d2 and rotate > 0, not {d1}, {d2} and {rotate}.")
        return self._eraser(
            ops.GridMask,
            (d1, d2 - 1),
            ratio=ratio,
            max_angle=rotate - 1,
            invert=mode == 1,
            p=min(prob, 1),
            ramp_epochs=round(240 / max(prob, 1)),
        )


def _flip(flip_code: int = 1) -> Any:
    if flip_code not in _FLIPS:
        raise ConfigError(f"flip_code must be 1, 0 or -1, not {flip_code}.")
    return ops.RandomFlip(direction=_FLIPS[flip_code])


def _crop_at_ratio(size: Count, pad: float, interpolation: Any = "bilinear") -> Any:
    if pad < 0:
        raise ConfigError(f"pad cannot be negative, but is {pad}.")
    return [CropAtRatio(size, pad), ops.Resize(size, **resampling(interpolation, "cv2"))]


def _random_crop(size: Size) -> Any:
    return ops.RandomCrop(size)


def _pad(
    size: Size,
    size_divisor: Any = None,
    pad_mode: int = 0,
    offsets: Any = None,
    fill_value: Numbers = 127.5,
) -> Any:
    position: str | Sequence[int]
    if pad_mode in _CORNERS:
        position = _CORNERS[pad_mode]
    elif pad_mode == -1 and offsets is not None:
        position = read.height_first(Section({"offsets": offsets}), "offsets", 0)
    else:
        raise ConfigError(f"pad_mode must be 0, 1, 2, or -1 together with offsets, not {pad_mode}.")
    return ops.Pad(size, position=position, fill=fill_value, dtype="float32")


def _jitter(
    brightness: Numbers = 0,
    contrast: Numbers = 0,
    saturation: Numbers = 0,
    hue: Numbers = 0,
    prob: Chance = 1,
) -> Any:
    return ops.ColorJitter(
        brightness=brightness, contrast=contrast, saturation=saturation, hue=hue, p=prob
    )


def _auto_augment(fillcolor: Numbers = 128) -> Any:
    return ops.AutoAugment(fill=fillcolor, corners=128)


def _rand_augment(num_layers: int = 2, magnitude: float = 5, fillcolor: Numbers = 128) -> Any:
    return ops.RandAugment(num_layers, magnitude, fill=fillcolor, corners=128)


def _rand_augment_v2(
    num_layers: int = 2,
    magnitude: float = 5,
    progress_magnitude: Any = None,
    fillcolor: Numbers = 128,
) -> Any:
    return ops.RandAugment(num_layers, magnitude, variant="v2", fill=fillcolor, corners=128)


def _rand_augment_v3(
    num_layers: int = 2,
    magnitude: float = 3,
    fillcolor: Numbers = 0,
    interpolation: str = "bicubic",
) -> Any:
    name = affine_filter(interpolation)
    return ops.RandAugment(num_layers, magnitude, variant="v3", fill=fillcolor, interpolation=name)


def _timm(
    prob: Chance = 1,
    config_str: str | None = "rand-m9-mstd0.5-inc1",
    interpolation: str | None = "bicubic",
    img_size: Any = 224,
    mean: Numbers = _MEAN,
) -> Any:
    if config_str is None:
        return None
    either = interpolation is None or interpolation.lower() == "random"
    levels = mean if isinstance(mean, list | tuple) else [mean]
    return ops.RandAugment(
        **timm_options(config_str),
        p=prob,
        fill=[min(255, round(255 * level)) for level in levels],
        interpolation=EITHER_FILTER if either else affine_filter(str(interpolation)),
    )


_NEWER_OPERATORS: dict[str, Callable[..., Any]] = {
    "CropImageAtRatio": _crop_at_ratio,
    "RandomCropImage": _random_crop,
    "Padv2": _pad,
    "ColorJitter": _jitter,
    "PCALighting": PCALighting,
    "RandAugmentV2": _rand_augment_v2,
    "RandAugmentV3": _rand_augment_v3,
    "RandAugmentV4": lambda: ops.AutoAugment("random"),
    "TimmAutoAugment": _timm,
}
