"""Configs as plain data, and what a dialect's plugin needs to turn one into a reader."""

from ._arithmetic import arithmetic
from ._dialects import Dialect, from_config
from ._files import load_json, load_yaml
from ._load import load
from ._operators import build_operators, read_entry, register_operator
from ._section import Section, Unsupported

__all__ = [
    "Dialect",
    "Section",
    "Unsupported",
    "arithmetic",
    "build_operators",
    "from_config",
    "load",
    "load_json",
    "load_yaml",
    "read_entry",
    "register_operator",
]
