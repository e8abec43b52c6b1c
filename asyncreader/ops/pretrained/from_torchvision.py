"""The transforms of torchvision's weights, as they act on a PIL image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...base.errors import ConfigError
from ...data.context import Transform
from ..base import arguments as check
from ..image.decode import Decode
from ..image.geometry import CenterCrop, Resize
from ..image.tensor import Normalize, ToCHW

PILLOW_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")
"""In the order of Pillow's numbers."""


class DecodeAsPillow(Decode):
    """As `Image.open(file).convert("RGB")`: alpha is dropped, and only a TIFF is turned upright."""

    _turns_every_tiff = True

    def __init__(self) -> None:
        super().__init__(upright=False, background=None)


def around(geometry: list[Transform], mean: Sequence[float], std: Sequence[float]) -> list[Any]:
    """Decoding, the geometry, and torchvision's `ToTensor` and `Normalize`."""
    if not {len(mean), len(std)} <= {1, 3}:
        raise ConfigError(f"for_model needs a mean and std for 3 channels, not {mean} and {std}.")
    return [DecodeAsPillow(), *geometry, Normalize(mean, std, divide=True), ToCHW()]


def for_preset(preset: Any) -> list[Transform]:
    """For what `weights.transforms()` returns."""
    name = type(preset).__name__
    if name == "ObjectDetection":  # Those models resize and normalise for themselves.
        return around([], [0], [1])
    if name not in ("ImageClassification", "SemanticSegmentation"):
        raise ConfigError(
            f"for_model cannot match torchvision's {name}. It knows the weights for classifying "
            "images, for detection and for segmentation."
        )
    geometry: list[Transform] = []
    if preset.resize_size is not None:
        short = _one_side("resize_size", preset.resize_size)
        filter = getattr(preset.interpolation, "value", preset.interpolation)
        filter = check.one_of("interpolation", filter, PILLOW_FILTERS)
        geometry.append(Resize(short=short, interpolation=filter))
        if name == "ImageClassification":
            side = _one_side("crop_size", preset.crop_size)
            if side > short:
                raise ConfigError(f"for_model cannot match crop_size={side}, above resize_size.")
            geometry.append(CenterCrop(side))
    return around(geometry, preset.mean, preset.std)


def _one_side(name: str, value: Any) -> int:
    return check.whole(name, value[0] if check.is_series(value) and len(value) == 1 else value)
