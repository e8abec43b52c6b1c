import numpy as np
import pytest

from asyncreader import Context
from asyncreader_paddle._shared.mixes import CutmixOperator, FmixOperator, MixupOperator


@pytest.mark.parametrize("kind", [MixupOperator, CutmixOperator, FmixOperator])
def test_a_row_keeps_its_own_label_as_upstream(kind):
    weights = []
    for seed in range(40):
        batch = {"image": np.zeros((5, 3, 8, 8), np.float32), "label": np.arange(5)}
        draw = kind(0.5).draw(5, 8, 8, Context(seed))
        kind(0.5)(batch, Context(seed))
        assert batch["label"].tolist() == list(range(5))
        assert (tuple(batch["label_b"]), batch["lam"][0]) == (
            draw.partners,
            np.float32(draw.weight),
        )
        weights.append(draw.weight)
    assert min(weights) < 0.5 < max(weights)
