"""torch's default collation, with the same results, into a worker's rooms and in fewer steps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import collate

from ._transport import Rooms

_STOCK = {
    torch.Tensor: collate.collate_tensor_fn,
    np.ndarray: collate.collate_numpy_array_fn,
    int: collate.collate_int_fn,
}


def is_default(collate_fn: Any) -> bool:
    """And the script has not changed what that does with the types that are handled here."""
    functions = collate.default_collate_fn_map
    return (
        collate_fn is collate.default_collate
        and all(functions[kind] is function for kind, function in _STOCK.items())
        and not {tuple, dict} & functions.keys()
    )


def default_collate(values: Sequence[Any], rooms: Rooms) -> Any:
    first = values[0]
    if (kind := type(first)) is torch.Tensor:
        return stack(values, rooms)
    if kind is tuple and len(set(map(len, values))) == 1:
        return [default_collate(column, rooms) for column in zip(*values, strict=False)]
    if kind is dict:
        return {key: default_collate([value[key] for value in values], rooms) for key in first}
    if kind is int and len(set(map(type, values))) == 1:
        return torch.from_numpy(np.array(values, np.int64))
    is_numeric = kind is np.ndarray and first.dtype.kind in "biufc" and first.dtype.isnative
    if is_numeric and all(
        type(value) is kind and value.dtype == first.dtype and value.shape == first.shape
        for value in values
    ):
        batch = rooms.empty((len(values), *first.shape), first.dtype)
        batch[...] = values
        return torch.from_numpy(batch)
    return collate.default_collate(values)


def stack(tensors: Sequence[Any], rooms: Rooms) -> Any:
    """In a worker, torch's own would take memory from /dev/shm."""
    first = tensors[0]
    if first.layout is not torch.strided or first.is_nested:
        return collate.collate_tensor_fn(tensors)  # It refuses them.
    nbytes = len(tensors) * first.nbytes
    if not (rooms.has_one_for(nbytes) and _fit_a_room(tensors)):
        return torch.stack(tensors)
    out = torch.frombuffer(rooms.claim(nbytes), dtype=first.dtype).view(len(tensors), *first.shape)
    return torch.stack(tensors, out=out)


def _fit_a_room(tensors: Sequence[Any]) -> bool:
    """Otherwise stacking promotes, or keeps something that a tensor in a room would lack."""
    first = tensors[0]
    if not first.is_cpu or first.is_quantized:
        return False
    return all(tensor.dtype is first.dtype and not tensor.requires_grad for tensor in tensors)
