"""Finds the data sets that can be loaded in a faster way than by calling them. Exact types only."""

from __future__ import annotations

import bisect
import operator
import os
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from asyncreader import sources

from ._collate import is_default
from ._photos import Chain, Photos, PhotoWork
from ._work import MapWork


class _NotRecognised(Exception):
    pass


def recognise(work: MapWork, loader: Any) -> tuple[MapWork, bool]:
    """The work, or a faster equal of it, and whether that needs torch."""
    try:
        if _is_table(loader):
            rows = _Rows(loader.dataset)
            return MapWork(rows, list, True, work.on_error, work.keeps_step, True, True), True
        chains = {key: chain for key, (chain, _) in _chains(loader).items()}
    except _NotRecognised:
        return work, True
    photos = _photos(loader.dataset, chains)
    fast = PhotoWork(
        photos, work.collate, work.batched, work.on_error, work.keeps_step, False, True
    )
    plain = work.collate is None and {int}.issuperset(map(type, photos.targets))
    return fast, not plain or any(chain.needs_torch for chain in photos.chains)


def explain(loader: Any) -> str:
    try:
        if _is_table(loader):
            return "Sped up: each tensor is indexed once for a whole batch."
        return "\n".join(dict.fromkeys(account for _, account in _chains(loader).values()))
    except _NotRecognised as reason:
        return f"Nothing is sped up: {reason}."


def locate_file(dataset: Any, key: Any) -> str | None:
    """A sample's file, for messages."""
    try:
        return sources.Dataset((found := _locate(dataset, key))[0]).locate(found[1])
    except Exception:  # A message lacks its file, rather than the failure its message.
        return None


def _leaves(dataset: Any) -> Iterator[Any]:
    if type(dataset) is Subset:
        yield from _leaves(dataset.dataset)
    elif type(dataset) is ConcatDataset:
        for part in dataset.datasets:
            yield from _leaves(part)
    else:
        yield dataset


def _locate(dataset: Any, index: Any) -> tuple[Any, Any]:
    """The leaf that holds a sample, and its index there."""
    if type(dataset) is Subset:
        return _locate(dataset.dataset, dataset.indices[index])
    if type(dataset) is not ConcatDataset:
        return dataset, index
    index, ends = range(len(dataset))[index], dataset.cumulative_sizes
    part = bisect.bisect_right(ends, index)
    return _locate(dataset.datasets[part], index - (ends[part - 1] if part else 0))


def _is_table(loader: Any) -> bool:
    if not loader.speed_up:
        raise _NotRecognised("speed_up is False")
    if _may_change_dataset(loader):
        raise _NotRecognised("worker_init_fn may change the data set")
    dataset = loader.dataset
    return (
        type(dataset) is TensorDataset
        and loader.batch_sampler is not None
        and is_default(loader.collate_fn)
        and all(type(t) is torch.Tensor and t.layout is torch.strided for t in dataset.tensors)
    )


def _may_change_dataset(loader: Any) -> bool:
    """A worker reaches its copy through `get_worker_info().dataset`."""
    function: Any = loader.worker_init_fn if loader.num_workers else None
    while hasattr(function, "func"):  # A partial.
        function = function.func
    code = getattr(function, "__code__", None)
    return function is not None and (code is None or "dataset" in code.co_names)


class _Rows:
    def __init__(self, dataset: TensorDataset) -> None:
        self._tensors = dataset.tensors

    def __getitems__(self, keys: Any) -> list[Any]:
        rows = torch.from_numpy(np.array([*map(operator.index, keys)], np.int64))
        return [tensor[rows] for tensor in self._tensors]


def _chains(loader: Any) -> dict[int, tuple[Chain, str]]:
    """For each folder, by its `id`: its chain, and an account of it."""
    chains = {}
    folders = sys.modules.get("torchvision.datasets.folder")
    for leaf in _leaves(loader.dataset):
        if folders is None or type(leaf) not in (folders.ImageFolder, folders.DatasetFolder):
            raise _NotRecognised(f"{type(leaf).__name__} is not torchvision's ImageFolder itself")
        by_pillow = sys.modules["torchvision"].get_image_backend() == "PIL"
        if leaf.loader not in (folders.pil_loader, by_pillow and folders.default_loader):
            raise _NotRecognised("the folder has a loader of its own")
        from ._torchvision import plan  # Only now is torchvision known to be there.

        chain, account = plan(leaf.transform, leaf.target_transform)
        if chain is None:
            raise _NotRecognised(account)
        chains[id(leaf)] = chain, account
    return chains


def _photos(dataset: Any, chains: dict[int, Chain]) -> Photos:
    numbers = {key: number for number, key in enumerate(chains)}
    paths, targets, of_each = [], [], []
    for index in range(len(dataset)):
        leaf, place = _locate(dataset, index)
        path, target = leaf.samples[place]
        paths.append(os.fsencode(path))
        targets.append(target)
        of_each.append(numbers[id(leaf)])
    ends = np.cumsum([0, *map(len, paths)], dtype=np.int64)
    joined = np.frombuffer(b"".join(paths), np.uint8)
    return Photos(joined, ends, targets, np.array(of_each, np.int32), list(chains.values()))
