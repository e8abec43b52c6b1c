"""A drop-in for torch's DataLoader. docs/migration/torch.md describes it."""

import importlib
from typing import TYPE_CHECKING, Any

from ._install import install

if TYPE_CHECKING:
    from ._loader import DataLoader
    from ._trainers import TrainerMixin, swap_loader

__all__ = ["DataLoader", "TrainerMixin", "install", "swap_loader"]


def __getattr__(name: str) -> Any:
    # `install` must not import torch before the script does.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "._loader" if name == "DataLoader" else "._trainers"
    return getattr(importlib.import_module(module, __name__), name)
