"""All that runs inside a worker, and the messages that it takes and gives."""

from ._finish import Finisher
from ._messages import ChunkInput, Finished, FinishJob, Refused, Transformed, TransformJob
from ._program import Program
from ._records import RecordPacker, is_plain, too_large
from ._runtime import JobError, Runtime, Withdrawn
from ._transform import apply, read_cache_entry
from ._wire import BOOT, HEADER, PAGE_BYTES, PROGRESS, WORD, Frame, withdrawal_word
from .settings import WithSettings

__all__ = [
    "BOOT",
    "HEADER",
    "PAGE_BYTES",
    "PROGRESS",
    "WORD",
    "ChunkInput",
    "FinishJob",
    "Finished",
    "Finisher",
    "Frame",
    "JobError",
    "Program",
    "RecordPacker",
    "Refused",
    "Runtime",
    "TransformJob",
    "Transformed",
    "WithSettings",
    "Withdrawn",
    "apply",
    "is_plain",
    "read_cache_entry",
    "too_large",
    "withdrawal_word",
]
