"""Stand-ins for the functions of `ppocr.data` that training and inference scripts call."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from asyncreader import ConfigError
from asyncreader.config import Section, load

from .._shared.loader import PaddleLoader
from .._shared.operators import KeepKeys, run_operators
from .._shared.read import build_all
from .._shared.upstream import Upstream
from ._common import Undecodable
from ._dialect import SECTIONS, open_reader
from ._samplers import Selection
from ._table import build
from ._upstream import PADDLEOCR


@dataclass
class _TrainerDataset:
    """The trainer's one way to tell the epoch is its answer to `need_reset`.

    Before 3.7 it builds a new loader with `seed=epoch`, and since then calls `reset_data_lines`.
    """

    size: int
    config: object
    options: Mapping[str, Any]
    selection: Selection
    lacks_epoch: bool
    next_epoch: int | None = None

    def __len__(self) -> int:
        return self.size

    @property
    def need_reset(self) -> bool:
        rebuild = getattr(sys.modules.get("tools.program"), "build_dataloader", build_dataloader)
        theirs = getattr(sys.modules.get("ppocr.data"), "SimpleDataSet", None)
        # A script that rebuilds with PaddleOCR's function would replace this loader with theirs.
        replaces = rebuild.__module__ == "ppocr.data" and not hasattr(theirs, "reset_data_lines")
        if not self.lacks_epoch or replaces:
            return False
        _awaiting_epoch[id(self.config)] = self
        return True

    def reset_data_lines(self, seed: int | None = None, epoch: int | None = None) -> None:
        """Makes the next pass that epoch, which the trainer counts from 1."""
        _awaiting_epoch.pop(id(self.config), None)
        self.next_epoch = max(0, ((seed if epoch is None else epoch) or 0) - 1)
        self.selection.tells_epoch = True


class _OcrLoader(PaddleLoader):
    def _epoch_to_start(self) -> int | None:
        """`reset_data_lines` beats the `set_epoch(0)` with which the trainer follows it."""
        epoch = super()._epoch_to_start()
        told, self.dataset.next_epoch = self.dataset.next_epoch, None
        return epoch if told is None else told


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
    reader, layout, selection = open_reader(load(config), modes[mode], options)
    loader = _OcrLoader(reader, layout, place=device, log=logger)
    lacks_epoch = mode == "Train" and earlier is None
    loader.dataset = _TrainerDataset(len(reader.source), config, options, selection, lacks_epoch)
    if seed and earlier is not None:
        loader.set_epoch(seed - 1)
    return loader


def create_operators(
    params: Sequence[Mapping[str, Any]], global_config: Mapping[str, Any] | None = None
) -> list[Any]:
    """The operators of a `transforms` list. `global_config` beats their own parameters."""
    entries, upstream = Section({"transforms": params}).sections("transforms"), Upstream(PADDLEOCR)
    operators = build_all(entries, lambda entry: build(entry, global_config or {}, upstream))
    upstream.announce()
    return operators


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
