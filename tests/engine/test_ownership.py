"""What is delivered is what user code gave, whatever that code does afterwards."""

import os
import subprocess
import types

import numpy as np
import pytest

import asyncreader as ar
from asyncreader import sources

from .support import epoch_of, indices_of, records, run, script


class Refilling:
    """Fills the same objects for every record."""

    def __init__(self):
        self.small, self.large, self.raw = np.zeros(4), np.zeros(4000), bytearray(1)
        self.record = {"x": self.small, "large": self.large, "raw": self.raw}
        self.record["deep"] = {"list": [self.small], "object": types.SimpleNamespace(x=self.large)}

    def fill(self, n):
        self.small[:] = self.large[:] = self.raw[0] = n
        return self.record

    def __iter__(self):
        return map(self.fill, range(100))


class RefillingSequence(Refilling):
    __getitem__ = Refilling.fill

    def __len__(self):
        return 100


async def refilling():
    for record in Refilling():
        yield record


def rows_of(batch):
    fields = zip(batch["x"], batch["large"], batch["raw"], batch["deep"], strict=True)
    return [
        {x[0], large[0], raw[0], deep["list"][0][0], deep["object"].x[0]}
        for x, large, raw, deep in fields
    ]


@pytest.mark.parametrize("threads", [False, True])
@pytest.mark.parametrize("who", ["stream", "async", "sequence", "buffer", "transform"])
def test_objects_may_be_reused_at_any_depth(pool, who, threads):
    reused = Refilling()
    source, transforms = {
        "stream": lambda: (reused, []),
        "async": lambda: (refilling(), []),
        "sequence": lambda: (RefillingSequence(), []),
        "buffer": lambda: (sources.ShuffleBuffer(reused, 10), []),
        "transform": lambda: (records(100), lambda sample, ctx: reused.fill(sample["n"])),
    }[who]()
    place = {"workers": 0} if threads else {"pool": pool}
    batches = epoch_of(ar.Reader(source, transforms, batch_size=10, **place))
    rows = [row for batch in batches for row in rows_of(batch)]
    assert sorted(rows, key=min) == [{n} for n in range(100)]
    assert who == "buffer" or rows == [{n} for n in indices_of(batches)]


@pytest.mark.parametrize("how", ["collate", "row"])
def test_views_inside_lists_outlive_the_memory_that_they_were_of(how):
    def in_row(sample, ctx):
        row = ctx.empty("image", (20, 30), np.float32)
        row[:] = sample["n"]
        return {"image": row, "x": [row[1]]}

    collate = (lambda samples: {"x": [s["image"] for s in samples]}) if how == "collate" else None
    with ar.Reader(records(400), in_row, batch_size=8, collate=collate, workers=0) as reader:
        kept = [x for batch in reader for x in batch["x"]]
    assert [np.unique(x).tolist() for x in kept] == [[n] for n in range(400)]


def stacked(pool, values):
    [batch] = epoch_of(ar.Reader([{"x": x} for x in values], batch_size=len(values), pool=pool))
    return batch["x"]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([2**63 + 1, 5], "uint64"),
        ([np.uint64(2**63 + 1), np.int64(5)], "uint64"),
        ([2**63 + 1, -1], "list"),
        ([2**53 + 1, 0.5], "list"),
        ([2**62 + 1, -1], "int64"),
        ([1, 0.5], "float64"),
    ],
)
def test_no_integer_is_rounded(pool, values, kind):
    column = stacked(pool, values)
    assert str(getattr(column, "dtype", "list")) == kind
    assert (column if kind == "list" else column.tolist()) == values


@pytest.mark.parametrize("size", [2, 2000])
def test_arrays_that_would_be_rounded_are_refused(pool, size):
    with pytest.raises(ar.SampleError, match=r"'x'.*rounded.*sample 1 and sample 0"):
        stacked(pool, [np.full(size, -1), np.full(size, 2**63 + 1, np.uint64)])


@pytest.mark.parametrize("size", [3, 3000])
def test_a_mask_is_kept(pool, size):
    masked = np.ma.array(np.arange(size), mask=np.arange(size) == 2)
    assert np.argwhere(stacked(pool, [np.arange(size), masked]).mask).tolist() == [[1, 2]]


def test_a_slot_refuses_a_mask(pool):
    source, slot = (
        [{"x": np.ma.array([1, 2], mask=[0, n])} for n in (0, 1)],
        ar.feed.Slot("x", [-1, 2], "int64"),
    )
    [batch] = epoch_of(ar.Reader(source, batch_size=2, slots=[slot], on_error="skip", pool=pool))
    assert batch["x"].tolist() == [[1, 2]] and "mask" in str(batch.failures[0])


def test_data_is_dropped_only_if_it_is_the_file_of_an_image(pool, tmp_path):
    (tmp_path / "file").write_bytes(b"pixels")

    def decode(sample, ctx):
        return {**sample, "image": 1}

    for record, kept in [
        ({"image": 0, "data": b"meta"}, True),
        ({"image": 0, "path": "a", "data": b"meta"}, True),
        ({"data": b"meta"}, True),
        ({"path": "a", "data": b"pixels"}, False),
        ({"path": tmp_path / "file"}, False),
    ]:
        [batch] = epoch_of(ar.Reader([record], decode, batch_size=1, pool=pool))
        assert batch.get("data") == ([b"meta"] if kept else None)


def test_steps_whose_settings_print_alike_share_no_batch(pool):
    class Refills:
        def steps(self, *_):
            weights = np.zeros(5000)
            for n in range(30):
                weights[2500] = n
                yield ar.Step(range(4 * n, 4 * n + 4), settings={"weights": weights})

    def weigh(sample, ctx):
        return {"weight": ctx.settings["weights"][2500]}

    reader = ar.Reader(records(120), weigh, sampler=Refills(), ordered=False, pool=pool)
    for batch in epoch_of(reader):
        step = batch.settings["weights"][2500]
        assert (batch.indices // 4).tolist() == batch["weight"].tolist() == [step] * 4


def test_a_mix_must_keep_its_rows_but_may_move_their_axis(pool):
    source = [{"x": np.arange(3), "name": "a"}] * 4
    for field in ("x", "name"):
        halve = lambda batch, ctx, field=field: {**batch, field: batch[field][:2]}  # noqa: E731
        with pytest.raises(ar.SampleError, match=f"4 rows of '{field}' into 2"):
            epoch_of(ar.Reader(source, batch_size=4, mix=halve, pool=pool))
    [batch] = epoch_of(
        ar.Reader(source, batch_size=4, mix=lambda b, ctx: {"x": b["x"].T}, pool=pool)
    )
    assert batch["x"].shape == (3, 4)


@pytest.mark.parametrize("ending", ["exit", "raise", "return"])
@pytest.mark.parametrize("where", ["transform", "mix"])
def test_a_child_that_user_code_forks_ends_with_that_code(pool, where, ending):
    def fork(fields, ctx):
        if ctx.index != 16:
            return {**fields, "status": -1}
        if child := os.fork():
            return {**fields, "status": os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])}
        if ending == "return":
            return fields
        raise SystemExit(3) if ending == "exit" else ValueError()

    steps = {"transforms" if where == "transform" else "mix": fork}
    batches = epoch_of(ar.Reader(records(64), batch_size=8, pool=pool, **steps))
    assert [n for batch in batches for n in batch["n"]] == list(range(64))
    assert np.max(batches[2]["status"]) == {"exit": 3, "raise": 1, "return": 0}[ending]


def test_with_the_standard_streams_closed_no_warning_lands_in_a_batch(tmp_path):
    body = """
        import contextlib, numpy as np
        def warn():
            for fd in (1, 2):
                with contextlib.suppress(OSError):
                    os.write(fd, b"Corrupt JPEG data" * 9)
        def noisy(sample, ctx):
            warn()
            return {"x": np.full(1000, ctx.index, np.int32)}
        with ar.Reader([{}] * 200, noisy, batch_size=8, workers=1) as reader:
            batches = [warn() or batch for batch in reader]
        os._exit(40 + sum(bool((b["x"] == b.indices[:, None]).all()) for b in batches))
    """
    command = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *script(tmp_path, body)]
    assert subprocess.run(command, timeout=120).returncode == 40 + 25


def test_a_seed_repeats_with_hashes_and_with_torch_imported_on_first_use(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    # Its generator, like torch's, starts from entropy.
    (tmp_path / "torch.py").write_text(
        "import random\nrandom.random()\n"
        "default_generator = random.Random()\n"
        "default_generator.manual_seed = default_generator.seed"
    )
    body = """
        import random
        def draw(sample, ctx):
            import torch
            return {"x": [torch.default_generator.random(), random.random(), hash("cat")]}
        def read(workers):
            with ar.Reader([{}] * 4, draw, batch_size=4, workers=workers) as reader:
                return next(iter(reader))["x"]
        print(read(1) == read(2))
    """
    assert run(tmp_path, body) == "True\n"
