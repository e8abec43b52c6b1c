import itertools

import pytest

from . import tables
from .cases import ALL_DOORS, all_tests, cases_of, rows
from .sources import SOURCES

CHECKS = [name.removeprefix("test_") for name in all_tests()]
EVERYTHING = list(itertools.product(CHECKS, ALL_DOORS, SOURCES, ["local", "ray"]))


def test_every_row_covers_a_case():
    left_out = tables.NOT_APPLICABLE + tables.REPEATS
    assert [row for row in left_out if not any(row.covers(*one) for one in EVERYTHING)] == []
    for row in tables.KNOWN_FAILURES:
        assert any(row.covers(*one) and not rows(left_out, *one) for one in EVERYTHING), row


@pytest.mark.parametrize("check", CHECKS)
def test_no_repeat_takes_the_last_case_of_a_check(check):
    assert cases_of(check, ALL_DOORS, "local")
