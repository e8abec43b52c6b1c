import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncreader import ConfigError, ReaderError
from asyncreader.feed import Feeder, FeedError, Ragged, Slot
from asyncreader.feed._slots import SlotCollate

DTYPES = ["bool", "uint8", "int32", "int64", "float16", "float32", "float64"]


def convert(column, shape=(), dtype="float32", level=0, **options):
    feeder = Feeder([Slot("x", shape, dtype, level)], **options)
    return feeder.feed([field] for field in column)["x"]


def one_by_one(column, level, dtype):
    """The definition: unnest element by element, then let NumPy stack the rows."""
    lengths = []
    for _ in range(level):
        lengths.append([len(sequence) for sequence in column])
        column = [element for sequence in column for element in sequence]
    return np.array(column, dtype), lengths


@st.composite
def columns(draw):
    level = draw(st.integers(0, 3))
    field = draw(st.sampled_from([st.integers(0, 255), st.floats(0, 255), st.booleans()]))
    for size in draw(st.lists(st.integers(0, 3), max_size=2)):
        field = st.lists(field, min_size=size, max_size=size)
    field = field | field.map(np.array)
    for depth in range(level):
        field = st.lists(field, max_size=3)
        field = field | field.map(tuple) | (st.nothing() if depth else field.map(np.array))
    return draw(st.lists(field, max_size=4)), level


@given(columns(), st.sampled_from(DTYPES))
def test_any_mix_of_lists_and_arrays_matches_the_definition(case, dtype):
    column, level = case
    rows, lengths = one_by_one(column, level, dtype)
    fits = "int" not in dtype or np.array_equal(rows, one_by_one(column, level, "float64")[0])
    if not fits:
        with pytest.raises(FeedError, match="cannot hold"):
            convert(column, (), dtype, level)
    result = convert(column, (), dtype, level, exact=fits)
    np.testing.assert_array_equal(result.values if level else result, rows, strict=True)
    if level:
        assert [entry.tolist() for entry in result.lengths] == lengths


@given(
    st.lists(
        st.recursive(st.integers(0, 3), lambda inner: st.lists(inner, max_size=2), max_leaves=5)
    ),
    st.sampled_from(DTYPES),
    st.integers(0, 2),
)
def test_irregular_input_fails_exactly_where_the_definition_does(column, dtype, level):
    try:
        rows, _ = one_by_one(column, level, dtype)
    except (TypeError, ValueError):
        with pytest.raises(FeedError, match=r"slot 'x', sample \d+ of the batch"):
            convert(column, (), dtype, level)
    else:
        result = convert(column, (), dtype, level)
        np.testing.assert_array_equal(result.values if level else result, rows, strict=True)


@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize("count", [1, 2])
def test_the_result_is_a_new_contiguous_array(level, count):
    source = np.arange(24, dtype="float32").reshape(2, 3, 4).T
    result = convert([source] * count, level=level)
    rows = result.values if level else result
    assert rows.flags.c_contiguous and rows.flags.writeable
    assert not np.shares_memory(rows, source)
    np.testing.assert_array_equal(rows, (np.concatenate if level else np.stack)([source] * count))


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize(
    ("field", "dtype", "cast"),
    [
        (np.array([257]), "uint8", [1]),
        (np.array([2**63], np.uint64), "int64", [-(2**63)]),
        (np.array([0.7]), "int64", [0]),
        ([2.9], "uint8", [2]),
        ([2**53 + 1, -1.9], "int64", [2**53 + 1, -1]),
        (np.array([1e5]), "float16", [np.inf]),
    ],
)
def test_a_number_that_its_slot_cannot_hold_is_refused(field, dtype, cast, level):
    with pytest.raises(FeedError, match=r"sample 1 .*(cannot hold|overflow)"):
        convert([np.zeros(len(field), dtype), field], dtype=dtype, level=level)
    assert convert([field], dtype=dtype, level=level, exact=False).tolist() == [cast]


@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize(("field", "dtype"), [(np.array([1 + 2j]), "float32"), (["0"], "bool")])
def test_a_field_of_another_kind_is_refused(field, dtype, level):
    with pytest.raises(FeedError, match=r"cannot hold (complex|text)"):
        convert([field], dtype=dtype, level=level)


def test_whole_numbers_of_any_type_fit():
    column = [[2.0], [2**53 + 1, -1], np.array([3.0]), np.array([2**62 + 1], np.uint64)]
    assert convert(column, dtype="int64", level=1).values.tolist() == [
        2,
        2**53 + 1,
        -1,
        3,
        2**62 + 1,
    ]


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64"])
def test_python_integers_fit_up_to_the_dtypes_limits(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    for column in ([[0], [high]], [[high], [low]]):
        assert convert(column, dtype=dtype, level=1).tolist() == column
    for outside in (low - 1, high + 1, 2**64):
        with pytest.raises(OverflowError, match="sample 1"):
            convert([[0], [outside]], dtype=dtype, level=1)


def test_other_kinds_of_sequence():
    boxed = np.empty(2, object)
    boxed[:] = [np.array([1, 2]), np.array([3, 4])]
    assert convert([boxed, np.empty((0, 7))], level=1).tolist() == [[[1, 2], [3, 4]], []]
    assert convert([b"ab", range(2)], dtype="int32", level=1).tolist() == [[97, 98], [0, 1]]


@pytest.mark.parametrize(
    ("column", "shape", "dtype", "level", "also", "rows", "words"),
    [
        ([1, 2, 300], [-1], "uint8", 0, OverflowError, (2,), "300"),
        ([[1], [2**63]], [-1], "int64", 1, OverflowError, (1,), "int64"),
        ([1, "a"], [-1], "float32", 0, ValueError, (1,), "'a'"),
        ([1, None], [-1], "int64", 0, TypeError, (1,), "NoneType"),
        ([1, float("nan")], [-1], "int64", 0, ValueError, (1,), "NaN"),
        ([np.ones(1), np.full(1, np.nan)], [-1], "int64", 1, ValueError, (1,), "invalid value"),
        ([np.ones(1), np.full(1, np.nan)], [-1, 1], "int64", 0, ValueError, (1,), "invalid value"),
        ([[1], 5], [-1], "int64", 1, TypeError, (1,), "found int at depth 0"),
        ([[[1]], [[2], 3]], [-1], "int64", 2, TypeError, (1,), "found int at depth 1"),
        ([[1], np.array(5)], [-1], "int64", 1, TypeError, (1,), "without axes"),
        ([[1], "23"], [-1], "int64", 1, TypeError, (1,), "found str"),
        ([[1], {2: 3}], [-1], "int64", 1, TypeError, (1,), "found dict"),
        ([[1, 2], [3, 4], [5]], [-1, 2], "int64", 0, ValueError, (2, 0), r"\[1\] here, but \[2\]"),
        ([[], [[1, 2]], [[3]]], [-1, 2], "int64", 1, ValueError, (2, 1), "rows differ"),
        ([[1, 2, 3]], [-1, 2], "int64", 0, ValueError, (0,), r"\[1, 3\] differs from"),
        ([[[1, 2]]], [-1, 3, -1], "int64", 0, ValueError, (0,), "differs from"),
        ([[1, 2, 3]], [-1, 2, 2], "int64", 0, ValueError, (0,), "cannot be reshaped"),
        ([[], [[]], [[], [1, 2]]], [-1, 2], "int64", 2, ValueError, (2,), "from 2 rows to 1"),
        ([[1, 2, 3, 4]], [2, -1], "int64", 1, ValueError, (0,), "from 4 rows to 2"),
    ],
)
def test_errors_name_the_slot_and_the_sample(column, shape, dtype, level, also, rows, words):
    with pytest.raises(
        also, match=f"^slot 'x', sample {rows[0]} of the batch: .*{words}"
    ) as caught:
        convert(column, shape, dtype, level)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, ReaderError) and isinstance(copy, also)
    assert (copy.slot, copy.rows, str(copy)) == ("x", rows, str(caught.value))


def test_samples_by_position_or_by_name():
    feeder = Feeder([Slot("a", [None, 1], "int32"), Slot("b", [-2], float)])
    result = feeder.feed(iter([(1, 2), {"b": 4, "a": 3, "other": 0}, np.array([5, 6])]))
    assert [(name, array.tolist()) for name, array in result.items()] == [
        ("a", [[1], [3], [5]]),
        ("b", [2, 4, 6]),
    ]


@pytest.mark.parametrize(
    ("sample", "words"),
    [
        ((1,), "field count is 1"),
        ([1, 2, 3], "field count is 3"),
        ({"a": 1}, "slot 'b', .* no such field"),
        (7, "not int"),
        ("12", "not str"),
    ],
)
def test_a_sample_with_the_wrong_fields(sample, words):
    feeder = Feeder([Slot("a", [-1], "int32"), Slot("b", [-1], "int32")])
    with pytest.raises(FeedError, match=words) as caught:
        feeder.feed([(1, 2), sample])
    assert caught.value.rows == (1,)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: Slot("x", [-1], "int8"), "slot 'x': the dtype 'int8'"),
        (lambda: Slot("x", [-1], "flaot32"), "the dtype 'flaot32'"),
        (lambda: Slot("x", [-1], None), "the dtype None"),
        (lambda: Slot("x", 3, "int32"), "a shape is a list"),
        (lambda: Slot("x", [1.5], "int32"), "a shape is a list"),
        (lambda: Slot("x", [-1], "int32", -1), "the level"),
        (lambda: Slot(3, [-1], "int32"), "name is a string"),
        (lambda: Feeder([Slot("x", [], "bool")] * 2), "two slots are named 'x'"),
        (lambda: Feeder(["x"]), "one is 'x'"),
        (lambda: Feeder(Slot("x", [], "bool")), "must be a list"),
    ],
)
def test_bad_slots_fail_when_they_are_built(build, words):
    with pytest.raises(ConfigError, match=words):
        build()


def test_collate_converts_slots_and_stacks_the_rest():
    collate = pickle.loads(pickle.dumps(SlotCollate([Slot("ids", [-1], "int32", 1)])))
    fields = collate([{"ids": [1, 2], "y": 0, "text": "a"}, {"ids": [3], "y": 1, "text": "b"}])
    assert isinstance(fields["ids"], Ragged) and fields["ids"].tolist() == [[1, 2], [3]]
    assert (fields["y"].tolist(), fields["text"]) == ([0, 1], ["a", "b"])
    with pytest.raises(ReaderError, match="the field 'y'"):
        collate([{"ids": []}, {"ids": [], "y": 1}])
