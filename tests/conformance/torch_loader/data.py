"""Data sets for several tests. `stored_states.py` has digests of some, so keep what they give."""

import collections
import os
import random
import signal
import time

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset, get_worker_info

Pair = collections.namedtuple("Pair", "left right")


def same(ours, theirs):
    """In nesting, types, dtypes and bits."""
    assert type(ours) is type(theirs)
    if isinstance(ours, torch.Tensor):
        assert (ours.dtype, ours.layout) == (theirs.dtype, theirs.layout)
        assert torch.equal(ours.to_dense(), theirs.to_dense())
        assert ours.is_sparse or ours.is_contiguous() == theirs.is_contiguous()
        assert vars(ours) == vars(theirs)
    elif isinstance(ours, np.ndarray):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    elif isinstance(ours, dict):
        assert list(ours) == list(theirs)
        same(list(ours.values()), list(theirs.values()))
    elif isinstance(ours, list | tuple):
        for one, other in zip(ours, theirs, strict=True):
            same(one, other)
    else:
        assert ours == theirs, (ours, theirs)


class Nested(Dataset):
    def __len__(self):
        return 23

    def __getitem__(self, index):
        index = int(index)
        return {
            "half": torch.full((70, 70), index / 7, dtype=torch.bfloat16),
            "turned": torch.arange(index, index + 6000.0).view(60, 100).T,
            "array": np.full((50, 50), index, np.int16),
            "pair": Pair(index, index / 3),
            "rest": [
                f"name {index}",
                b"raw",
                index % 2 == 0,
                np.float32(index),
                (1j * torch.ones(2),),
            ],
            "ordered": collections.OrderedDict(empty=torch.zeros(0, 4), flag=torch.tensor(True)),
        }


class Keyed(Dataset):
    def __getitem__(self, key):
        return repr(key)


class Batched(Dataset):
    """Gives a whole batch, which only works with a collate_fn that leaves it alone."""

    def __init__(self, bad=()):
        self.bad = set(bad)

    def __len__(self):
        return 10

    def __getitem__(self, index):
        raise AssertionError("__getitems__ was passed over")

    def __getitems__(self, indices):
        if self.bad.intersection(indices):
            raise ValueError("unreadable")
        return {"x": torch.tensor(indices) * 2}


class Who(Dataset):
    mark = None

    def __len__(self):
        return 12

    def __getitem__(self, index):
        info = get_worker_info()
        return (index, info.id, info.num_workers, info.seed, self.mark) if info else index


def mark(worker_id):
    get_worker_info().dataset.mark = (worker_id, torch.initial_seed(), random.random())


class Stream(IterableDataset):
    """Its workers' shares differ in length."""

    def __len__(self):
        return 29

    def __iter__(self):
        info = get_worker_info()
        return iter(range(29) if info is None else (range(7), range(7, 29))[info.id])


class ShuffledStream(IterableDataset):
    def __init__(self, dies_once=None):
        self.dies_once = dies_once

    def __iter__(self):
        info = get_worker_info()
        share = list(range(40))[info.id :: info.num_workers] if info else list(range(40))
        while share:
            value = share.pop(random.randrange(len(share)))
            if value == 11:
                die_once(self.dies_once)
            yield value, torch.rand(())


def die_once(marker):
    if marker is not None and not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)


class Noisy(Dataset):
    """Draws from every kind of generator."""

    def __init__(self, dies_once=None):
        self.own = [np.random.default_rng(0), np.random.RandomState(0), random.Random(0)]
        self.own_torch, self.dies_once = torch.Generator().manual_seed(0), dies_once

    def __len__(self):
        return 26

    def __getitem__(self, index):
        if index == 11:
            die_once(self.dies_once)
        draws = [source.random() for source in (random, np.random, *self.own)]
        draws += [torch.rand((), dtype=torch.float64, generator=g) for g in (None, self.own_torch)]
        return index, torch.tensor(draws, dtype=torch.float64)


class Counted:
    is_fork = False  # A spawned worker imports this module anew.

    def __init__(self, epoch):
        self.epoch, Counted.is_fork = epoch, True

    def __len__(self):
        return 1

    def __getitem__(self, index):
        return self.epoch.value, self.is_fork


class Faulty:
    def __init__(self, size=12, raises=(), sleeps=()):
        self.size, self.raises, self.sleeps = size, raises, sleeps

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        if index in self.raises:
            raise ValueError(f"bad {index}")
        if index in self.sleeps:
            time.sleep(self.sleeps[index])
        return index
