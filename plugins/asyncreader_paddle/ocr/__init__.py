"""PaddleOCR's configs for detection, recognition and angle classification."""

from ._dialect import PaddleOCR as _PaddleOCR
from ._drop_in import build_dataloader, create_operators, transform

dialect = _PaddleOCR()

__all__ = ["build_dataloader", "create_operators", "dialect", "transform"]
