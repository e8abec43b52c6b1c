"""torch's default collation, with the same results, into a worker's buffers and in fewer steps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import collate

from .buffers import LARGE_BYTES, BatchBuffers
from .transport import is_plain_tensor


def stack_privately(tensors: Sequence[Any], **options: Any) -> Any:
    """For torch's `default_collate` in a worker, where its own takes memory from /dev/shm."""
    first = tensors[0]
    if first.layout is not torch.strided or first.is_nested:
        return collate.collate_tensor_fn(tensors, **options)  # It refuses them.
    return torch.stack(tensors, 0, out=first.new_empty((len(tensors), *first.shape)))


def avoid_dev_shm() -> None:
    functions = collate.default_collate_fn_map
    if functions[torch.Tensor] is collate.collate_tensor_fn:
        functions[torch.Tensor] = stack_privately


def is_default(collate_fn: Any) -> bool:
    """And the script has not changed what that does with the types that are handled here."""
    functions = collate.default_collate_fn_map
    return (
        getattr(collate_fn, "__globals__", None) is vars(collate)
        and collate_fn.__name__ == "default_collate"
        and functions.get(torch.Tensor) in (collate.collate_tensor_fn, stack_privately)
        and functions.get(np.ndarray) is collate.collate_numpy_array_fn
        and functions.get(int) is collate.collate_int_fn
        and not {tuple, list, dict} & functions.keys()
    )


def default_collate(values: Sequence[Any], buffers: BatchBuffers | None) -> Any:
    kind, first = type(values[0]), values[0]
    if kind in (tuple, list) and len({*map(type, values)}) == 1 == len({*map(len, values)}):
        return [default_collate(column, buffers) for column in zip(*values, strict=True)]
    if kind is torch.Tensor and buffers is None:
        return collate.default_collate_fn_map[kind](values)
    if kind is dict:
        return {key: default_collate([value[key] for value in values], buffers) for key in first}
    if kind is str and collate.default_collate_fn_map.get(str) is collate.collate_str_fn:
        return values
    if kind is int and len(set(map(type, values))) == 1:
        return torch.from_numpy(np.array(values, np.int64))
    if kind is np.ndarray and first.dtype.kind in "biufc" and first.dtype.isnative:
        stacked = _stack_arrays(values, buffers)
    elif buffers is not None and kind not in collate.default_collate_fn_map.keys() - {torch.Tensor}:
        stacked = _stack_tensors(values, buffers) if isinstance(first, torch.Tensor) else None
    else:
        stacked = None
    return collate.default_collate(values) if stacked is None else stacked


def _stack_arrays(arrays: Sequence[Any], buffers: BatchBuffers | None) -> Any:
    first = arrays[0]
    if first.ndim > 3 and not first.flags.c_contiguous:  # torch may keep their channels last.
        return None
    kind, dtype, shape = np.ndarray, first.dtype, first.shape
    if not all(type(one) is kind and one.dtype == dtype and one.shape == shape for one in arrays):
        return None
    memory = buffers.claim(len(arrays) * first.nbytes) if buffers else None
    batch = np.ndarray((len(arrays), *shape), dtype, memory)
    for row, array in enumerate(arrays):
        batch[row] = array
    return torch.from_numpy(batch)


def _stack_tensors(tensors: Sequence[Any], buffers: BatchBuffers) -> Any:
    first = tensors[0]
    if not is_plain_tensor(first) or len(tensors) * first.nbytes < LARGE_BYTES:
        return None
    kind, dtype, shape = type(first), first.dtype, first.shape
    if not all(type(t) is kind and t.dtype is dtype and t.shape == shape for t in tensors):
        return None
    if first.ndim > 3 and not first.is_contiguous() and torch.utils.data.get_worker_info() is None:
        return None  # With no workers, torch may keep their channels last.
    addresses = [tensor.data_ptr() if tensor.is_contiguous() else 0 for tensor in tensors]
    if (found := buffers.for_stack(addresses, first.nbytes)) is None:
        return None
    memory, there = found
    out = torch.frombuffer(memory, dtype=dtype).view(len(tensors), *shape)
    if not there:
        torch.stack(tensors, out=out)
    else:
        for row in set(range(len(tensors))).difference(there):
            out[row].copy_(tensors[row])
    return out
