"""Where results live. A place of Paddle's gets Paddle's tensors, which its executor accepts."""

from __future__ import annotations

import os
import sys
from typing import Any

from numpy.typing import NDArray

from asyncreader import ConfigError
from asyncreader.feed import Ragged

from ._tensor import LoDTensor


class Place:
    """The host, or one of Paddle's devices."""

    def __init__(self, place: Any) -> None:
        self._place = place
        self._core: Any = None
        if place is None or (isinstance(place, str) and place == "cpu"):
            return
        # The module that defines Paddle's places has its tensor too, in every version.
        self._core = sys.modules.get(type(place).__module__)
        if not type(place).__name__.endswith("Place") or not hasattr(self._core, "LoDTensor"):
            raise ConfigError(
                f"a place is None, 'cpu' or one of Paddle's, not {place!r}. "
                "To reach a GPU without Paddle, use asyncreader.Reader(..., device='cuda:0')"
            )

    def tensor(self, data: NDArray[Any] | Ragged) -> Any:
        # Paddle's tensor refuses a level that has no sequences, as in an empty batch.
        if self._core is None or (isinstance(data, Ragged) and not len(data.lengths[-1])):
            return LoDTensor(data)
        tensor = self._core.LoDTensor()
        if isinstance(data, Ragged):
            tensor.set(data.values, self._place)
            tensor.set_recursive_sequence_lengths([level.tolist() for level in data.lengths])
        else:
            tensor.set(data, self._place)
        return tensor

    def devices(self, num_places: int | None) -> list[Place]:
        """One place for each device of this kind that is to be fed."""
        is_gpu = type(self._place).__name__ == "CUDAPlace" or (
            hasattr(self._place, "is_gpu_place") and self._place.is_gpu_place()
        )
        given: Any
        if num_places is not None:
            origin, given = "num_places", num_places
        elif is_gpu:
            origin, given = "the number of visible GPUs", self._core.get_cuda_device_count()
        else:
            origin, given = "CPU_NUM", os.environ.get("CPU_NUM", "1")
        if not str(given).strip().isdecimal() or (count := int(given)) < 1:
            raise ConfigError(f"{origin} must be an integer from 1 up, not {given!r}")
        if not is_gpu:
            return [self] * count
        # Paddle ends the process when asked for a GPU that is not there.
        if count > (visible := self._core.get_cuda_device_count()):
            raise ConfigError(f"num_places is {count}, but the number of visible GPUs is {visible}")
        return [Place(self._core.CUDAPlace(number)) for number in range(count)]
