"""BMN: precomputed video features with temporal-proposal labels."""

from . import _dialect as dialect
from ._dialect import BMNReader

__all__ = ["BMNReader", "dialect"]
