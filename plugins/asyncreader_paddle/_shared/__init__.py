"""What the Paddle dialects share."""

from ._literals import literal, with_literals
from ._loader import Loader
from ._ranks import environment_count, rank_and_world_size
from ._sampler import DistributedBatchSampler, Steps, deal, permutation, reader_options
from ._transform import run_operators

__all__ = [
    "DistributedBatchSampler",
    "Loader",
    "Steps",
    "deal",
    "environment_count",
    "literal",
    "permutation",
    "rank_and_world_size",
    "reader_options",
    "run_operators",
    "with_literals",
]
