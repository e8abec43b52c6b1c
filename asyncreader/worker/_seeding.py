"""Makes third-party code as reproducible as ours. Only ever in a worker's own process."""

from __future__ import annotations

import importlib.abc
import importlib.util
import random
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np

from ..data.context import digest


class _SeedOnImport(importlib.abc.MetaPathFinder):
    """For a transform that imports torch on first use, when its sample has been seeded already."""

    seed = 0

    def find_spec(self, fullname: str, *_: Any, **__: Any) -> ModuleSpec | None:
        if fullname != "torch":
            return None
        sys.meta_path.remove(self)
        try:
            spec = importlib.util.find_spec(fullname)
        finally:
            sys.meta_path.insert(0, self)
        if spec is None or spec.loader is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_seed(module: ModuleType) -> None:
            del loader.exec_module
            states = random.getstate(), np.random.get_state()
            execute(module)
            random.setstate(states[0])  # The first sample must draw as any other would.
            np.random.set_state(states[1])
            _seed_torch(self.seed)

        loader.exec_module = execute_and_seed
        return spec


_on_import = _SeedOnImport()


def seed_globals(*key: int | str) -> None:
    entropy = digest("globals", *key)
    random.seed(int.from_bytes(entropy[:8], "little"))
    np.random.seed(int.from_bytes(entropy[8:12], "little"))
    _on_import.seed = int.from_bytes(entropy[16:24], "little")
    if not _seed_torch(_on_import.seed) and _on_import not in sys.meta_path:
        sys.meta_path.insert(0, _on_import)


def _seed_torch(seed: int) -> bool:
    # Not torch.manual_seed, which also visits every device and costs 200 microseconds.
    if (generator := getattr(sys.modules.get("torch"), "default_generator", None)) is not None:
        generator.manual_seed(seed)
    return generator is not None
