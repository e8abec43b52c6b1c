"""Where records come from."""

from ._coco import Coco
from ._dataset import Dataset
from ._image_folder import ImageFolder
from ._image_list import ImageList
from ._lines import Lines
from ._lmdb import LMDB
from ._protocol import Read
from ._shards import TarShards
from ._storage import Storage
from ._streams import Mixture, ShuffleBuffer
from ._videos import Videos

__all__ = [
    "LMDB",
    "Coco",
    "Dataset",
    "ImageFolder",
    "ImageList",
    "Lines",
    "Mixture",
    "Read",
    "ShuffleBuffer",
    "Storage",
    "TarShards",
    "Videos",
]
