"""What asyncreader's other packages use of this one. None of it is public."""

from ._builtin import MAX_CHANNELS, Array, channel_values
from ._decode import TURNS, Encoded, probe
from ._fused import stock
from ._geometry import Crop
from ._geometry_run import group_geometry
from ._headers import JpegHeader
from ._joint import check_joints
from ._mix import Mixer
from ._operator import uses_globals
from ._original import Original
from ._plan import Tail, fuse, split_head, split_tail
from ._targets import EncodedMasks

__all__ = [
    "MAX_CHANNELS",
    "TURNS",
    "Array",
    "Crop",
    "Encoded",
    "EncodedMasks",
    "JpegHeader",
    "Mixer",
    "Original",
    "Tail",
    "channel_values",
    "check_joints",
    "fuse",
    "group_geometry",
    "probe",
    "split_head",
    "split_tail",
    "stock",
    "uses_globals",
]
