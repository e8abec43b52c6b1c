"""Where records come from."""

from ..storage.options import Storage
from ._dataset import Dataset
from ._protocol import Read
from .lists.coco import Coco
from .lists.image_folder import ImageFolder
from .lists.image_list import ImageList
from .lists.lines import Lines
from .lists.lmdb import LMDB
from .lists.videos import Videos
from .shards.json_lines import JSONLines
from .shards.parquet import Parquet
from .shards.tar_shards import TarShards
from .streams.mixture import Mixture
from .streams.shuffle_buffer import ShuffleBuffer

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
