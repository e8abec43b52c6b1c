"""BMN: precomputed video features with temporal-proposal labels."""

from ._dialect import BMNReader, dialect

__all__ = ["BMNReader", "dialect"]
