"""An asyncio streaming data reader."""

from ._batch import Batch
from ._context import Context
from ._errors import ConfigError, ReaderError, SampleError

__all__ = ["Batch", "ConfigError", "Context", "ReaderError", "SampleError"]
