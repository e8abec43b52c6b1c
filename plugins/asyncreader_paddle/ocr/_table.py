"""From the names in a config to operators."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from asyncreader import ops
from asyncreader.config import Section, build_operators

from .._shared.read import chance
from . import _common, _maps, _paste, _polygons, _resize, _scenes, _text, _words

_LEFT_OUT = """
    EASTProcessTrain SASTProcessTrain MakePseGt RandomCropImgMask ColorJitter RandomPerspective
    FCENetTargets DRRGTargets RandomScaling RandomCropFlip RandomCropPolyInstances
    RandomRotatePolyInstances SquareResizePad Pad Resize CTLabelEncode RandomScale MakeShrink
    MakeCentripetalShift GroupRandomHorizontalFlip GroupRandomRotate GroupRandomCropPadding
    ScaleAlignedShort SVTRRecAug ABINetRecAug ParseQRecAug GrayRecResizeImg SRNRecResizeImg
    PRENResizeImg ABINetRecResizeImg VLRecResizeImg SPINRecResizeImg RFLRecResizeImg
    RobustScannerRecResizeImg GrayImageChannelFormat SSLRotateResize Fasttext PGProcessTrain
    MinMaxResize
"""


def _rand_augment(given: Section) -> ops.RandAugment:
    return ops.RandAugment(
        given.integer("num_layers", 2, minimum=0),
        given.number("magnitude", 5, minimum=0),
        p=chance(given, "prob", 0.5),
        fill=given.get("fillcolor"),
    )


def _from_keywords(build: Callable[[Section], Any]) -> Callable[..., Any]:
    return lambda **parameters: build(Section(parameters))


_CLASSES: list[Any] = [
    _common.DecodeImage,
    _text.MultiLabelEncode,
    _text.ClsLabelEncode,
    _resize.RecResizeImg,
    _resize.SVTRRecResizeImg,
    _resize.SARRecResizeImg,
    _resize.ClsResizeImg,
    _resize.DetResizeForTest,
    _words.BaseDataAugmentation,
    _words.RecAug,
    _words.RecConAug,
    _scenes.IaaAugment,
    _scenes.EastRandomCropData,
    _paste.CopyPaste,
    _maps.MakeBorderMap,
    _maps.MakeShrinkMap,
]
_TABLE = {each.__name__: _from_keywords(each) for each in _CLASSES} | {
    "KeepKeys": _from_keywords(_common.keep_keys),
    "NormalizeImage": _from_keywords(_common.normalize_image),
    "ToCHWImage": lambda: ops.ToCHW(),
    "DetLabelEncode": lambda: _polygons.DetLabelEncode(),
    **{name: _from_keywords(partial(_text.TextEncoder, name)) for name in _text.ENCODERS},
    "RandAugment": _from_keywords(_rand_augment),
}


def build(entries: list[Section], shared: Mapping[str, Any]) -> list[Any]:
    """`shared` is the config's `Global`, which beats each operator's own parameters."""
    return build_operators(
        entries,
        _TABLE,
        shared={key: value for key, value in shared.items() if isinstance(key, str)},
        ignore_unknown=True,
        unsupported=[*_LEFT_OUT.split(), *_text.UNSUPPORTED_ENCODERS],
    )
