"""Transforms and mix operators."""

from ..codecs.video.video import Video
from ._audio import DecodeAudio
from ._text import Tokenize
from ._views import Views
from .augment.blanking import Cutout, GridMask, HideAndSeek
from .augment.colour import (
    ColorJitter,
    GaussianBlur,
    RandomErasing,
    RandomGrayscale,
    RandomSolarize,
)
from .augment.fmix import FMix
from .augment.mix import Cutmix, MixDraw, Mixup
from .augment.policy import AutoAugment, RandAugment
from .base.arguments import Setting
from .base.compose import Apply, OneOf
from .base.operator import Operator
from .clips.clip import DecodeClip, FrameFolder
from .clips.each_frame import EachFrame
from .image.decode import Decode
from .image.geometry import CenterCrop, Pad, RandomCrop, RandomFlip, RandomResizedCrop, Resize
from .image.tensor import Normalize, ToCHW
from .pretrained.lookup import for_model
from .targets.detection import (
    Letterbox,
    RandomCropOrPad,
    RandomIoUCrop,
    RandomRotate90,
    ScaleJitter,
)
from .targets.joint import Joint
from .targets.pad_batch import PadBatch

__all__ = [
    "Apply",
    "AutoAugment",
    "CenterCrop",
    "ColorJitter",
    "Cutmix",
    "Cutout",
    "Decode",
    "DecodeAudio",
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
    "Tokenize",
    "Video",
    "Views",
    "for_model",
]
