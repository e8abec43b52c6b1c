"""Transforms and mix operators."""

from ._operator import Operator

__all__ = ["Operator"]
