"""Transforms and mix operators."""

from ._arguments import Setting
from ._colour import ColorJitter, RandomErasing
from ._compose import Apply, OneOf
from ._decode import Decode
from ._geometry import CenterCrop, Pad, RandomCrop, RandomFlip, RandomResizedCrop, Resize
from ._mix import Cutmix, MixDraw, Mixup
from ._operator import Operator
from ._tensor import Normalize, ToCHW

__all__ = [
    "Apply",
    "CenterCrop",
    "ColorJitter",
    "Cutmix",
    "Decode",
    "MixDraw",
    "Mixup",
    "Normalize",
    "OneOf",
    "Operator",
    "Pad",
    "RandomCrop",
    "RandomErasing",
    "RandomFlip",
    "RandomResizedCrop",
    "Resize",
    "Setting",
    "ToCHW",
]
