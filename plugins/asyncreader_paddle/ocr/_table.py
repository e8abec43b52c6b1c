"""From the names in a config to operators."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from asyncreader import ops
from asyncreader.config import Section, read_entry

from .._shared.read import chance, without
from .._shared.upstream import Upstream
from . import _common, _maps, _paste, _polygons, _resize, _scenes, _text, _words
from ._upstream import SampleFunction


def _rand_augment(given: Section) -> ops.RandAugment:
    return ops.RandAugment(
        given.integer("num_layers", 2, minimum=0),
        given.number("magnitude", 5, minimum=0),
        p=chance(given, "prob", 0.5),
        fill=given.get("fillcolor"),
        corners=128,
    )


_TEXT = "max_text_length character_dict_path use_space_char character_type encoding"
_WORDS = "crop_prob reverse_prob noise_prob jitter_prob blur_prob hsv_aug_prob"
_SHAPE = "image_shape character_dict_path character_type"
_MAPS = "shrink_ratio total_epoch epoch"
# With each one's parameters, and those of stock configs that PaddleOCR passes over too.
_CLASSES: dict[Any, str] = {
    _common.DecodeImage: "img_mode channel_first ignore_orientation",
    _text.MultiLabelEncode: f"{_TEXT} gtc_encode",
    _text.ClsLabelEncode: "label_list",
    _resize.RecResizeImg: f"{_SHAPE} padding infer_mode eval_mode",
    _resize.SVTRRecResizeImg: f"{_SHAPE} padding",
    _resize.SARRecResizeImg: f"{_SHAPE} width_downsample_ratio",
    _resize.ClsResizeImg: _SHAPE,
    _resize.DetResizeForTest: "image_shape keep_ratio limit_side_len limit_type resize_long "
    "max_side_limit",
    _words.BaseDataAugmentation: _WORDS,
    _words.RecAug: f"{_WORDS} tia_prob use_tia aug_prob",
    _words.RecConAug: "prob image_shape max_text_length ext_data_num",
    _scenes.IaaAugment: "augmenter_args",
    _scenes.EastRandomCropData: "size max_tries min_crop_side_ratio keep_ratio",
    _paste.CopyPaste: "objects_paste_ratio limit_paste",
    _maps.MakeBorderMap: f"{_MAPS} thresh_min thresh_max",
    _maps.MakeShrinkMap: f"{_MAPS} min_text_size",
}
_OPERATORS: dict[str, tuple[Callable[[Section], Any], str]] = {
    **{each.__name__: (each, keys) for each, keys in _CLASSES.items()},
    **{name: (partial(_text.TextEncoder, name), _TEXT) for name in _text.ENCODERS},
    "KeepKeys": (_common.keep_keys, "keep_keys"),
    "NormalizeImage": (_common.normalize_image, "scale mean std order"),
    "ToCHWImage": (lambda _: ops.ToCHW(), ""),
    "DetLabelEncode": (lambda _: _polygons.DetLabelEncode(), ""),
    "RandAugment": (_rand_augment, "prob num_layers magnitude fillcolor"),
}


def build(entry: Section, shared: Mapping[str, Any], upstream: Upstream) -> list[Any]:
    """`shared` is the config's `Global`, which beats each operator's own parameters."""
    shared = {key: value for key, value in shared.items() if isinstance(key, str)}
    name, given = read_entry(entry)

    def ours(**parameters: Any) -> Any:
        make, keys = _OPERATORS[name]
        upstream.only("operator", name, without(given, *shared), keys.split())
        return make(Section(parameters))

    return upstream.operators(entry, dict.fromkeys(_OPERATORS, ours), SampleFunction, shared)
