"""The entry point through which `asyncreader.from_config` reads both dialects."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import asyncreader as ar
from asyncreader.config import Section

from .._shared.read import with_literals
from ._current import current_reader, infer_reader
from ._legacy import SECTIONS, legacy_reader

name = "paddleclas"
_MODES = {"train": "Train", "valid": "Eval", "test": "Test"}


def recognises(config: Section) -> bool:
    # BMN's configs have sections of the same names, with other keys.
    sections = (config.get(key) for key in SECTIONS)
    return "DataLoader" in config or any(
        isinstance(section, Mapping) and ("transforms" in section or "data_dir" in section)
        for section in sections
    )


def reader(config: Section, mode: str, options: Mapping[str, Any]) -> ar.Reader:
    config = with_literals(config)
    if "DataLoader" not in config:
        return legacy_reader(config, "test" if mode == "infer" else mode, options)
    if mode == "infer":
        return infer_reader(config, options)
    return current_reader(config, _MODES.get(mode, mode), options)[0]
