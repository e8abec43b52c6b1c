"""AlexNet's colour noise, along the principal axes of ImageNet's colours."""

from __future__ import annotations

from typing import Any

import numpy as np

from asyncreader import Context, SampleError, ops

_AXES = np.array(
    [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.814], [-0.5836, -0.6948, 0.4203]]
)
_STRENGTHS = np.array([0.2175, 0.0188, 0.0045])


class PCALighting(ops.Operator):
    uses_globals = False

    def __call__(self, sample: dict[str, Any], ctx: Context) -> dict[str, Any]:
        shape = np.shape(sample.get("image", ()))
        if shape[2:] != (3,):
            raise SampleError(f"PCALighting needs a decoded (height, width, 3) image, not {shape}.")
        offsets = _AXES @ (ctx.rng.normal(0, 0.1, 3) * _STRENGTHS)
        image = np.array(sample["image"], np.float32, order="C")
        # Whole rows at a time: NumPy is slow to broadcast over three channels.
        image.reshape(shape[0], -1)[...] += np.tile(offsets.astype(np.float32), shape[1])
        sample["image"] = image
        return sample

    def __repr__(self) -> str:
        return "PCALighting()"
