"""Transforms and mix operators."""

from ._arguments import Setting
from ._clip import DecodeClip, FrameFolder
from ._colour import ColorJitter, GaussianBlur, RandomErasing, RandomGrayscale, RandomSolarize
from ._compose import Apply, OneOf
from ._decode import Decode
from ._detection import Letterbox, RandomCropOrPad, RandomIoUCrop, RandomRotate90, ScaleJitter
from ._each_frame import EachFrame
from ._fmix import FMix
from ._geometry import CenterCrop, Pad, RandomCrop, RandomFlip, RandomResizedCrop, Resize
from ._joint import Joint
from ._masks import Cutout, GridMask, HideAndSeek
from ._mix import Cutmix, MixDraw, Mixup
from ._operator import Operator
from ._pad_batch import PadBatch
from ._policy import AutoAugment, RandAugment
from ._tensor import Normalize, ToCHW
from ._video import Video
from ._views import Views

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
    "GaussianBlur",
    "GridMask",
    "HideAndSeek",
    "Joint",
    "Letterbox",
    "MixDraw",
    "Mixup",
    "Normalize",
    "OneOf",
    "Operator",
    "Pad",
    "PadBatch",
    "RandAugment",
    "RandomCrop",
    "RandomCropOrPad",
    "RandomErasing",
    "RandomFlip",
    "RandomGrayscale",
    "RandomIoUCrop",
    "RandomResizedCrop",
    "RandomRotate90",
    "RandomSolarize",
    "Resize",
    "ScaleJitter",
    "Setting",
    "ToCHW",
    "Video",
    "Views",
]
