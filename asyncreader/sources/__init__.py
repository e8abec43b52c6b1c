"""Where records come from."""

from ._coco import Coco
from ._dataset import Dataset
from ._image_folder import ImageFolder
from ._image_list import ImageList
from ._json_lines import JSONLines
from ._lines import Lines
from ._lmdb import LMDB
from ._mixture import Mixture
from ._parquet import Parquet
from ._protocol import Read
from ._shuffle_buffer import ShuffleBuffer
from ._storage import Storage
from ._tar_shards import TarShards
from ._videos import Videos

__all__ = [
    "LMDB",
    "Coco",
    "Dataset",
    "ImageFolder",
    "ImageList",
    "JSONLines",
    "Lines",
    "Mixture",
    "Parquet",
    "Read",
    "ShuffleBuffer",
    "Storage",
    "TarShards",
    "Videos",
]
