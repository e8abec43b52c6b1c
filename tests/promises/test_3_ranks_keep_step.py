"""All ranks take the same number of steps, and each good sample is valid once among them."""

import pytest

from .samples import all_but, numbers_of

# Whichever way three ranks share the samples out, one has a step of nothing but these.
A_WHOLE_STEP = [12, 13, 14, 15, 16, 17, 18, 19, 21]


@pytest.mark.parametrize("bad", [[], A_WHOLE_STEP], ids=["good", "bad"])
def test_ranks_keep_step(case, bad):
    options = {"world_size": 3, "on_error": "skip", "max_errors": 99}
    ranks = [case.run({"raises": bad}, rank=rank, **options) for rank in range(3)]
    assert [len(batches) for batches in ranks] == [2, 2, 2]
    assert all(len(batch.images) for batches in ranks for batch in batches)
    numbers = [number for batches in ranks for number in numbers_of(batches)]
    if ranks[0][0].valid is None:  # torch's sampler repeats samples, and marks none.
        numbers = set(numbers)
    assert sorted(numbers) == all_but(*bad)
