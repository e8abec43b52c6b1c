"""The command line. Workers import this package too, so only `main` loads typer and rich."""

from __future__ import annotations

import sys
from collections.abc import Sequence

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs `asyncreader` and returns its exit status."""
    try:
        from ._app import dispatch

        return dispatch(list(sys.argv[1:] if arguments is None else arguments))
    except KeyboardInterrupt:
        return 130
