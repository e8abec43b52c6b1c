"""Carries what a script has put into modules of its own, such as a parsed config, to the workers.

A worker imports those modules afresh, and would find their defaults. So the host notes the values
that the transforms' code can reach, and the worker takes each one that differs from its own.
"""

from ._program import WithSettings
from ._search import with_settings

__all__ = ["WithSettings", "with_settings"]
