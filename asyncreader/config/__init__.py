"""Configs as plain data, and what a dialect's plugin needs to turn one into a reader."""

from ._arithmetic import arithmetic
from ._dialects import Dialect, from_config
from ._files import load_json, load_yaml
from ._load import load
from ._operators import build_operators, register_operator
from ._section import Section

__all__ = [
    "Dialect",
    "Section",
    "arithmetic",
    "build_operators",
    "from_config",
    "load",
    "load_json",
    "load_yaml",
    "register_operator",
]
