import pytest

from benchmarks import chaos

pytestmark = pytest.mark.long


@pytest.mark.anyio
async def test_random_faults_change_no_batch():
    faults, disturbed, expected = await chaos.run(faults=14, seed=1)
    assert set(+faults) == set(chaos.FAULTS)
    assert disturbed == expected
    assert len(set(expected)) >= 75
