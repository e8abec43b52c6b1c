import asyncio
import gc
import os

import numpy as np
import psutil
import pytest

import asyncreader as ar
from asyncreader_paddle._shared.job import reader_options
from asyncreader_paddle._shared.loader import PaddleLoader


def make_loader(*transforms, workers=0, tensors=False, **options):
    def stamp(sample, ctx):
        return {**sample, "epoch": ctx.epoch, "pid": os.getpid()}

    records = [{"n": n} for n in range(5)]
    options = reader_options(options, train=True, batch_size=2, workers=workers)
    reader = ar.Reader(records, [*transforms, stamp], **options)
    return PaddleLoader(
        reader, lambda batch: (batch["n"], batch["epoch"], batch["pid"]), tensors=tensors
    )


def column(batches, index):
    return np.concatenate([batch[index] for batch in batches]).tolist()


def test_each_pass_is_the_next_epoch():
    loader = make_loader(shuffle=True)
    assert len(loader) == 3
    passes = {0: list(loader), 1: list(loader())}
    loader.batch_sampler.set_epoch(7)
    passes |= {7: list(loader), 8: list(loader)}
    loader.close()
    passes[9] = list(loader)
    loader.close()
    for epoch, batches in passes.items():
        assert all(type(batch) is list for batch in batches)
        assert column(batches, 0) == np.random.RandomState(epoch).permutation(5).tolist()
        assert column(batches, 1) == [epoch] * 5


def test_calling_gives_an_iterator():
    loader = make_loader()
    assert next(loader())[0].tolist() == [0, 1]
    loader.close()


def test_the_last_batch_marks_padding():
    loader = make_loader(rank=1, world_size=2)
    assert [(n.tolist(), loader.batch.valid.tolist()) for n, *_ in loader] == [
        ([2, 3], [True, True]),
        ([0], [False]),
    ]
    loader.close()


@pytest.mark.parametrize("closed", [True, False])
def test_workers_last_until_it_is_closed_or_collected(closed):
    loader = make_loader(workers=1)
    [pid] = set(column(loader, 2) + column(loader, 2))
    assert pid != os.getpid()
    worker = psutil.Process(pid)
    if closed:
        loader.close()
    else:
        del loader
        gc.collect()
    assert psutil.wait_procs([worker], timeout=10)[1] == []


def test_a_pass_keeps_its_loader_alive():
    batches = iter(make_loader())
    gc.collect()
    assert column(batches, 0) == [0, 1, 2, 3, 4]


@pytest.mark.anyio
async def test_async_passes_survive_a_cancelled_wait(tmp_path):
    gate = tmp_path / "gate"
    os.mkfifo(gate)

    def wait_at_gate(sample, ctx):
        if (ctx.epoch, sample["n"]) == (0, 2):
            gate.read_bytes()
        return sample

    loader = make_loader(wait_at_gate, workers=2)
    batches = aiter(loader)
    first = await anext(batches)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(anext(batches), 0.01)
    await asyncio.to_thread(gate.write_bytes, b"")
    assert column([first] + [batch async for batch in batches], 0) == [0, 1, 2, 3, 4]
    assert column([batch async for batch in loader], 1) == [1] * 5
    assert column([batch async for batch in loader()], 1) == [2] * 5
    await loader.aclose()
