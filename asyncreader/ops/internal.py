"""What asyncreader's other packages use of this one. None of it is public."""

from ..base.arrays import Array
from ..codecs.image.headers import JpegHeader
from ._plan import Tail, fuse, split_head, split_tail
from .augment.mix import Mixer
from .base.builtin import MAX_CHANNELS, channel_values
from .base.left_behind import targets_in
from .base.operator import DECODED_FIELDS, decoded_fields, keeps_fields, may_keep, uses_globals
from .image.decode import TURNS, Encoded, probe
from .image.fused import Fused, stock
from .image.geometry import Crop
from .image.geometry_run import group_geometry
from .image.original import Original
from .targets.joint import check_joints
from .targets.targets import EncodedMasks

__all__ = [
    "DECODED_FIELDS",
    "MAX_CHANNELS",
    "TURNS",
    "Array",
    "Crop",
    "Encoded",
    "EncodedMasks",
    "Fused",
    "JpegHeader",
    "Mixer",
    "Original",
    "Tail",
    "channel_values",
    "check_joints",
    "decoded_fields",
    "fuse",
    "group_geometry",
    "keeps_fields",
    "may_keep",
    "probe",
    "split_head",
    "split_tail",
    "stock",
    "targets_in",
    "uses_globals",
]
