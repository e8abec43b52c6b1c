"""What the Paddle dialects share."""

from ._job import (
    PaddleReader,
    TrainerSeededReader,
    environment_count,
    rank_and_world_size,
    reader_options,
    trainer_seed,
)
from ._loader import PaddleLoader, collated
from ._mixes import CutmixOperator, FmixOperator, MixupOperator
from ._operators import Array, Box, CropImage, DeterministicOp, KeepKeys, Op, Sample, run_operators
from ._sampler import CountedSteps, DistributedBatchSampler, derived_seed, permutation
from ._trainer import trainer_variables, with_equal_rows
from .read import literal, with_literals

__all__ = [
    "Array",
    "Box",
    "CountedSteps",
    "CropImage",
    "CutmixOperator",
    "DeterministicOp",
    "DistributedBatchSampler",
    "FmixOperator",
    "KeepKeys",
    "MixupOperator",
    "Op",
    "PaddleLoader",
    "PaddleReader",
    "Sample",
    "TrainerSeededReader",
    "collated",
    "derived_seed",
    "environment_count",
    "literal",
    "permutation",
    "rank_and_world_size",
    "reader_options",
    "run_operators",
    "trainer_seed",
    "trainer_variables",
    "with_equal_rows",
    "with_literals",
]
