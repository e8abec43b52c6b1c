import warnings

import pytest

from asyncreader.config import Section
from asyncreader_paddle._shared.operators import run_operators
from asyncreader_paddle._shared.read import literal, with_literals


def test_literals_are_read_outside_lists_only():
    values = {"a": {"b": "1e-4", "c": "None", "d": "(1, -2)", "e": "['x']"}, "f": ["1", {"g": "2"}]}
    converted = with_literals(Section(values, file="c.yaml"))
    assert converted == {"a": {"b": 1e-4, "c": None, "d": (1, -2), "e": ["x"]}, "f": values["f"]}
    assert (converted.file, values["a"]["c"]) == ("c.yaml", "None")


@pytest.mark.parametrize(
    "text",
    ["", " ", ",", "1./255.", "./data", "print(1)", "1if x", "'\\d'", "{[]: 1}", "(" * 999, "007"],
)
def test_other_text_stays_and_nothing_is_printed(text):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert literal(text) == text
    assert not caught


def test_operators_run_on_a_copy_with_fresh_draws():
    def draw(sample, ctx):
        sample["draw"] = ctx.rng.random()
        return sample

    sample = {}
    assert run_operators(sample, [draw]) != run_operators(sample, [draw])
    assert run_operators(sample, [lambda sample, ctx: None, draw]) is None
    assert sample == {}
