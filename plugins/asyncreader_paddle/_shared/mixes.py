"""Mix operators with upstream's labels: "label" is a row's own, however small its share."""

from __future__ import annotations

from typing import Any

import numpy as np

from asyncreader import ops


class _OwnLabelFirst:
    def mix_labels(self, batch: dict[str, Any], draw: ops.MixDraw) -> None:
        super().mix_labels(batch, draw)  # type: ignore[misc]
        if "lam" in batch and draw.weight < 0.5:
            batch["label"], batch["label_b"] = batch["label_b"], batch["label"]
            batch["lam"] = np.full_like(batch["lam"], draw.weight)


class MixupOperator(_OwnLabelFirst, ops.Mixup):
    uses_globals = False


class CutmixOperator(_OwnLabelFirst, ops.Cutmix):
    uses_globals = False


class FmixOperator(_OwnLabelFirst, ops.FMix):
    uses_globals = False
