"""Stand-ins for the three functions of `ppocr.data` that training and inference scripts call."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from asyncreader import Batch, ConfigError, Reader
from asyncreader.config import Section, load

from .._shared import Loader, run_operators
from ._common import KeepKeys, Undecodable
from ._dialect import SECTIONS, open_reader
from ._table import build


@dataclass(frozen=True)
class _Dataset:
    size: int
    need_reset = False  # Trainers rebuild the loader each epoch if it is true, to redraw ratios.

    def __len__(self) -> int:
        return self.size


class OcrLoader(Loader):
    def __init__(self, reader: Reader, keys: Sequence[str] | None, place: Any, logger: Any) -> None:
        super().__init__(reader, _Layout(reader, keys, logger), place=place)
        self.dataset = _Dataset(len(reader.source))


@dataclass
class _Layout:
    reader: Reader
    keys: Sequence[str] | None
    logger: Any
    logged: int = 0

    def __call__(self, batch: Batch) -> list[Any]:
        # Not the batch's own failures: a step in which every sample failed gives no batch.
        failures = self.reader.failures
        if self.logger is not None and failures.count > self.logged:
            for error in failures[self.logged - failures.count :]:
                self.logger.error(f"Left out {error}")
            self.logged = failures.count
        return [batch[key] for key in self.keys or batch]


def build_dataloader(
    config: Mapping[str, Any],
    mode: str,
    device: Any,
    logger: Any,
    seed: int | None = None,
    **options: Any,
) -> OcrLoader:
    """The loader for "Train", "Eval" or "Test". A batch is a list, in the order of `keep_keys`.

    `device` is where Paddle tensors go, and `logger` is told of samples that fail; either may be
    None. `seed` replaces `Global.seed`, and `options` go to the `Reader`.
    """
    modes = {section: name for name, section in SECTIONS.items()}
    if mode not in modes:
        raise ConfigError(f"mode must be 'Train', 'Eval' or 'Test', not {mode!r}.")
    if seed is not None:
        options["seed"] = seed
    return OcrLoader(*open_reader(load(config), modes[mode], options), device, logger)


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
