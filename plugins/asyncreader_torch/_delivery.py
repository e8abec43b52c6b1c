"""A batch's last steps: pinned memory, and the device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree
from torch.utils.data._utils.pin_memory import pin_memory

from ._arguments import LoaderArguments


def pinner(arguments: LoaderArguments) -> Callable[[Any], Any] | None:
    """What pins a batch, on any thread. As in torch, nothing does without an accelerator."""
    device = arguments.added.device
    to_cuda = device is not None and device.type == "cuda"
    if not (arguments.pin_memory or to_cuda):
        return None
    accelerator = getattr(torch, "accelerator", None)
    if accelerator is not None and hasattr(accelerator, "device_index"):  # From torch 2.8 on.
        if not accelerator.is_available() or accelerator.current_accelerator().type == "mps":
            return None
        current, on_device = accelerator.current_device_index, accelerator.device_index
    elif torch.cuda.is_available():
        current, on_device = torch.cuda.current_device, torch.cuda.device
    else:
        return None
    index = device.index if to_cuda and device.index is not None else current()

    def pin(batch: Any) -> Any:
        # A new thread would otherwise take memory on device 0, whichever this rank uses.
        with on_device(index):
            return pin_memory(batch)

    return pin


def to_device(batch: Any, device: Any) -> Any:
    """The copies are queued on the current stream, so the caller's work comes after them."""

    def move(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.to(device, non_blocking=value.is_pinned())
        return value.to(device) if callable(getattr(value, "to", None)) else value

    return _pytree.tree_map(move, batch)
