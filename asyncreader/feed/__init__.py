"""Typed slots and ragged tensors: the last step from samples to a model's inputs."""

from ..data.ragged import Ragged
from ._cuda_options import Cuda
from ._devices import PerDevice
from ._errors import FeedError
from ._slots import Feeder, Slot

__all__ = ["Cuda", "FeedError", "Feeder", "PerDevice", "Ragged", "Slot"]
