import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncreader import ConfigError, WeightedSampler
from asyncreader_paddle._shared.job import reader_options
from asyncreader_paddle._shared.sampler import DistributedBatchSampler, permutation


@pytest.mark.parametrize("size", [0, 23, 65_537, 300_001])
def test_permutation_is_numpys(size):
    assert np.array_equal(permutation(size, 7), np.random.RandomState(7).permutation(size))


def test_blocks_are_dealt_in_turn():
    sampler = DistributedBatchSampler(3)
    dealt = [[step.indices.tolist() for step in sampler.steps(10, 0, 0, r, 3)] for r in range(3)]
    assert dealt == [[[0, 1, 2], [9]], [[3, 4, 5], [0]], [[6, 7, 8], [1]]]


@given(st.integers(0, 40), st.integers(1, 7), st.integers(1, 6), st.booleans(), st.booleans())
def test_ranks_keep_step_and_each_sample_is_valid_once(size, rows, world, shuffle, drop_last):
    sampler = DistributedBatchSampler(rows, shuffle, drop_last)
    ranks = [sampler.steps(size, 2, 0, rank, world) for rank in range(world)]
    assert {len(list(steps)) for steps in ranks} == {len(ranks[0])}
    steps = [step for steps in ranks for step in steps]
    valid = sorted(index for step in steps for index in step.indices[~step.padding])
    assert all(0 <= index < size for step in steps for index in step.indices)
    if drop_last:
        assert all(len(step.indices) == rows for step in steps)
        assert size - rows * world < len(valid) == len(set(valid))
    else:
        assert valid == list(range(size))


def test_callers_options_beat_the_config_and_the_environment(monkeypatch):
    monkeypatch.setenv("PADDLE_TRAINER_ID", "1")
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", "4")
    assert reader_options({"batch_size": 2, "rank": 3}, train=True, batch_size=8, shuffle=True) == {
        "batch_size": 2,
        "sampler": DistributedBatchSampler(2, shuffle=True),
        "rank": 3,
        "world_size": 4,
        "on_error": "replace",
    }
    own = {"sampler": "own", "pool": "shared", "shard": False}
    merged = reader_options(own, train=False, shuffle=True, workers=4)
    assert merged == {**own, "on_error": "skip"}
    weighted = {"sampler": WeightedSampler([1, 2])}
    assert reader_options(weighted, train=True, drop_last=True)["drop_last"]
    assert "rank" not in reader_options({}, train=False, sharded=False, batch_size=1)


@pytest.mark.parametrize("rank", ["2", "-1", "first"])
def test_bad_rank_names_its_variable(monkeypatch, rank):
    monkeypatch.setenv("PADDLE_TRAINER_ID", rank)
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", "2")
    with pytest.raises(ConfigError, match="PADDLE_TRAINER_ID"):
        reader_options({}, train=True, batch_size=1)
