"""Transforms and mix operators."""

from ._arguments import Setting
from ._clip import DecodeClip, FrameFolder
from ._colour import ColorJitter, RandomErasing
from ._compose import Apply, OneOf
from ._decode import Decode
from ._each_frame import EachFrame
from ._fmix import FMix
from ._geometry import CenterCrop, Pad, RandomCrop, RandomFlip, RandomResizedCrop, Resize
from ._masks import Cutout, GridMask, HideAndSeek
from ._mix import Cutmix, MixDraw, Mixup
from ._operator import Operator
from ._policy import AutoAugment, RandAugment
from ._tensor import Normalize, ToCHW
from ._video import Video

__all__ = [
    "Apply",
    "AutoAugment",
    "CenterCrop",
    "ColorJitter",
    "Cutmix",
    "Cutout",
    "Decode",
    "DecodeClip",
    "EachFrame",
    "FMix",
    "FrameFolder",
    "GridMask",
    "HideAndSeek",
    "MixDraw",
    "Mixup",
    "Normalize",
    "OneOf",
    "Operator",
    "Pad",
    "RandAugment",
    "RandomCrop",
    "RandomErasing",
    "RandomFlip",
    "RandomResizedCrop",
    "Resize",
    "Setting",
    "ToCHW",
    "Video",
]
