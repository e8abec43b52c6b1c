"""What the dialects build their lists and folders from. Not for users: it may change."""

from ..base.text import as_path, decode_pieces, excerpt, warn
from ..storage.root import Root
from .lists.formats import PassedOver, is_media
from .lists.image_list import ListFile
from .lists.images import Columns
from .lists.layout import JOINED, BadLine, Layout, split_fields
from .lists.lines import runs_of, whole_number
from .lists.roots import choose_root, wrong_name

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
