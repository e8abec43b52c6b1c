"""What the dialects build their lists and folders from. Not for users: it may change."""

from .._text import as_path, decode_pieces, excerpt, warn
from ._formats import PassedOver, is_media
from ._image_list import ListFile
from ._images import Columns, Root
from ._layout import JOINED, BadLine, Layout, split_fields
from ._lines import runs_of, whole_number
from ._roots import choose_root, wrong_name

__all__ = [
    "JOINED",
    "BadLine",
    "Columns",
    "Layout",
    "ListFile",
    "PassedOver",
    "Root",
    "as_path",
    "choose_root",
    "decode_pieces",
    "excerpt",
    "is_media",
    "runs_of",
    "split_fields",
    "warn",
    "whole_number",
    "wrong_name",
]
