"""What asyncreader's other packages use of this one. None of it is public."""

from ._protocol import MAX_FILE_BYTES
from ._source import Source, path_of
from .lists.compact import Strings
from .lists.image_folder import Walker
from .lists.images import EXTENSIONS, Images

__all__ = ["EXTENSIONS", "MAX_FILE_BYTES", "Images", "Source", "Strings", "Walker", "path_of"]
