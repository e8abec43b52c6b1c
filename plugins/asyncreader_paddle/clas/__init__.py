"""PaddleClas's configs and data entry points, in the 2020 dialect and the current one."""

from . import _dialect as dialect
from ._drop_ins import Reader, build_dataloader, create_operators, transform
from ._errors import ModeException, SampleNumException, ShuffleSeedException

__all__ = [
    "ModeException",
    "Reader",
    "SampleNumException",
    "ShuffleSeedException",
    "build_dataloader",
    "create_operators",
    "dialect",
    "transform",
]
