"""A batch's last steps: pinned memory, and the device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree
from torch.utils.data._utils.pin_memory import pin_memory


def pinner(loader: Any) -> Callable[[Any], Any] | None:
    """What pins a batch, on any thread. As in torch, nothing does without an accelerator."""
    to_cuda = loader.device is not None and loader.device.type == "cuda"
    if not (loader.pin_memory or to_cuda) or not torch.accelerator.is_available():
        return None
    if torch.accelerator.current_accelerator().type == "mps":
        return None
    index = loader.device.index if to_cuda else None
    index = torch.accelerator.current_device_index() if index is None else index

    def pin(batch: Any) -> Any:
        # A new thread would otherwise take memory on device 0, whichever this rank uses.
        with torch.accelerator.device_index(index):
            return pin_memory(batch)

    return pin


def to_device(batch: Any, device: Any) -> Any:
    """The copies are queued on the current stream, so the caller's work comes after them."""

    def move(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.to(device, non_blocking=value.is_pinned())
        return value.to(device) if callable(getattr(value, "to", None)) else value

    return _pytree.tree_map(move, batch)
