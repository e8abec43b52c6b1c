"""timm's transform for evaluation, from a model's config."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping
from typing import Any

from ...base.errors import ConfigError
from ...data.context import Context, Transform
from ..base import arguments as check
from ..base.arguments import Box, current
from ..image.geometry import CenterCrop, Pad, Resize
from .from_torchvision import PILLOW_FILTERS, around

# Arguments of timm's `create_transform` that make another transform than the one built here.
_OTHER_TRANSFORMS = (
    *("crop_border_pixels", "is_training", "naflex", "patchify"),
    *("tf_preprocessing", "use_prefetcher"),
)


class ResizeToCover(Resize):
    """Keeps the shape and just covers `size`. Sides are rounded to nearest, as in timm."""

    _pick = staticmethod(min)

    def output_size(self, height: int, width: int, ctx: Context) -> tuple[int, int]:
        rows, columns = current(self.size, ctx)
        ratio = self._pick(height / rows, width / columns)
        return round(height / ratio), round(width / ratio)


class ResizeToFit(ResizeToCover):
    """Keeps the shape and just fits into `size`."""

    _pick = staticmethod(max)


class CenterCropAtMost(CenterCrop):
    """Leaves a side that is shorter than `size` as it is."""

    def box(self, height: int, width: int, ctx: Context) -> Box:
        top, left, rows, columns = super().box(height, width, ctx)
        return max(top, 0), max(left, 0), min(rows, height), min(columns, width)


def as_built(config: Mapping[str, Any], arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    """A `pretrained_cfg` tells of the first weights, whatever `arguments` the model was given."""
    if not check.is_series(shape := config.get("input_size", ())) or len(shape) != 3:
        return config
    channels, *size = shape
    is_free = arguments.get("dynamic_img_size") or arguments.get("strict_img_size") is False
    if arguments.get("img_size") and config.get("fixed_input_size") and not is_free:
        size = list(check.pair("img_size", arguments["img_size"]))
    return {**config, "input_size": (arguments.get("in_chans") or channels, *size)}


def for_timm_config(config: Mapping[str, Any]) -> list[Transform]:
    """For a `pretrained_cfg`, or what `timm.data.resolve_data_config` makes of one."""
    if missing := [key for key in ("input_size", "mean", "std") if config.get(key) is None]:
        raise ConfigError(
            f"for_model takes a dict for a timm config, but this one has no {', '.join(missing)}. "
            "For a model of transformers, give its image processor, its folder or its name."
        )
    other = [key for key in _OTHER_TRANSFORMS if config.get(key)]
    if other := other + ["normalize"] * (not config.get("normalize", True)):
        raise ConfigError(f"for_model cannot match timm's {other[0]}={config[other[0]]!r}.")
    shape = config["input_size"]
    if not check.is_series(shape) or len(shape) != 3 or shape[0] != 3:
        raise ConfigError(
            f"for_model cannot match input_size={shape!r}: it must be (3, height, width), "
            "since images are decoded to three channels."
        )
    # The defaults are those of `resolve_data_config`.
    size = check.pair("input_size", shape[1:])
    share = check.positive("crop_pct", config.get("crop_pct") or 0.875)
    modes = ("center", "squash", "border")
    mode = check.one_of("crop_mode", config.get("crop_mode") or "center", modes)
    filter = check.one_of("interpolation", config.get("interpolation") or "bicubic", PILLOW_FILTERS)
    mean, std = check.per_channel("mean", config["mean"]), check.per_channel("std", config["std"])

    scaled = math.floor(size[0] / share), math.floor(size[1] / share)
    if mode == "squash":
        resize = Resize(scaled, interpolation=filter)
    elif mode == "border":
        resize = ResizeToFit(scaled, interpolation=filter)
    elif scaled[0] == scaled[1]:
        resize = Resize(short=scaled[0], interpolation=filter)
    else:
        resize = ResizeToCover(scaled, interpolation=_filter_for_oblongs(filter))
    if mode != "border" and share <= 1:
        return around([resize, CenterCrop(size)], mean, std)
    fill = [round(255 * value) for value in mean] if mode == "border" else 0
    return around([resize, CenterCropAtMost(size), Pad(size, fill=fill)], mean, std)


def _filter_for_oblongs(stated: str) -> str:
    """Older versions of timm ignore the stated one there, so the version in use is asked."""
    if (data := sys.modules.get("timm.data")) is None:
        return stated
    resize = data.create_transform((3, 32, 64), interpolation=stated).transforms[0]
    return str(resize.interpolation.value)
