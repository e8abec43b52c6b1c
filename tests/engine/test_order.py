"""Orders, ranks and resuming."""

import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import asyncreader as ar
from asyncreader import ops
from asyncreader.base import host
from asyncreader.order._hashing import permute

from .support import epoch_of, indices_of, paint, records, snapshot


def labelled(count):
    return [{"n": n, "label": n} for n in range(count)]


@given(st.integers(1, 70_000), st.integers(0, 2**70))
@settings(max_examples=30)
def test_a_shuffle_is_a_permutation(size, seed):
    assert np.array_equal(np.sort(permute(np.arange(size), size, seed)), np.arange(size))


def test_a_shuffle_is_even():
    orders = Counter(tuple(permute(np.arange(3), 3, seed).tolist()) for seed in range(3000))
    assert len(orders) == 6 and all(420 < count < 580 for count in orders.values())
    order = permute(np.arange(100_000), 100_000, 0)
    for pair in ((np.arange(100_000), order), (order[:-1], order[1:])):
        table = np.histogram2d(*pair, bins=10)[0]
        assert ((table - 1000) ** 2 / 1000).sum() < 130  # Chi-squared, 81 degrees of freedom.


# As released. Never regenerate these: users have such states on disk.
RELEASED = [
    (
        20,
        False,
        {
            "version": 1,
            "epoch": 3,
            "position": 4,
            "steps": 0,
            "size": 20,
            "seed": 7,
            "order": "shuffled",
            "data": "c42532a8e39af184",
        },
        [1, 18, 14, 3],
    ),
    (
        10000,
        False,
        {
            "version": 1,
            "epoch": 3,
            "position": 4,
            "steps": 0,
            "size": 10000,
            "seed": 7,
            "order": "shuffled",
            "data": "89eaa1e42948fd40",
        },
        [2352, 3860, 1598, 3887],
    ),
    (
        20,
        True,
        {
            "version": 1,
            "epoch": 3,
            "position": 4,
            "steps": 0,
            "size": 20,
            "seed": 7,
            "order": "20 draws by weights e3e756b5d5b36f28",
            "data": "c42532a8e39af184",
        },
        [15, 18, 19, 16],
    ),
]


@pytest.mark.parametrize(("size", "weighted", "state", "following"), RELEASED)
def test_version_1_states_open_and_go_on_in_the_same_order(size, weighted, state, following):
    sampler = ar.WeightedSampler(np.arange(size)) if weighted else None
    reader = ar.Reader(
        records(size), batch_size=4, shuffle=True, seed=7, sampler=sampler, workers=0
    )
    reader.load_state_dict(state)
    with reader:
        assert next(iter(reader)).indices.tolist() == following


class Backwards:
    def __init__(self, batch_size=4):
        self.batch_size = batch_size

    def steps(self, size, epoch, seed, rank, world_size):
        order = np.roll(np.arange(size)[::-1], epoch)
        return (order[n : n + self.batch_size] for n in range(0, size, self.batch_size))


@pytest.mark.parametrize("sampler", [None, Backwards(), ar.WeightedSampler(np.arange(14))])
def test_resuming_at_every_step_is_bit_for_bit(pool, sampler):
    def flaky(sample, ctx):
        return None if ctx.rng.random() < 0.2 else paint(sample, ctx)

    def make(**options):
        options |= {"shuffle": sampler is None, "sampler": sampler, "on_error": "replace"}
        return ar.Reader(labelled(14), flaky, batch_size=4, mix=ops.Mixup(1.0), **options)

    def finish(reader, states):
        with reader:
            for epoch in range(reader.current_epoch, 2):
                for batch in reader.epoch(epoch):
                    states.append(json.dumps(reader.state_dict()))
                    yield snapshot(batch)

    states = [json.dumps(make().state_dict())]
    whole = list(finish(make(pool=pool), states))
    assert len(whole) == 8 and max(map(len, states)) < 300
    for done, state in enumerate(states):
        resumed = make(workers=0)
        resumed.load_state_dict(json.loads(state))
        assert resumed.current_epoch == (done > 4)
        assert list(finish(resumed, [])) == whole[done:]


def test_resuming_reads_nothing_twice_and_an_ended_epoch_moves_on():
    class Watched(list):
        def __getitem__(self, index):
            seen.append(index)
            return super().__getitem__(index)

    seen = []
    with ar.Reader(Watched(records(20)), batch_size=4, workers=0) as reader:
        batches = iter(reader)
        next(batches), next(batches)
        state = reader.state_dict()
        list(batches)
        assert (reader.state_dict()["epoch"], reader.state_dict()["position"]) == (1, 0)
        reader.load_state_dict(state)
        seen.clear()
        assert indices_of(reader) == sorted(seen) == list(range(8, 20))
        assert indices_of(reader) == list(range(20))


def ranks(source, transform, world_size, **options):
    return [
        ar.Reader(source, transform, rank=rank, world_size=world_size, workers=0, **options)
        for rank in range(world_size)
    ]


def draws(batches):
    return [
        pair for b in batches for pair in zip(b.indices[b.valid], b["draw"][b.valid], strict=True)
    ]


@given(st.integers(1, 40), *[st.integers(1, 4)] * 4, st.integers(0, 3))
@settings(max_examples=15)
def test_resuming_on_another_world_and_batch_size(size, world, batch, new_world, new_batch, steps):
    whole = draws(epoch_of(ranks(records(size), paint, 1, batch_size=5, shuffle=True)[0]))
    seen, states = [], []
    for reader in ranks(records(size), paint, world, batch_size=batch, shuffle=True):
        with reader:
            seen += draws(b for _, b in zip(range(min(steps, len(reader))), reader, strict=False))
            states.append(reader.state_dict())
    assert states == [states[0]] * world
    for reader in ranks(records(size), paint, new_world, batch_size=new_batch, shuffle=True):
        reader.load_state_dict(states[0])
        seen += draws(epoch_of(reader))
    assert sorted(seen) == sorted(whole)


@given(
    st.integers(1, 30), st.integers(2, 5), st.integers(1, 4), st.sets(st.integers(1, 29)), st.data()
)
@settings(max_examples=30)
def test_ranks_keep_step_and_count_each_good_sample_once(size, world, batch, bad, data):
    def transform(sample, ctx):
        return paint(sample, ctx) if sample["n"] not in bad else 1 / 0

    class Stream:
        def __iter__(self):
            return iter(records(size))

    stream = data.draw(st.booleans()) and len(bad) < 2 and batch * world > 2
    options = {"on_error": "skip", "max_errors": 99, "ordered": stream or data.draw(st.booleans())}
    source = Stream() if stream and size % (batch * world) != 1 else records(size)
    readers = ranks(source, transform, world, batch_size=batch, **options)
    epochs = [epoch_of(reader) for reader in readers]
    assert {len(batches) for batches in epochs} == {-(-size // (batch * world))}
    delivered = [batch for batches in epochs for batch in batches]
    assert sorted(indices_of(delivered)) == [n for n in range(size) if n not in bad]
    assert sum(reader.failures.count for reader in readers) == len(bad & set(range(size)))
    assert all(len(b.indices) and np.isfinite(b["image"]).all() for b in delivered)


def test_padding_is_never_a_mix_partner():
    mix = ops.Mixup(9.0, num_classes=5)
    for seed in range(8):
        reader = ranks(labelled(5), paint, 2, batch_size=3, mix=mix, seed=seed)[1]
        [batch] = epoch_of(reader)
        assert (batch.indices.tolist(), batch.valid.tolist()) == ([3, 4, 0], [True, True, False])
        assert batch["label"].shape == (3, 5) and not batch["label"][:, 0].any()
        assert batch["image"].min() > 2.99


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"seed": 1}, "another seed"),
        ({"shuffle": True}, "another order"),
        ({"source": records(9)}, "another size"),
        ({"source": records(8)[::-1]}, "other data"),
        ({"sampler": Backwards()}, "another order"),
    ],
)
def test_a_state_from_elsewhere_is_refused(change, words):
    options = {"source": records(8), "batch_size": 2}
    with pytest.raises(ar.ConfigError, match=words):
        ar.Reader(**options | change).load_state_dict(ar.Reader(**options).state_dict())


def test_a_custom_sampler_resumes_on_the_same_world_and_batch_size_only():
    with ar.Reader(records(20), sampler=Backwards(4), workers=0) as reader:
        next(iter(reader))
    with pytest.raises(ar.ConfigError, match="world size"):
        ar.Reader(records(20), sampler=Backwards(4), world_size=2).load_state_dict(
            reader.state_dict()
        )
    other = ar.Reader(records(20), sampler=Backwards(5), workers=0)
    other.load_state_dict(reader.state_dict())
    with pytest.raises(ar.ConfigError, match="batch size"):
        epoch_of(other)


@pytest.mark.parametrize("options", [{"source": iter([])}, {"ordered": False}, {"max_wait": 1}])
def test_some_readers_have_no_state(options):
    with pytest.raises(ar.ReaderError, match="no state"):
        ar.Reader(**{"source": records(4), "batch_size": 2, **options}).state_dict()


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=3,
)


@given(st.data())
def test_any_state_loads_or_gives_our_error(data):
    reader = ar.Reader(records(8), batch_size=2)
    state = reader.state_dict()
    changes = st.dictionaries(st.sampled_from(sorted(state)), JSON, max_size=2)
    state = data.draw(JSON | changes.map(lambda change: state | change))
    try:
        reader.load_state_dict(state)
    except ar.ConfigError:
        assert reader.current_epoch == 0
    else:
        assert reader.state_dict() == state


def test_a_balanced_sampler_evens_out_classes():
    labels = np.repeat([0, 1, 2], [900, 90, 10])
    sampler = ar.WeightedSampler.balanced(labels, num_samples=3000)
    drawn = indices_of(
        epoch_of(ar.Reader(records(1000), batch_size=500, sampler=sampler, workers=0))
    )
    assert all(900 < count < 1100 for count in np.bincount(labels[drawn]))
    assert [step.indices[0] for step in sampler.steps(1000, 0, 0, 0, 1)] == drawn


@pytest.mark.parametrize(
    "variables",
    [
        "RANK=1 WORLD_SIZE=3",
        "PADDLE_TRAINER_ID=1 PADDLE_TRAINERS_NUM=3",
        "SLURM_PROCID=1 SLURM_NTASKS=3",
        "SLURM_PROCID=0 SLURM_NTASKS=2 RANK=1 WORLD_SIZE=3",
    ],
)
def test_shard_follows_the_launcher(launcher, variables):
    launcher(variables)
    assert indices_of(epoch_of(ar.Reader(records(6), batch_size=2, shard=True, workers=0))) == [
        2,
        3,
    ]
    assert len(ar.Reader(records(6), batch_size=2, shard=False)) == 3


@pytest.mark.parametrize(
    ("variables", "files", "expected"),
    [
        ("", {}, 16),
        ("LOCAL_WORLD_SIZE=4", {}, 4),
        ("LOCAL_WORLD_SIZE=64", {}, 1),
        ("PADDLE_CURRENT_ENDPOINT=a:1 PADDLE_TRAINER_ENDPOINTS=a:1,a:2,b:1", {}, 8),
        ("SLURM_STEP_TASKS_PER_NODE=2(x2),8 SLURM_NODEID=2", {}, 4),
        ("SLURM_STEP_TASKS_PER_NODE=2", {}, 16),
        ("OMPI_COMM_WORLD_LOCAL_SIZE=4", {}, 8),
        ("", {"job/cpu.max": "650000 100000", "job/step/cpu.max": "max 100000"}, 6),
        ("LOCAL_WORLD_SIZE=2", {"cpu/cpu.cfs_quota_us": "400", "cpu/cpu.cfs_period_us": "100"}, 2),
        ("", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 16),
    ],
)
def test_default_workers(launcher, monkeypatch, tmp_path, variables, files, expected):
    launcher(variables)
    monkeypatch.setattr("os.cpu_count", lambda: 32)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(16))
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {**files, "proc/self/cgroup": "3:cpu,cpuacct:/job\n0::/job/step"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert host.default_workers(tmp_path) == expected
