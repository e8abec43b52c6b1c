"""PaddleVideo's data configs."""

from . import _dialect as dialect
from ._drop_in import build_batch_pipeline, build_dataloader, build_dataset, build_pipeline
from ._multigrid import long_cycle

__all__ = [
    "build_batch_pipeline",
    "build_dataloader",
    "build_dataset",
    "build_pipeline",
    "dialect",
    "long_cycle",
]
