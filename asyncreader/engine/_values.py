"""Other libraries' values and generators, as workers meet them."""

from __future__ import annotations

import copy
import pickle
import random
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._context import digest

PLAIN = frozenset({int, float, bool, str, bytes, type(None)})
"""Immutable and cheap to pickle."""


@dataclass(slots=True)
class Frozen:
    """A record's value, of which each attempt gets its own copy, so the source stays as it is."""

    value: Any
    pickled: bool

    def load(self) -> Any:
        if self.pickled:
            return pickle.loads(self.value)
        try:
            return copy.deepcopy(self.value)
        except Exception:  # Threads can share what cannot be copied, such as an open file.
            return self.value


def as_array(value: Any) -> Any:
    """Tensors and PIL images as NumPy arrays; anything else as it is."""
    if type(value) is np.ndarray or isinstance(value, np.generic | np.ma.MaskedArray):
        return value
    kind = type(value)
    if hasattr(kind, "detach") and hasattr(kind, "numpy"):
        return np.asarray(value.detach().cpu().numpy())
    if isinstance(value, np.ndarray) or hasattr(kind, "__array_interface__"):
        return np.asarray(value)
    return np.asarray(value) if hasattr(kind, "__dlpack__") else value


def seed_globals(*key: int | str) -> None:
    """Make third-party code as reproducible as ours. Only ever in a worker's own process."""
    entropy = digest("globals", *key)
    random.seed(int.from_bytes(entropy[:8], "little"))
    np.random.seed(int.from_bytes(entropy[8:12], "little"))
    # Not torch.manual_seed, which also visits every device and costs 200 microseconds.
    if (generator := getattr(sys.modules.get("torch"), "default_generator", None)) is not None:
        generator.manual_seed(int.from_bytes(entropy[16:24], "little"))
