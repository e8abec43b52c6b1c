"""What asyncreader's other packages use of this one. None of it is public."""

from ._compact import Strings
from ._image_folder import Walker
from ._images import EXTENSIONS, Images, Root
from ._protocol import MAX_FILE_BYTES
from ._remote import Remote
from ._source import Source, path_of
from ._stream import Stream, open_stream
from ._stream_source import StreamSource
from ._urls import is_url, redact

__all__ = [
    "EXTENSIONS",
    "MAX_FILE_BYTES",
    "Images",
    "Remote",
    "Root",
    "Source",
    "Stream",
    "StreamSource",
    "Strings",
    "Walker",
    "is_url",
    "open_stream",
    "path_of",
    "redact",
]
