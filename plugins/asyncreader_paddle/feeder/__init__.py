"""The DataFeeder of Paddle's `fluid` API and its two providers. Paddle is not needed."""

from ._data_feeder import DataFeeder
from ._providers import BatchedTensorProvider, ListTensorProvider
from ._tensor import LoDTensor
from ._variables import convert_dtype

__all__ = [
    "BatchedTensorProvider",
    "DataFeeder",
    "ListTensorProvider",
    "LoDTensor",
    "convert_dtype",
]
