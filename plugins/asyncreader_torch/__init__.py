"""A drop-in for torch's DataLoader. docs/migration/torch.md describes it."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._loader import DataLoader
    from ._trainers import TrainerMixin, swap_loader

__all__ = ["DataLoader", "TrainerMixin", "swap_loader"]


def __getattr__(name: str) -> Any:
    # Workers import this package too, and start seconds sooner if their work needs no torch.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "._loader" if name == "DataLoader" else "._trainers"
    return getattr(importlib.import_module(module, __name__), name)
