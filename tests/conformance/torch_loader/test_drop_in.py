"""The same arguments give what torch's DataLoader gives."""

import asyncio
import dataclasses
import functools
import inspect
import itertools
import multiprocessing
import os
import pickle
import random
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest
import torch
import trio
from torch.utils import data
from torchvision import tv_tensors

from asyncreader_torch import DataLoader

from .data import (
    Batched,
    Counted,
    Faulty,
    Keyed,
    Nested,
    Noisy,
    ShuffledStream,
    Stream,
    Who,
    mark,
    same,
)

TABLE = data.TensorDataset(torch.randn(23, 900).bfloat16(), torch.arange(23))


def seeded():
    return torch.Generator().manual_seed(5)


def unusual(samples):
    boxes = tv_tensors.BoundingBoxes(torch.ones(2, 4), format="XYWH", canvas_size=(9, 9))
    return (
        [sample["turned"][: 10 * sample["pair"].left] for sample in samples],
        {"arrays": [sample["array"][::2] for sample in samples], "boxes": boxes, "none": None},
        torch.__version__ >= "2.3" and torch.eye(3).to_sparse(),  # Older workers hang on it.
        torch.arange(3).expand(5000, 3),
    )


def pipe():
    return data.datapipes.iter.IterableWrapper(range(20)).shuffle().sharding_filter().map(abs)


class EagerPairs:
    def __len__(self):
        return 5

    def __iter__(self):
        return iter(torch.randperm(10).view(5, 2).tolist())


class LazyKeys:
    def __len__(self):
        return 9

    def __iter__(self):
        return (random.randrange(26) for _ in range(9))


def script(loader):
    """It draws while it reads, and leaves a pass early."""
    batches = iter(loader)
    seen = [torch.rand(1), *((batch, random.random()) for batch in batches)]
    seen += [*itertools.islice(loader, 1), *loader]
    return [seen, torch.rand(1), np.random.random()]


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
    "draws": lambda: (Noisy(), {"batch_size": 4, "shuffle": True}),
    "a stream's draws": lambda: (ShuffledStream(), {"batch_size": 4}),
    "seeded by the script": lambda: (Noisy(), {"batch_size": 4, "worker_init_fn": np.random.seed}),
    "eager sampler": lambda: (range(10), {"batch_sampler": EagerPairs()}),
    "lazy sampler": lambda: (Noisy(), {"sampler": LazyKeys()}),
    "transposed table": lambda: (data.TensorDataset(torch.rand(5, 9).T), {"batch_size": 4}),
    "pipe": lambda: (pipe(), {"batch_size": 3, "shuffle": True}),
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
    "persistent draws": lambda: (Noisy(), {"batch_size": 5, "persistent_workers": True}),
    "persistent stream": lambda: (ShuffledStream(), {"batch_size": 5, "persistent_workers": True}),
    "persistent pipe": lambda: (pipe(), {"batch_size": 3, "persistent_workers": True}),
    "tuned": lambda: (
        TABLE,
        {"prefetch_factor": 1, "timeout": 60, "multiprocessing_context": "fork"},
    ),
}


@pytest.mark.filterwarnings("ignore:.*(pin_memory|Length of IterableDataset|fork)")
@pytest.mark.parametrize(
    ("case", "workers"), [(c, w) for c in CASES for w in (0, 2)] + [(c, 2) for c in WITH_WORKERS]
)
def test_a_script_gets_what_torch_gives_it(case, workers):
    results = []
    for build in (DataLoader, data.DataLoader):
        torch.manual_seed(1), random.seed(1), np.random.seed(1)
        dataset, options = (CASES | WITH_WORKERS)[case]()
        loader = build(dataset, num_workers=workers, **options)
        names = "batch_size", "drop_last", "num_workers", "prefetch_factor", "timeout"
        attributes = [getattr(loader, name) for name in names]
        length = "no length" if isinstance(dataset, ShuffledStream) else len(loader)
        results.append([script(loader), length, attributes])
    same(*results)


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


def test_large_tensors_are_not_copied_and_stay_intact():
    def files_left():
        before = set(os.listdir("/dev/shm"))
        loader = DataLoader(Nested(), batch_size=4, num_workers=2)
        list(loader)  # It learns their sizes.
        kept = [batch["half"] for batch in loader]
        list(loader)
        assert all(map(is_in_the_arena, kept))
        same(kept, [batch["half"] for batch in data.DataLoader(Nested(), batch_size=4)])
        return set(os.listdir("/dev/shm")) - before

    # Other programs make files there now and then. A loader that did would do so every time.
    assert not all(files_left() for _ in range(5))


def test_a_first_batch_that_is_large_arrives_in_shared_memory_too():
    rows = torch.rand(8, 200_000)
    batches = list(DataLoader(list(rows), batch_size=2, num_workers=2))
    assert all(map(is_in_the_arena, batches)) and torch.equal(torch.cat(batches), rows)


@pytest.mark.parametrize("length", [5, 50_000])
def test_views_stay_views_and_arrays_arrive_writeable(length):
    def with_views(rows):
        whole, array = torch.stack(rows), np.arange(length)
        array.flags.writeable = False
        return whole, whole[:, 0], array

    def changed(kind):
        rows = list(torch.ones(6, length))
        for whole, column, array in kind(rows, 2, num_workers=1, collate_fn=with_views):
            whole += 1
            array += 1
            yield column, array

    same(list(changed(DataLoader)), list(changed(data.DataLoader)))


def test_multiprocessing_gives_each_worker_of_each_pass_its_own_number():
    def number(_):
        process = multiprocessing.current_process()
        return process._identity[0], process.name.rpartition("-")[2]

    loader = DataLoader(range(2), num_workers=2, collate_fn=number)
    numbers = [*loader, *loader]
    assert len(set(numbers)) == 4 and all(str(number) == name for number, name in numbers)


def test_a_worker_closes_its_generator_and_sends_what_it_has_queued_before_it_ends():
    queue, received = multiprocessing.Queue(), []

    class Logs(data.IterableDataset):
        def __iter__(self):
            try:
                yield from range(99)
            finally:
                for line in [*["closed" * 9999] * 20, None]:
                    queue.put(line)

    listener = threading.Thread(target=lambda: received.extend(iter(queue.get, None)), daemon=True)
    listener.start()
    batches = iter(loader := DataLoader(Logs(), num_workers=1))
    next(batches)
    loader.close()
    listener.join(10)
    assert len(received) == 20


@pytest.mark.parametrize("is_awaited", [False, True])
def test_a_pass_ends_only_when_a_slow_listener_has_what_its_workers_queued(is_awaited):
    queue, received = multiprocessing.Queue(), []

    def listen():
        queue.get()
        time.sleep(1.5)  # Longer than a loader that is closed would wait.
        received.extend(queue.get() for _ in range(9))

    async def awaited(loader):
        return [batch async for batch in loader]

    (listener := threading.Thread(target=listen, daemon=True)).start()
    loader = DataLoader(range(10), num_workers=1, collate_fn=lambda _: queue.put(bytes(100_000)))
    assert len(asyncio.run(awaited(loader)) if is_awaited else list(loader)) == 10
    listener.join(10)
    assert len(received) == 9


@pytest.mark.parametrize(("closes", "seconds"), [(True, 0.2), (False, 1.5)])
def test_a_pass_that_is_left_does_not_kill_a_worker_that_holds_the_scripts_lock(closes, seconds):
    lock, is_held = multiprocessing.Lock(), multiprocessing.Event()

    def slowly(keys):
        with lock:
            is_held.set()
            time.sleep(seconds)

    batches = iter(loader := DataLoader(range(9), num_workers=1, collate_fn=slowly))
    assert is_held.wait(30)
    if closes:
        loader.close()
    del batches
    assert lock.acquire(timeout=10)


def test_closing_waits_for_persistent_workers():
    options = {"num_workers": 2, "persistent_workers": True, "collate_fn": lambda _: os.getpid()}
    workers = list(loader := DataLoader(range(2), **options))
    loader.close()
    assert not any(os.path.exists(f"/proc/{pid}") for pid in workers)


def test_ctrl_c_during_the_fork_does_not_hang_the_pass():
    script = """
import ctypes, functools, os, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
once = map(getattr(ctypes.CDLL(None), "raise"), [int(signal.SIGINT)])
os.register_at_fork(after_in_parent=functools.partial(next, once, None))  # Before logging's hook.
from asyncreader_torch import DataLoader
try:
    assert len(list(DataLoader(range(8), num_workers=1, multiprocessing_context="fork"))) == 8
except KeyboardInterrupt:
    pass
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_workers_see_changes_between_epochs_unless_they_are_persistent():
    for persistent, expected in ((False, 9), (True, 0)):
        values = torch.zeros(4, 9000)
        loader = DataLoader(list(values), num_workers=2, persistent_workers=persistent)
        list(loader)
        values += 9
        assert {batch.max().item() for batch in loader} == {expected}


def test_a_shared_tensor_reaches_persistent_workers():
    epoch = torch.zeros(1).share_memory_()
    loader = DataLoader([epoch], num_workers=2, persistent_workers=True)
    assert [next(iter(loader)).item() for _ in range(2) if epoch.add_(1)] == [1, 2]


def test_a_worker_that_writes_to_its_data_set_changes_no_other_copy():
    class Writes:
        values = torch.zeros(9000)

        def __getitem__(self, index):
            return self.values.add_(1)[0].item()

    assert list(DataLoader(Writes(), None, sampler=range(4), num_workers=2)) == [1, 1, 2, 2]
    assert not Writes.values.any()


@pytest.mark.parametrize("context", ["fork", "spawn", "forkserver"])
def test_workers_share_what_multiprocessing_shares(context):
    dataset = Counted(multiprocessing.get_context(context).Value("i", 0))
    loader = DataLoader(
        dataset, num_workers=1, multiprocessing_context=context, persistent_workers=True
    )
    for epoch in (3, 4):
        dataset.epoch.value = epoch
        assert [(n.item(), is_fork.item()) for n, is_fork in loader] == [(epoch, context == "fork")]


def test_forked_workers_see_the_script_as_it_is_when_the_pass_begins():
    settings, lock = {"scale": 10}, threading.Lock()

    class Scaled:
        @functools.lru_cache  # noqa: B019
        def __getitem__(self, index):
            with lock:
                return index * settings["scale"]

    batches = iter(DataLoader(Scaled(), sampler=range(9), num_workers=2))
    settings["scale"] = 0
    assert [batch.item() for batch in batches] == list(range(0, 90, 10))


@pytest.mark.parametrize("where", ["data set", "collate_fn"])
def test_what_default_collate_gave_keeps_its_values(where):
    kept = {}

    def clip(video):
        if video not in kept:
            kept[video] = data.default_collate([torch.full((3, 64, 64), float(video))] * 4)
        return kept[video], video

    class Clips:
        def __getitem__(self, index):
            return clip(index % 8)

    if where == "data set":
        loader = DataLoader(Clips(), sampler=range(64), num_workers=1)
    else:
        loader = DataLoader(range(64), None, num_workers=1, collate_fn=lambda n: clip(n % 8))
    for clips, video in loader:
        assert (clips == video).all()
        clips.fill_(-1)


def test_a_batch_that_other_workers_have_inherited_keeps_its_values():
    source = DataLoader([torch.full((9000,), float(n)) for n in range(40)], 1, num_workers=1)
    batches = iter(source)
    dataset = [next(itertools.islice(batches, 4, None))]
    inheriting = DataLoader(dataset, num_workers=1, persistent_workers=True)
    list(inheriting)
    dataset[0] = None
    list(batches)
    assert next(iter(inheriting)).unique().tolist() == [4]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_subclass_may_repeat_its_sampler_and_keep_its_iterator(workers):
    class Endless(DataLoader):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            object.__setattr__(self, "batch_sampler", itertools.cycle(self.batch_sampler))
            self.seed, self.device = "its own", "names"
            self.iterator = self._get_iterator()

    loader = Endless(Faulty(4, raises={1}), 4, num_workers=workers, on_error="skip")
    assert [next(loader.iterator).tolist() for _ in range(3)] == [[0, 2, 3]] * 3
    loader.close()


def test_out_of_order_a_slow_batch_holds_up_no_other():
    may_end = multiprocessing.Event()

    class FirstIsSlow:
        def __getitem__(self, index):
            return index if index or may_end.wait(60) else None

    def build():
        return DataLoader(FirstIsSlow(), sampler=range(12), num_workers=2, in_order=False)

    batches = iter(loader := build())
    seen = [next(batches).item() for _ in range(6)]
    state = loader.state_dict()
    may_end.set()
    (resumed := build()).load_state_dict(state)
    assert 0 not in seen
    for rest in (batches, resumed):
        assert sorted(seen + [batch.item() for batch in rest]) == list(range(12))


def test_an_iterable_that_is_longer_than_it_says_is_warned_of():
    class Unshared(data.IterableDataset):
        def __len__(self):
            return 3

        def __iter__(self):
            return iter(range(3))

    assert len(loader := DataLoader(Unshared(), num_workers=2)) == 3
    with pytest.warns(UserWarning, match="was reported to be 3"):
        assert len(list(loader)) == 6


def test_the_scripts_classes_and_settings_hold_in_workers(monkeypatch):
    @dataclasses.dataclass
    class Box:
        value: object

    def collate(boxes, **_):
        return Box(torch.tensor([box.value for box in boxes]))

    monkeypatch.setitem(data._utils.collate.default_collate_fn_map, Box, collate)
    method = Box.__eq__
    torch.set_default_dtype(torch.float64)
    try:
        [batch] = DataLoader([Box(1.0), Box(2.0)], batch_size=2, num_workers=2)
    finally:
        torch.set_default_dtype(torch.float32)
    assert type(batch) is Box and Box.__eq__ is method
    same(batch.value, torch.tensor([1.0, 2.0], dtype=torch.float64))


@pytest.mark.parametrize("workers", [0, 2])
def test_passes_do_not_disturb_each_other(workers):
    for dataset in (range(29), Stream()):
        loader = DataLoader(dataset, batch_size=4, num_workers=workers)
        expected, seen = list(loader), []
        for batch in loader:
            seen.append(batch)
            same(next(iter(loader)), expected[0])
        same(seen, expected)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("run", [lambda main: asyncio.run(main()), trio.run])
def test_async_for(workers, run):
    loader = DataLoader(Nested(), batch_size=5, num_workers=workers)

    async def main():
        return [batch async for batch in loader]

    same(run(main), list(loader))


def test_a_cancelled_wait_loses_no_batch():
    was_cancelled = multiprocessing.Event()

    class SecondIsSlow:
        def __getitem__(self, index):
            return index if index != 1 or was_cancelled.wait(60) else None

    async def main():
        batches, seen = aiter(DataLoader(SecondIsSlow(), sampler=range(3), num_workers=2)), []
        while len(seen) < 3:
            try:
                seen += (await asyncio.wait_for(anext(batches), 0.05)).tolist()
            except TimeoutError:
                if seen:
                    was_cancelled.set()
        return seen, was_cancelled.is_set()

    assert asyncio.run(main()) == ([0, 1, 2], True)


def test_device_moves_every_tensor():
    batch = next(iter(DataLoader(Nested(), batch_size=2, device="meta")))
    assert batch["half"].is_meta and batch["pair"].left.is_meta and batch["rest"][4][0].is_meta
    assert batch["rest"][0] == ("name 0", "name 1")


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.skipif(torch.__version__ < "2.8", reason="the accelerator is only CUDA")
def test_pin_memory_calls_a_batchs_own_method(workers, monkeypatch):
    """There is no accelerator here, so torch is told that there is."""

    class Pinnable(list):
        def pin_memory(self):
            return ["pinned", *self]

    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: None)
    loader = DataLoader(range(2), 2, num_workers=workers, collate_fn=Pinnable, pin_memory=True)
    assert list(loader) == [["pinned", 0, 1]]


@pytest.mark.filterwarnings("ignore:Got pickle error")
def test_spawning_needs_a_data_set_that_can_be_pickled():
    for kind in (data.DataLoader, DataLoader):
        with pytest.raises(TypeError, match=r"cannot pickle.*lock"):
            iter(kind([threading.Lock()], num_workers=1, multiprocessing_context="spawn"))


def test_a_loader_in_use_can_be_pickled():
    loader = DataLoader(TABLE, batch_size=4, num_workers=2)
    batches = list(loader)
    copy = pickle.loads(pickle.dumps(loader))
    copy.num_workers = 0
    same(list(copy), batches)


def test_workers_end_with_their_pass_unless_they_persist():
    class Pids:
        def __getitem__(self, index):
            return os.getpid()

    def workers(batches):
        return [psutil.Process(int(pid)) for pid in itertools.islice(batches, 2)]

    before = set(psutil.Process().children())
    loader = DataLoader(Pids(), sampler=range(9), num_workers=2)
    assert set(psutil.Process().children()) <= before
    list(loader)
    assert set(psutil.Process().children()) <= before
    batches = iter(loader)
    left = workers(batches)
    del batches
    lasting = DataLoader(Pids(), sampler=range(9), num_workers=2, persistent_workers=True)
    assert (kept := workers(lasting)) == workers(lasting)
    del lasting
    assert not psutil.wait_procs(left + kept, 10)[1]
