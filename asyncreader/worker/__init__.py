"""All that runs inside a worker, and the messages that it takes and gives."""

from ._finish import Finisher
from ._main import die_with, serve
from ._messages import ChunkInput, Finished, FinishJob, Refused, Transformed, TransformJob
from ._program import Program
from ._records import RecordPacker, is_plain, too_large
from ._runtime import JobContext, JobError, Runtime, Withdrawn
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
    "JobContext",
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
    "die_with",
    "is_plain",
    "read_cache_entry",
    "serve",
    "too_large",
    "withdrawal_word",
]
