"""Pack and Buckets keep each value as it was, or fail its sample."""

import numpy as np
import pytest

import asyncreader as ar
from tests.engine.support import epoch_of


@pytest.fixture
def batches_of(threads):
    def run(source, batching, **options):
        return epoch_of(ar.Reader(source, batching=batching, pool=threads, **options))

    return run


def test_a_field_with_a_float_for_its_fill_is_packed_as_floats(batches_of):
    source = [{"ids": [1, 2], "weights": [0.5, 1]}, {"ids": [3], "weights": [2]}]
    pack = ar.Pack(("ids", "weights"), 4, fill={"weights": 0.0})
    [batch] = batches_of(source, pack, batch_size=1)
    assert (batch["ids"].tolist(), batch["ids"].dtype) == ([[1, 2, 3, 0]], np.int64)
    assert batch["weights"].tolist() == [[0.5, 1, 2, 0]]


@pytest.mark.parametrize(
    ("batching", "sample", "words"),
    [
        (ar.Pack("a", 4), {"a": np.array([2**63], np.uint64)}, "packs int64"),
        (ar.Pack("a", 4), {"a": [0.5]}, "fill={'a': 0.0}"),
        (ar.Pack("a", 4), {"a": np.ma.array([1, 2], mask=[0, 1])}, "mask"),
        (ar.Buckets("a", 9), {"a": np.ma.array([1, 2], mask=[0, 1])}, "mask"),
        (ar.Buckets("a", 9), {"a": [2**63 + 1, -1]}, "exactly"),
        (ar.Buckets("a", 9), {"a": [1], "a_length": 0.25}, "makes 'a_length' itself"),
    ],
)
def test_what_would_be_changed_fails_alone(batches_of, batching, sample, words):
    source = [sample, {"a": [7], "a_length": 1}]
    [batch] = batches_of(source, batching, batch_size=2, on_error="skip")
    assert batch["a"][:, 0].tolist() == [7] and words in batch.failures[0].reason


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ([-1, 2], "sample 0's integers"),
        (np.ones((2, 1), np.uint64), r"sample 0 and \(2, 1\) in sample 1"),
    ],
)
def test_samples_that_fit_no_one_array_are_named(batches_of, second, words):
    with pytest.raises(ar.SampleError, match=words):
        batches_of([{"a": [2**63 + 1]}, {"a": second}], ar.Buckets("a", 9))


def test_each_field_of_a_bucket_has_a_fill_and_a_type_that_holds_it(batches_of):
    source = [dict.fromkeys("abcd", np.ones(n, np.uint16)) for n in (1, 2)]
    [batch] = batches_of(source, ar.Buckets(list("abcd"), 9, fill={"b": -100, "c": 0.5, "d": 9}))
    assert [batch[name][0].tolist() for name in "abcd"] == [[1, 0], [1, -100], [1, 0.5], [1, 9]]
    assert [batch[name].dtype for name in "abcd"] == [np.uint16, np.int64, np.float64, np.uint16]


def test_an_empty_list_is_a_row_of_padding(batches_of):
    [batch] = batches_of([{"boxes": []}, {"boxes": [[1, 2]]}], ar.Buckets("boxes", 9))
    assert (batch["boxes"].tolist(), batch["boxes"].dtype) == ([[[0, 0]], [[1, 2]]], np.int64)


def test_the_window_grows_with_the_batches_so_that_little_is_padding(threads):
    lengths = np.random.default_rng(0).lognormal(3, 0.8, 5000).clip(1, 500).astype(int)
    source = [{"a": np.ones(length, np.int8)} for length in lengths]

    def reader():
        return ar.Reader(source, batching=ar.Buckets("a", 2048), pool=threads)

    with reader() as whole:
        batches, states = zip(*((batch, whole.state_dict()) for batch in whole), strict=True)
    assert lengths.sum() > 0.9 * sum(batch["a"].size for batch in batches)
    assert sum(len(batch.indices) for batch in batches[:40]) < 4000
    (resumed := reader()).load_state_dict(states[20])
    rest = [batch.indices.tolist() for batch in epoch_of(resumed)]
    assert rest == [batch.indices.tolist() for batch in batches[21:]]
