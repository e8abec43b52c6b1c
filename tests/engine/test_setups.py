"""Ordinary ways to run: under trio, a launcher or spawn, on conda's Python, with varied shapes."""

import os

import anyio
import numpy as np
import pytest

import asyncreader as ar
from asyncreader import sources

from .support import (
    epoch_of,
    hang_in,
    indices_of,
    paint,
    records,
    resources,
    run,
    shared_bytes,
    signed_in,
    wait_for,
)

on_trio = pytest.mark.parametrize("anyio_backend", ["trio"])


@pytest.mark.anyio
@on_trio
async def test_trio_reads_an_async_source_on_its_own_loop(pool, anyio_backend):
    import trio

    closed = []

    async def arrivals():
        try:
            for record in records(8):
                await trio.sleep(0)
                yield record
            await trio.sleep_forever()
        finally:
            closed.append(True)

    source = sources.Mixture([arrivals(), []], [1, 1])
    async with ar.Reader(source, paint, batch_size=4, pool=pool) as reader:
        batches = aiter(reader)
        assert indices_of([await anext(batches), await anext(batches)]) == list(range(8))
        with trio.move_on_after(0.01) as waiting:
            await anext(batches)
    assert waiting.cancelled_caught and closed


@pytest.mark.anyio
@on_trio
async def test_a_cancelled_trio_scope_leaves_nothing(tmp_path, anyio_backend):
    before = resources()

    async def use():
        async with ar.Reader(records(9), hang_in(tmp_path), batch_size=4, workers=1) as reader:
            async for _ in reader:
                pass

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(use)
        await anyio.to_thread.run_sync(wait_for, lambda: signed_in(tmp_path))
        tasks.cancel_scope.cancel()
    assert resources() == before


@pytest.mark.anyio
@on_trio
async def test_trio_callers_share_an_async_model(pool, anyio_backend):
    import trio

    results = {}

    async def model(batch):
        await trio.sleep(0)
        return batch["n"] * len(batch.indices)

    async def call(n):
        results[n] = await batcher.submit({"n": n})

    async with (
        ar.Batcher(model, batch_size=3, max_wait=60, pool=pool) as batcher,
        trio.open_nursery() as calls,
    ):
        for n in range(3):
            calls.start_soon(call, n)
    assert results == {0: 0, 1: 3, 2: 6}


SBATCH = "SLURM_JOB_ID=1 SLURM_PROCID=0 SLURM_NTASKS=4"
MPI = "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4"
PADDLE = "PADDLE_TRAINER_ID=2 PADDLE_TRAINERS_NUM=4"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (SBATCH, (0, 1)),
        (f"{SBATCH} SLURM_STEP_ID=0", (0, 4)),
        (f"{SBATCH} SLURM_STEP_NUM_TASKS=2", (0, 2)),
        (f"{SBATCH} {MPI}", (2, 4)),
        ("PMI_RANK=1 PMI_SIZE=2", (1, 2)),
        ("HOROVOD_RANK=1 HOROVOD_SIZE=2", (1, 2)),
        ("RANK= WORLD_SIZE=", (0, 1)),
        (f"{PADDLE} RANK=1 WORLD_SIZE=2", (2, 4)),
        (f"{MPI} RANK=1 WORLD_SIZE=8", (1, 8)),
        (f"{MPI} RANK=1 WORLD_SIZE=2 TORCHELASTIC_RUN_ID=x", (1, 2)),
        ("WORLD_SIZE=4 NODE_RANK=0 LOCAL_RANK=3", (3, 4)),
        ("WORLD_SIZE=8 NODE_RANK=1 LOCAL_RANK=3 LOCAL_WORLD_SIZE=4", (7, 8)),
        ("WORLD_SIZE=8 NODE_RANK=1 LOCAL_RANK=3", "do not give a rank"),
        ("WORLD_SIZE=4 RANK=0 LOCAL_RANK=1", "does not number this process"),
        ("WORLD_SIZE=4", "no variable gives the rank"),
    ],
)
def test_a_launcher_gives_the_right_share_or_an_error(launcher, variables, expected):
    launcher(variables)
    options = {"batch_size": 1, "shard": True, "workers": 0}
    if isinstance(expected, str):
        with pytest.raises(ar.ConfigError, match=expected):
            ar.Reader(records(16), **options)
        options |= {"rank": 1, "world_size": 2}
    rank, size = (1, 2) if isinstance(expected, str) else expected
    assert indices_of(epoch_of(ar.Reader(records(16), **options))) == list(range(rank, 16, size))


def test_a_scripts_own_classes_work_in_a_spawned_process(tmp_path):
    body = """
        import multiprocessing
        class Note:
            def __init__(self, n): self.n = n
        def double(sample, ctx): return {"note": Note(2 * sample["note"].n)}
        def rank():
            with ar.Reader([{"note": Note(4)}], double, batch_size=1, workers=1) as reader:
                [[note]] = [batch["note"] for batch in reader]
            print(type(note) is Note, note.n)
        if __name__ == "__main__":
            process = multiprocessing.get_context("spawn").Process(target=rank)
            process.start()
            process.join()
    """
    assert run(tmp_path, body) == "True 8\n"


def test_batches_are_in_memory_without_os_memfd_create(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with ar.Reader(records(64), paint, batch_size=64, workers=0) as reader:
        [batch] = reader
        assert shared_bytes() > batch["image"].nbytes / 2


def test_shared_memory_is_bounded_when_shapes_vary(pool):
    sides = (2 ** np.random.default_rng(0).uniform(12, 17, 300)).astype(int).tolist()

    class Sizes:
        def steps(self, *_):
            return [ar.Step(range(8), settings={"side": side}) for side in sides]

    def make(sample, ctx):
        return {"x": np.ones(ctx.settings["side"], np.uint8)}

    with ar.Reader([{}] * 8, make, sampler=Sizes(), pool=pool) as reader:
        peak = max(shared_bytes() for _ in reader)
    assert 8 * max(sides) <= peak < 24 * 8 * max(sides)


@pytest.mark.parametrize("module", ["job", "package"])
def test_a_module_may_read_while_it_is_imported(tmp_path, module):
    definitions = "class Note: pass\ndef number(sample, ctx): return {**sample, 'x': ctx.index}\n"
    reading = (
        "import asyncreader as ar\n"
        "with ar.Reader([{'note': Note()}] * 2, number, batch_size=2, workers=1) as reader:\n"
        "    [batch] = reader\n"
        "print(batch['x'].tolist(), type(batch['note'][0]) is Note)\n"
    )
    (tmp_path / "job.py").write_text(definitions + reading)
    (tmp_path / "package").mkdir()
    (tmp_path / "package/parts.py").write_text(definitions)
    (tmp_path / "package/__init__.py").write_text("from .parts import *\n" + reading)
    assert run(tmp_path, f"import {module}") == "[0, 1] True\n"
