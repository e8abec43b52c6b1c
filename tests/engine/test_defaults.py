"""With default options, an obvious mistake gives the right data or an error that names it."""

import inspect
import logging
import sys
import threading
import time
import types

import numpy as np
import pytest

import asyncreader as ar
from asyncreader import feed, sources

from .support import epoch_of, indices_of, records

LAUNCHERS = [
    "RANK=1 WORLD_SIZE=2 LOCAL_RANK=1",
    "PADDLE_TRAINER_ID=1 PADDLE_TRAINERS_NUM=2",
    "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2",
    "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2",
]


def share(**options):
    return indices_of(epoch_of(ar.Reader(records(4), batch_size=2, workers=0, **options)))


@pytest.mark.parametrize("variables", LAUNCHERS)
def test_under_a_launcher_a_reader_must_be_told_of_ranks(launcher, variables):
    launcher(variables)
    for source, options in [(records(4), {}), (iter([]), {}), (records(4), {"world_size": 2})]:
        with pytest.raises(ar.ConfigError, match=r"rank 1 of 2.*shard=True.*shard=False"):
            ar.Reader(source, batch_size=2, **options)
    assert share(shard=True) == share(rank=1, world_size=2) == [2, 3]
    assert share(shard=False) == share(world_size=1) == [0, 1, 2, 3]


def test_a_world_of_one_needs_no_telling_and_an_unclear_one_does(launcher):
    launcher("RANK=0 WORLD_SIZE=1")
    assert share() == [0, 1, 2, 3]
    launcher("RANK=first WORLD_SIZE=2")
    with pytest.raises(ar.ConfigError, match=r"rank= and world_size=, or shard=False"):
        share()
    assert share(shard=False) == [0, 1, 2, 3]


@pytest.mark.parametrize("shard", [None, True])
def test_ranks_that_are_set_up_after_the_reader_are_noticed(launcher, shard):
    reader = ar.Reader(records(4), batch_size=2, workers=0, shard=shard)
    launcher("RANK=0 WORLD_SIZE=2")
    with pytest.raises(ar.ConfigError, match="one of 2 ranks since the reader was built"):
        epoch_of(reader)


@pytest.mark.parametrize(
    ("variables", "index"),
    [
        ("", 0),
        ("LOCAL_RANK=3 SLURM_LOCALID=0", 3),
        ("LOCAL_RANK=3 CUDA_VISIBLE_DEVICES=4,5,6,7", 3),
        ("SLURM_LOCALID=3 CUDA_VISIBLE_DEVICES=7", 0),
        ("PADDLE_LOCAL_RANK=1 FLAGS_selected_gpus=5", 5),
        ("OMPI_COMM_WORLD_LOCAL_RANK=2", 2),
    ],
)
def test_a_device_with_no_number_is_the_rank_s_own(launcher, monkeypatch, variables, index):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    launcher(variables)
    assert (feed.Cuda().index, feed.Cuda(1).index) == (index, 1)
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)  # The refusal shows the choice.
    for door in (
        ar.Reader(records(1), batch_size=1, device="cuda", workers=0),
        ar.Batcher(len, device="cuda", workers=0),
    ):
        with pytest.raises(ar.ConfigError, match=f"^cuda:{index} "), door:
            pass


def with_default_timeout(monkeypatch, door, default, seconds):
    """A test cannot wait for the real one."""
    given = inspect.signature(door).parameters["sample_timeout"].default
    assert given == default
    monkeypatch.setitem(door.__init__.__kwdefaults__, "sample_timeout", type(given)(seconds))


def test_a_stuck_transform_fails_by_default(monkeypatch):
    def stuck(sample, ctx):
        time.sleep(60)

    with_default_timeout(monkeypatch, ar.Reader, 600, 0.2)
    with pytest.raises(ar.SampleError, match="sample_timeout"):
        epoch_of(ar.Reader(records(1), stuck, batch_size=1, workers=1))


@pytest.mark.anyio
async def test_a_stuck_request_fails_by_default(monkeypatch):
    with_default_timeout(monkeypatch, ar.Batcher, 60, 0.2)
    async with ar.Batcher(len, lambda sample, ctx: time.sleep(60), workers=1) as batcher:
        with pytest.raises(ar.SampleError, match="sample_timeout"):
            await batcher.submit({})


def test_without_processes_the_default_still_ends_a_stuck_read(monkeypatch):
    class Stuck(sources.Read):
        def read(self):
            return released.wait(60) and b""

    released = threading.Event()
    with_default_timeout(monkeypatch, ar.Reader, 600, 0.2)
    with pytest.raises(ar.SampleError, match="sample_timeout"):
        epoch_of(ar.Reader([{"data": Stuck()}], batch_size=1, workers=0))
    released.set()


def test_a_quiet_stream_is_no_hang(pool):
    def quiet():
        yield {"n": 0}
        time.sleep(0.6)
        yield {"n": 1}

    assert len(epoch_of(ar.Reader(quiet(), batch_size=1, sample_timeout=0.2, pool=pool))) == 2


def by_length(*, with_spares=False):
    """Five buckets of eight samples, each two steps."""
    steps = [
        ar.Step(range(n, n + 4), spares=range(n // 8 * 8, n // 8 * 8 + 8) if with_spares else None)
        for n in range(0, 40, 4)
    ]
    return types.SimpleNamespace(steps=lambda *_: steps)


def waves(bad):
    def load(sample, ctx):
        if ctx.index in bad:
            raise ValueError("damaged")
        return {"wave": np.full(300 * (1 + ctx.index // 8), ctx.index, np.float32)}

    return load


@pytest.mark.parametrize("bad", [{5}, {4, 5, 6, 17, 39}, {8, 9, 10, 11}])
@pytest.mark.parametrize("how", [{}, {"slots": [feed.Slot("wave", [-1, -1], "float32")]}])
def test_a_replacement_that_fits_no_batch_gives_way_to_one_of_the_step(pool, bad, how):
    def read(**place):
        options = {"sampler": by_length(), "on_error": "replace", **how, **place}
        return epoch_of(ar.Reader(records(40), waves(bad), **options))

    batches = read(pool=pool)
    assert [len(batch["wave"]) for batch in batches] == [4] * 10
    assert all(batch["wave"][:, 0].tolist() == batch.indices.tolist() for batch in batches)
    assert set(indices_of(batches)) == set(range(40)) - bad
    assert sorted(error.index for batch in batches for error in batch.failures) == sorted(bad)
    assert indices_of(read(workers=0)) == indices_of(batches)


@pytest.mark.parametrize("kind", [np.array, np.ndarray.tolist, lambda wave: "x" * len(wave)])
def test_a_collate_that_pads_gets_no_replacement_from_another_bucket(pool, kind):
    def collate(samples):
        return {"lengths": [len(sample["wave"]) for sample in samples]}

    def read(**place):
        chain = [waves({1, 4, 5, 6, 17, 39}), lambda sample, ctx: {"wave": kind(sample["wave"])}]
        options = {"sampler": by_length(), "on_error": "replace", "collate": collate, **place}
        return epoch_of(ar.Reader(records(40), chain, **options))

    batches = read(pool=pool)
    assert [batch["lengths"] for batch in batches] == [[300 * (1 + n // 2)] * 4 for n in range(10)]
    assert indices_of(read(workers=0)) == indices_of(batches)


def test_a_step_may_name_its_spares(pool):
    def collate(samples):
        return {"longest": max(len(sample["wave"]) for sample in samples)}

    options = {"sampler": by_length(with_spares=True), "on_error": "replace", "collate": collate}
    batches = epoch_of(ar.Reader(records(40), waves({1, 8, 9, 10, 11, 20}), pool=pool, **options))
    assert [set((batch.indices // 8).tolist()) for batch in batches] == [
        {n // 2} for n in range(10)
    ]


@pytest.mark.parametrize("spares", [[], [40], [0.5]])
def test_spares_are_indices(spares):
    sampler = types.SimpleNamespace(steps=lambda *_: [ar.Step([0], spares=spares)])
    with pytest.raises(ar.ConfigError, match=r"Step 0 .* spares"):
        epoch_of(ar.Reader(records(40), waves({0}), sampler=sampler, on_error="replace", workers=0))


@pytest.mark.parametrize("option", ["shuffle", "drop_last"])
def test_an_option_that_a_sampler_overrules_is_refused(option):
    with pytest.raises(ar.ConfigError, match=f"{option}=True would have no effect"):
        ar.Reader(records(40), sampler=by_length(), **{option: True})


def test_every_rejected_sample_is_named():
    def last_only(sample, ctx):
        return sample if sample["n"] == 1499 else None

    [batch] = epoch_of(ar.Reader(records(1500), last_only, batch_size=100, workers=0))
    assert batch.rejected == list(range(1499))


FORGED = "a\x1b[2J\u202e\nERROR: forged " + "x" * 100_000 + ".jpg"


def is_tame(text):
    lines = text.split("\n")
    forged = any(line.startswith("ERROR") for line in lines)
    return "\\x1b[2J" in text and len(text) < 20_000 and "".join(lines).isprintable() and not forged


def fail(sample, ctx):
    raise ValueError(sample["name"])


@pytest.mark.parametrize(
    ("record", "transforms"),
    [
        ({"path": FORGED}, []),
        ({"name": FORGED}, [fail]),
        ({"name": FORGED}, [lambda sample, ctx: ctx.reject(sample["name"])]),
    ],
)
def test_names_are_escaped_and_shortened_in_logs_and_errors(caplog, record, transforms):
    reader = ar.Reader([record], transforms, batch_size=1, on_error="skip", workers=0)
    with caplog.at_level(logging.WARNING), pytest.raises(ar.ReaderError) as raised:
        epoch_of(reader)
    cause = raised.value.__cause__
    assert is_tame("\n".join(caplog.messages)) and is_tame(str(raised.value))
    assert is_tame("\n".join([str(cause), *getattr(cause, "__notes__", [])]))
    assert cause.path == record.get("path")
    assert len(caplog.messages[-1]) < 500  # The pass's count, with the reasons for rejections.


def test_names_are_escaped_while_a_source_is_built(tmp_path):
    with pytest.raises(ar.ConfigError) as raised:
        sources.ImageList(tmp_path / FORGED)
    assert is_tame(str(raised.value))
