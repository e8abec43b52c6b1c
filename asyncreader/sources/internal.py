"""What asyncreader's other packages use of this one. None of it is public."""

from ._protocol import MAX_FILE_BYTES, PlainRecord, Unparsed
from ._source import Source, path_of
from .lists.compact import Strings
from .lists.image_folder import Walker
from .lists.images import EXTENSIONS, Images
from .streams.access import Abandoned, Drained, StreamAccess
from .streams.positions import StreamPosition
from .streams.records import Record, Records, joined, name_of, parsed, worker_bytes
from .streams.state import StreamProgress, StreamSource
from .streams.tree import StreamSnapshot, StreamTree

__all__ = [
    "EXTENSIONS",
    "MAX_FILE_BYTES",
    "Abandoned",
    "Drained",
    "Images",
    "PlainRecord",
    "Record",
    "Records",
    "Source",
    "StreamAccess",
    "StreamPosition",
    "StreamProgress",
    "StreamSnapshot",
    "StreamSource",
    "StreamTree",
    "Strings",
    "Unparsed",
    "Walker",
    "joined",
    "name_of",
    "parsed",
    "path_of",
    "worker_bytes",
]
