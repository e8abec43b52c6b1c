import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asyncreader import ConfigError
from asyncreader.config import arithmetic


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("1./255.", 1 / 255),
        (" 1e-4 ", 1e-4),
        ("8 - 2 - 3 * (1 + .5)", 1.5),
        ("-2**2", -4),
        ("2**-1", 0.5),
        ("2**3**2", 512),
        ("7//2", 3),
        ("08 + 1.05 - 1.05e00", 8 + 1.05 - 1.05),
        ("１２ *\n2", 24),
        (3, 3),
        (0.5, 0.5),
    ],
)
def test_values(value, expected):
    assert arithmetic(value) == expected
    assert type(arithmetic(value)) is type(expected)


@pytest.mark.parametrize(
    "value",
    [
        "",
        "1/0",
        "9**9**9",
        "1e999",
        "(-1)**.5",
        "abs(1)",
        "nan",
        "1 2",
        "(1",
        "1,5",
        "1 # 2",
        "2(3)",
        "...",
        "(" * 200,
        True,
        None,
    ],
)
def test_refusals(value):
    with pytest.raises(ConfigError):
        arithmetic(value)


EXPRESSIONS = st.recursive(
    st.sampled_from(["1", "7", "255.", ".5", "1e-3"]),
    lambda inner: st.one_of(
        st.builds("{}{}{}".format, inner, st.sampled_from(["+", "-", "*", " / ", "//"]), inner),
        inner.map("({})".format),
        inner.map("-{}".format),
    ),
    max_leaves=8,
)


@given(EXPRESSIONS)
def test_agrees_with_python(text):
    try:
        expected = eval(text)
    except ZeroDivisionError:
        with pytest.raises(ConfigError, match="divides by zero"):
            arithmetic(text)
    else:
        assert arithmetic(text) == expected


@settings(max_examples=400)
@given(st.text("09.e+-*/() ²٣", max_size=12) | st.text(max_size=5))
def test_any_text_gives_a_number_or_our_error(text):
    try:
        assert math.isfinite(arithmetic(text))
    except ConfigError as error:
        assert repr(text) in str(error)
