"""Loads the shared library, once for each process."""

from __future__ import annotations

import ctypes
import functools
import logging
import os

from ._build import FOLDER, library_name

logger = logging.getLogger("asyncreader")

TURNED_OFF = "the kernel is turned off"
UNAVAILABLE = "the kernel is not available"


@functools.cache
def load() -> tuple[ctypes.CDLL | None, str]:
    """The library, or None and the reason. It logs nothing, so workers use this."""
    if os.environ.get("ASYNCREADER_NATIVE") == "0":
        return None, TURNED_OFF
    path = FOLDER / library_name()
    if not path.exists():
        return None, "it was not built, or its sources have changed since"
    try:
        return ctypes.CDLL(os.fspath(path)), ""
    except OSError as error:
        return None, str(error)


@functools.cache
def library() -> ctypes.CDLL | None:
    """The library, or None. The first call logs why it is missing, unless it is turned off."""
    loaded, reason = load()
    if loaded is None and reason != TURNED_OFF:
        logger.warning(
            "The native kernel cannot be loaded (%s), so images take a slower path to the same "
            "pixels. Installing asyncreader again builds it.",
            reason,
        )
    return loaded
