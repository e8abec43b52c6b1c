"""PaddleOCR's configs for detection, recognition and angle classification."""

from . import _dialect as dialect
from ._drop_in import build_dataloader, create_operators, set_signal_handlers, transform

__all__ = ["build_dataloader", "create_operators", "dialect", "set_signal_handlers", "transform"]
