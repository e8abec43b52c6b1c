"""Stand-ins for the functions of `ppocr.data` that training and inference scripts call."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from asyncreader import ConfigError
from asyncreader.config import Section, load

from .._shared import KeepKeys, PaddleLoader, run_operators
from ._common import Undecodable
from ._dialect import SECTIONS, open_reader
from ._table import build


@dataclass
class _TrainerDataset:
    size: int
    config: object
    options: Mapping[str, Any]
    lacks_epoch: bool

    def __len__(self) -> int:
        return self.size

    @property
    def need_reset(self) -> bool:
        """The trainer's one way to tell the epoch: if this is true, it rebuilds with seed=epoch."""
        rebuild = getattr(sys.modules.get("tools.program"), "build_dataloader", build_dataloader)
        # While that script imports PaddleOCR's function, its loader would replace this one.
        if not self.lacks_epoch or rebuild.__module__ == "ppocr.data":
            return False
        _awaiting_epoch[id(self.config)] = self
        return True


_awaiting_epoch: weakref.WeakValueDictionary[int, _TrainerDataset] = weakref.WeakValueDictionary()


def set_signal_handlers() -> None:
    """Installs none: workers end with their parent, however it ends."""


def build_dataloader(
    config: Mapping[str, Any],
    mode: str,
    device: Any,
    logger: Any,
    seed: int | None = None,
    **options: Any,
) -> PaddleLoader:
    """The loader for "Train", "Eval" or "Test". A batch is a list, in the order of `keep_keys`.

    `device` is where Paddle tensors go, and `logger` is told of samples that fail; either may be
    None. `seed` replaces `Global.seed`, and `options` go to the `Reader`. But in answer to a
    loader's `dataset.need_reset`, `seed` is the epoch, from 1, and that loader's settings stay.
    """
    modes = {section: name for name, section in SECTIONS.items()}
    if mode not in modes:
        raise ConfigError(f"mode must be 'Train', 'Eval' or 'Test', not {mode!r}.")
    earlier = _awaiting_epoch.get(id(config)) if mode == "Train" and seed else None
    if earlier is not None:
        options = {**earlier.options, **options}
    elif seed is not None:
        options["seed"] = seed
    reader, keys = open_reader(load(config), modes[mode], options)
    loader = PaddleLoader(
        reader, lambda batch: [batch[key] for key in keys or batch], place=device, log=logger
    )
    lacks_epoch = mode == "Train" and earlier is None
    loader.dataset = _TrainerDataset(len(reader.source), config, options, lacks_epoch)
    if seed and earlier is not None:
        loader.set_epoch(seed - 1)
    return loader


def create_operators(
    params: Sequence[Mapping[str, Any]], global_config: Mapping[str, Any] | None = None
) -> list[Any]:
    """The operators of a `transforms` list. `global_config` beats their own parameters."""
    return build(Section({"transforms": params}).sections("transforms"), global_config or {})


def transform(data: Mapping[str, Any], ops: Iterable[Any] | None = None) -> Any:
    """Runs operators on a copy of one sample, with fresh random draws.

    Gives None if one rejects it, a list if the last is KeepKeys, and otherwise the sample.
    """
    operators = list(ops or ())
    try:
        result = run_operators(data, operators)
    except Undecodable:
        return None
    if result is not None and operators and isinstance(operators[-1], KeepKeys):
        return [result[key] for key in operators[-1].keys]
    return result
