"""Where records come from."""

from ._dataset import Dataset
from ._image_folder import ImageFolder
from ._image_list import ImageList
from ._lines import Lines
from ._protocol import Read

__all__ = ["Dataset", "ImageFolder", "ImageList", "Lines", "Read"]
