"""The same arguments give what torch's DataLoader gives."""

import asyncio
import dataclasses
import inspect
import os
import pickle
import subprocess
import sys
import threading

import numpy as np
import psutil
import pytest
import torch
import trio
from torch.utils import data
from torchvision import tv_tensors

import asyncreader as ar
from asyncreader_torch import DataLoader

from .data import Batched, Faulty, Keyed, Nested, Stream, Who, mark, same

TABLE = data.TensorDataset(torch.randn(23, 900).bfloat16(), torch.arange(23))


def seeded():
    return torch.Generator().manual_seed(5)


def unusual(samples):
    boxes = tv_tensors.BoundingBoxes(torch.ones(2, 4), format="XYWH", canvas_size=(9, 9))
    return (
        [sample["turned"][: 10 * sample["pair"].left] for sample in samples],
        {"arrays": [sample["array"][::2] for sample in samples], "boxes": boxes, "none": None},
        torch.eye(3).to_sparse(),
        torch.arange(3).expand(5000, 3),
    )


CASES = {
    "defaults": lambda: (Nested(), {}),
    "batches": lambda: (Nested(), {"batch_size": 5}),
    "drop_last": lambda: (Nested(), {"batch_size": 5, "drop_last": True}),
    "shuffle": lambda: (Nested(), {"batch_size": 5, "shuffle": True}),
    "generator": lambda: (Nested(), {"batch_size": 5, "shuffle": True, "generator": seeded()}),
    "unbatched": lambda: (Nested(), {"batch_size": None}),
    "unbatched rows": lambda: (TABLE, {"batch_size": None, "shuffle": True}),
    "weighted": lambda: (
        Nested(),
        {"batch_size": 4, "sampler": data.WeightedRandomSampler(range(23), 10)},
    ),
    "distributed": lambda: (TABLE, {"sampler": data.DistributedSampler(TABLE, 3, 1)}),
    "tensor of keys": lambda: (TABLE, {"batch_sampler": torch.tensor([[3, -1], [2, 2]])}),
    "any keys": lambda: (Keyed(), {"batch_size": 2, "sampler": ["a", (1, 2.5), None]}),
    "batch_sampler": lambda: (Nested(), {"batch_sampler": [[4, 2], [7], [1, 1, 22]]}),
    "empty step": lambda: (range(5), {"batch_sampler": [[1], [], [2]], "collate_fn": tuple}),
    "sampler of batches": lambda: (
        TABLE,
        {"batch_size": None, "sampler": data.BatchSampler(range(23), 4, False)},
    ),
    "collate_fn": lambda: (Nested(), {"batch_size": 6, "collate_fn": unusual}),
    "collate_fn gives None": lambda: (range(4), {"batch_size": 2, "collate_fn": lambda _: None}),
    "__getitems__": lambda: (Batched(), {"batch_size": 4, "collate_fn": lambda batch: batch}),
    "subset": lambda: (data.Subset(Batched(), [9, 1, 4]), {"batch_size": 2, "collate_fn": dict}),
    "tensors": lambda: (TABLE, {"batch_size": 11, "shuffle": True}),
    "mixed dtypes": lambda: ([torch.rand(9000), torch.ones(9000).int()] * 6, {"batch_size": 2}),
    "odd arrays": lambda: (
        [(np.ones((), "i2"), np.ones(3, "f8")[::2], 1), (np.ones((), "i2"), np.ones(2, "f4"), 2.5)],
        {"batch_size": 2},
    ),
    "empty": lambda: ([], {"batch_size": 2}),
    "worker info": lambda: (Who(), {"batch_size": 2, "worker_init_fn": mark}),
    "iterable": lambda: (Stream(), {"batch_size": 3}),
    "iterable, drop_last": lambda: (Stream(), {"batch_size": 3, "drop_last": True}),
    "iterable, unbatched": lambda: (Stream(), {"batch_size": None}),
    "no meaning here": lambda: (TABLE, {"batch_size": 4, "pin_memory": True}),
}
WITH_WORKERS = {
    "persistent": lambda: (TABLE, {"batch_size": 5, "shuffle": True, "persistent_workers": True}),
    "persistent iterable": lambda: (Stream(), {"batch_size": 5, "persistent_workers": True}),
    "tuned": lambda: (
        TABLE,
        {"prefetch_factor": 1, "timeout": 60, "multiprocessing_context": "fork"},
    ),
}


@pytest.mark.filterwarnings("ignore:.*(pin_memory|Length of IterableDataset|fork)")
@pytest.mark.parametrize(
    ("case", "workers"), [(c, w) for c in CASES for w in (0, 2)] + [(c, 2) for c in WITH_WORKERS]
)
def test_two_epochs_equal_torchs(ours, case, workers):
    results = []
    for build in (ours, data.DataLoader):
        torch.manual_seed(1)
        dataset, options = (CASES | WITH_WORKERS)[case]()
        loader = build(dataset, num_workers=workers, **options)
        names = "batch_size", "drop_last", "num_workers", "prefetch_factor", "timeout"
        attributes = [getattr(loader, name) for name in names]
        results.append([list(loader), list(loader), len(loader), attributes, torch.rand(1)])
    same(*results)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_data_pipe_is_shuffled_anew_and_sharded_once(ours, workers):
    pipe = data.datapipes.iter.IterableWrapper(range(20)).shuffle().sharding_filter()
    loader = ours(pipe, None, num_workers=workers)
    first, second = list(loader), list(loader)
    assert sorted(first) == sorted(second) == list(range(20)) and first != second


def test_it_takes_torchs_arguments_in_torchs_order():
    def described(kind):
        return [(p.name, p.default, p.kind) for p in inspect.signature(kind).parameters.values()]

    theirs = described(data.DataLoader)
    assert described(DataLoader)[: len(theirs)] == theirs
    assert isinstance(DataLoader[int]([1]), data.DataLoader)
    with pytest.raises(ValueError, match="mutually exclusive"):
        DataLoader([1], shuffle=True, sampler=[0])


def is_in_the_arena(tensor):
    with open("/proc/self/maps") as maps:
        ranges = [line.split()[0].split("-") for line in maps if "memfd" in line]
    return any(int(start, 16) <= tensor.data_ptr() < int(end, 16) for start, end in ranges)


def test_large_tensors_are_not_copied_and_stay_intact(ours):
    before = set(os.listdir("/dev/shm"))
    loader = ours(Nested(), batch_size=4, num_workers=2)
    list(loader)  # It learns their sizes.
    kept = [batch["half"] for batch in loader]
    list(loader)
    assert all(map(is_in_the_arena, kept))
    same(kept, [batch["half"] for batch in data.DataLoader(Nested(), batch_size=4)])
    assert set(os.listdir("/dev/shm")) <= before


def test_workers_see_changes_between_epochs_unless_they_are_persistent(ours):
    for persistent, expected in ((False, 9), (True, 0)):
        values = torch.zeros(4, 9000)
        loader = ours(list(values), num_workers=2, persistent_workers=persistent)
        list(loader)
        values += 9
        assert {batch.max().item() for batch in loader} == {expected}


def test_a_shared_tensor_reaches_persistent_workers(ours):
    epoch = torch.zeros(1).share_memory_()
    loader = ours([epoch], num_workers=2, persistent_workers=True)
    assert [next(iter(loader)).item() for _ in range(2) if epoch.add_(1)] == [1, 2]


def test_a_worker_that_writes_to_its_data_set_changes_no_other_copy(ours):
    class Writes:
        values = torch.zeros(9000)

        def __getitem__(self, index):
            return self.values.add_(1)[0].item()

    assert list(ours(Writes(), None, sampler=range(4), num_workers=2)) == [1, 1, 2, 2]
    assert not Writes.values.any()


def test_a_mapped_file_is_mapped_again_and_not_copied(ours, tmp_path):
    np.save(tmp_path / "rows.npy", np.arange(40).reshape(4, 10))
    rows = np.load(tmp_path / "rows.npy", mmap_mode="r")

    class Mapped:
        def __getitem__(self, index):
            return rows[index].tolist(), str(rows.filename)

    [(row, name)] = ours(Mapped(), None, sampler=[2], num_workers=2)
    assert (row, name) == (list(range(20, 30)), str(tmp_path / "rows.npy"))


def test_the_scripts_classes_and_settings_hold_in_workers(ours, monkeypatch):
    @dataclasses.dataclass
    class Box:
        value: object

    def collate(boxes, **_):
        return Box(torch.tensor([box.value for box in boxes]))

    monkeypatch.setitem(data._utils.collate.default_collate_fn_map, Box, collate)
    method = Box.__eq__
    torch.set_default_dtype(torch.float64)
    try:
        [batch] = ours([Box(1.0), Box(2.0)], batch_size=2, num_workers=2)
    finally:
        torch.set_default_dtype(torch.float32)
    assert type(batch) is Box and Box.__eq__ is method
    same(batch.value, torch.tensor([1.0, 2.0], dtype=torch.float64))


@pytest.mark.parametrize("workers", [0, 2])
def test_passes_do_not_disturb_each_other(ours, workers):
    for dataset in (range(29), Stream()):
        loader = ours(dataset, batch_size=4, num_workers=workers)
        expected, seen = list(loader), []
        for batch in loader:
            seen.append(batch)
            same(next(iter(loader)), expected[0])
        same(seen, expected)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("run", [lambda main: asyncio.run(main()), trio.run])
def test_async_for(ours, workers, run):
    loader = ours(Nested(), batch_size=5, num_workers=workers)

    async def main():
        return [batch async for batch in loader]

    same(run(main), list(loader))


def test_a_cancelled_wait_loses_no_batch(ours):
    async def main():
        batches, seen, cancelled = aiter(ours(Faulty(3, sleeps={1: 0.3}), num_workers=2)), [], 0
        while len(seen) < 3:
            try:
                seen += (await asyncio.wait_for(anext(batches), 0.05)).tolist()
            except TimeoutError:
                cancelled += 1
        return seen, cancelled > 0

    assert asyncio.run(main()) == ([0, 1, 2], True)


def test_device_moves_every_tensor():
    batch = next(iter(DataLoader(Nested(), batch_size=2, device="meta")))
    assert batch["half"].is_meta and batch["pair"].left.is_meta and batch["rest"][4][0].is_meta
    assert batch["rest"][0] == ("name 0", "name 1")


@pytest.mark.parametrize("workers", [0, 2])
def test_pin_memory_calls_a_batchs_own_method(ours, workers, monkeypatch):
    """There is no accelerator here, so torch is told that there is."""

    class Pinnable(list):
        def pin_memory(self):
            return ["pinned", *self]

    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: None)
    loader = ours(range(2), 2, num_workers=workers, collate_fn=Pinnable, pin_memory=True)
    assert list(loader) == [["pinned", 0, 1]]


def test_what_cannot_be_pickled_is_refused_with_a_way_out(ours):
    with pytest.raises(ar.ConfigError, match=r"cannot be pickled.*lock.*num_workers=0"):
        list(ours([threading.Lock()], num_workers=2))


def test_a_loader_in_use_can_be_pickled(ours):
    loader = ours(TABLE, batch_size=4, num_workers=2)
    batches = list(loader)
    copy = pickle.loads(pickle.dumps(loader))
    copy.num_workers = 0
    same(list(copy), batches)


SCRIPT = """
import os, psutil
from asyncreader_torch import DataLoader

class Pids:
    def __len__(self):
        return 4
    def __getitem__(self, index):
        return os.getpid()

def pids(loader):
    return {int(batch) for batch in loader}

loader = DataLoader(Pids(), num_workers=1)
assert not psutil.Process().children()
[first] = pids(loader)
assert pids(loader) == {first}
worker = psutil.Process(first)
next(iter(loader))
del loader
worker.wait(5)
loader = DataLoader(Pids(), num_workers=1)
print(int(next(batches := iter(loader))))
"""


def test_workers_start_at_the_first_pass_and_end_with_the_loader_or_the_process():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert not psutil.pid_exists(int(done.stdout))
