import asyncio
import contextlib
import threading

import numpy as np
import pytest
import torch

import asyncreader as ar
from asyncreader_torch import DataLoader

from .data import same


def reader(**options):
    records = [{"x": np.full(600, n, np.float32), "label": n, "name": f"{n}"} for n in range(10)]
    return ar.Reader(records, batch_size=4, shuffle=True, workers=0, **options)


def test_batches_become_tensors_in_dicts_or_tuples():
    with reader() as plain:
        expected = [*plain, *plain]
    loader = DataLoader.from_reader(reader())
    same(
        [*loader, *loader],
        [{n: v if n == "name" else torch.from_numpy(v) for n, v in b.items()} for b in expected],
    )
    loader = DataLoader.from_reader(reader(rank=2, world_size=3), fields=("label", "valid"))
    [(labels, valid)] = loader
    assert (len(loader), labels.dtype, valid.tolist()) == (
        1,
        torch.int64,
        [True, True, False, False],
    )
    with pytest.raises(ar.ConfigError, match="'image', but the batch has"):
        list(DataLoader.from_reader(reader(), fields=("image",)))


def test_padding_can_always_be_told():
    seen = []
    for rank in range(8):
        for batch in DataLoader.from_reader(reader(rank=rank, world_size=8)):
            seen += batch["label"][batch["valid"]].tolist()
    assert sorted(seen) == list(range(10))
    with pytest.raises(ar.ConfigError, match='Add "valid" to fields'):
        DataLoader.from_reader(reader(rank=0, world_size=3), fields="label")
    for never_padded in reader(rank=1, world_size=2), reader(rank=1, world_size=3, drop_last=True):
        list(DataLoader.from_reader(never_padded, fields="label"))
    # A step that has lost all its samples gets a row of padding.
    emptied = reader(rank=0, world_size=2, transforms=lambda s, _: s if s["label"] == 0 else None)
    with pytest.raises(ar.ConfigError, match='Add "valid" to fields'):
        list(DataLoader.from_reader(emptied, fields="label"))


def test_a_process_group_counts_as_a_launcher(monkeypatch):
    early = DataLoader.from_reader(reader(shard=True))
    for name, value in {"is_initialized": True, "get_rank": 1, "get_world_size": 2}.items():
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
    with pytest.raises(ar.ConfigError, match="one of 2 ranks since"):
        list(early)
    with pytest.raises(ar.ConfigError, match="rank 1 of 2"):
        reader()
    assert (len(reader(shard=True)), len(reader(shard=False))) == (2, 3)


def test_a_state_resumes_and_names_the_next_epoch_after_the_last_batch():
    loader, batches, states = DataLoader.from_reader(reader()), [], []
    for _ in range(2):
        for batch in loader:
            batches.append(batch)
            states.append(loader.state_dict())
    assert [state["epoch"] for state in states] == [0, 0, 1, 1, 1, 2]
    for step, state in enumerate(states, 1):
        resumed = DataLoader.from_reader(reader())
        resumed.load_state_dict(state)
        rest = [
            (batch, resumed.state_dict())
            for _ in range(resumed.reader.current_epoch, 2)
            for batch in resumed
        ]
        same(rest, list(zip(batches, states, strict=True))[step:])


def test_a_pass_that_is_left_is_followed_by_the_next_epoch():
    loader, other = DataLoader.from_reader(reader()), DataLoader.from_reader(reader())
    next(iter(loader))
    other.set_epoch(1)

    async def collect():
        return [batch async for batch in loader]

    same(asyncio.run(collect()), list(other))


def test_it_closes_only_a_reader_that_it_opened():
    before, mine = set(threading.enumerate()), reader()
    loader = DataLoader.from_reader(mine)
    list(loader)
    [engine] = [t for t in set(threading.enumerate()) - before if t.name.endswith("engine")]
    del loader
    engine.join(5)
    assert not engine.is_alive()
    with mine:
        list(loader := DataLoader.from_reader(mine))
        loader.close()
        assert len(list(mine)) == 3


def test_a_stream_resumes_on_more_ranks_from_the_list_of_the_loaders_states(tmp_path):
    for shard in range(4):
        lines = (f'{{"x": {6 * shard + n}}}\n' for n in range(6))
        (tmp_path / f"{shard}.jsonl").write_text("".join(lines))

    def loader_of(rank, ranks):
        options = {"batch_size": 2, "epoch_size": 24, "rank": rank, "world_size": ranks}
        reader = ar.Reader(ar.sources.JSONLines(tmp_path), workers=0, **options)
        return contextlib.closing(DataLoader.from_reader(reader))

    seen, states = [], []
    for rank in range(2):
        with loader_of(rank, 2) as loader:
            seen += next(iter(loader))["x"].tolist()
            states.append(loader.state_dict())
    for rank in range(3):
        with loader_of(rank, 3) as loader:
            loader.load_state_dict(states)
            seen += (x for batch in loader for x in batch["x"][batch["valid"]].tolist())
    assert sorted(seen) == list(range(24))
