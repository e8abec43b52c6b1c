"""The DataFeeder of Paddle's `fluid` API and its two providers. Paddle is not needed."""

from ._data_feeder import DataFeeder
from ._places import LoDTensor
from ._providers import BatchedTensorProvider, ListTensorProvider
from ._variables import convert_dtype

__all__ = [
    "BatchedTensorProvider",
    "DataFeeder",
    "ListTensorProvider",
    "LoDTensor",
    "convert_dtype",
]
