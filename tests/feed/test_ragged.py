import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncreader.feed import Feeder, Ragged, Slot


@st.composite
def nested(draw):
    level = draw(st.integers(1, 3))
    field = st.integers(1, 99)
    for _ in range(level):
        field = st.lists(field, max_size=3)
    samples = draw(st.lists(field, max_size=4))
    return samples, Feeder([Slot("x", [-1], "int64", level)]).feed(zip(samples))["x"]


@given(nested(), st.integers(-5, 5), st.integers(-5, 5))
def test_it_behaves_as_the_lists_it_was_made_from(case, start, stop):
    samples, ragged = case
    assert len(ragged) == len(samples)
    assert pickle.loads(pickle.dumps(ragged)).tolist() == samples
    assert [sample.tolist() for sample in ragged] == samples
    assert ragged[start:stop].tolist() == samples[start:stop]
    if -len(samples) <= start < len(samples):
        assert ragged[start].tolist() == samples[start]
    else:
        with pytest.raises(IndexError):
            ragged[start]


@given(nested())
def test_padding_puts_every_row_at_its_own_index(case):
    samples, ragged = case
    dense, mask = ragged.padded(fill=-1)
    assert dense.shape == (len(samples), *(max(level, default=0) for level in ragged.lengths))
    assert mask.sum() == len(ragged.values) and (dense[~mask] == -1).all()
    for position in np.argwhere(mask):
        value = samples
        for index in position:
            value = value[index]
        assert dense[tuple(position)] == value


def test_offsets_index_the_next_level():
    ragged = Ragged(np.arange(6), [[2, 1], [2, 1, 3]])
    assert [level.tolist() for level in ragged.offsets] == [[0, 2, 3], [0, 2, 3, 6]]
    assert np.shares_memory(ragged[1][0], ragged.values)
    assert repr(ragged) == "<Ragged of 2, level 2: int64[6]>"


def test_padding_to_a_fixed_width():
    dense, mask = Ragged(np.ones((3, 2), "float16"), [[1, 2]]).padded(to=3)
    assert (dense.dtype, dense.shape) == ("float16", (2, 3, 2))
    assert mask.tolist() == [[True, False, False], [True, True, False]]
    assert Ragged([1, 2], [[1], [2]]).padded(to=(2, None))[0].tolist() == [[[1, 2], [0, 0]]]


@pytest.mark.parametrize(
    ("use", "kind", "words"),
    [
        (lambda ragged: ragged.padded(to=1), ValueError, "a sequence of 2"),
        (lambda ragged: ragged.padded(to=(2, 2)), ValueError, "one width for each"),
        (lambda ragged: ragged.padded(fill=-1), OverflowError, "-1"),
        (lambda ragged: ragged[::2], ValueError, "steps of 1"),
        (np.asarray, TypeError, "padded"),
    ],
)
def test_misuse_is_refused(use, kind, words):
    with pytest.raises(kind, match=words):
        use(Ragged(np.ones(4, "uint8"), [[2, 2]]))


@pytest.mark.parametrize(
    ("lengths", "words"),
    [
        ([], "at least one"),
        ([1, 2], "list of integers"),
        ([[4, -1]], "from 0 up"),
        ([[1.5, 1.5]], "list of integers"),
        ([[1, 1]], "adds up to 2, but values has 3"),
        ([[1], [1, 2]], r"adds up to 1, but lengths\[1\] has 2"),
    ],
)
def test_lengths_must_describe_the_values(lengths, words):
    with pytest.raises(ValueError, match=words):
        Ragged([1, 2, 3], lengths)
