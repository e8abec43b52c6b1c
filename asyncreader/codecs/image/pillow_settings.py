"""Keeps the process-wide settings of Pillow and libtiff out of our decoding."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import threading
import warnings
from collections.abc import Iterator
from types import ModuleType

from PIL import Image, ImageFile

_DEFAULT_MAX_IMAGE_PIXELS = 89_478_485  # Pillow refuses twice as many.
_PLUGIN_DEFAULTS: dict[str, tuple[str, object]] = {
    "PIL.AvifImagePlugin": ("DECODE_CODEC_CHOICE", "auto"),
    "PIL.BmpImagePlugin": ("USE_RAW_ALPHA", False),
    "PIL.GifImagePlugin": ("LOADING_STRATEGY", 0),
    "PIL.TiffImagePlugin": ("READ_LIBTIFF", False),
}
_swapping = threading.Lock()


class _FalseInThisThread:
    """Stands in for a flag that the program has set, and that its other threads rely on."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def __bool__(self) -> bool:
        return threading.get_ident() != self._thread


@contextlib.contextmanager
def default_settings(plugin: ModuleType, max_pixels: int | None, quiet: bool) -> Iterator[None]:
    """Pillow takes none of these as an argument, so those that differ are swapped for a while.

    `max_pixels` is None for a plugin that applies no limit. `quiet` also silences Pillow.
    """
    with _swapping:
        swaps = _swaps(plugin, max_pixels)
        if swaps or quiet:
            with contextlib.ExitStack() as stack:
                for module, name, value in swaps:
                    stack.callback(setattr, module, name, getattr(module, name))
                    setattr(module, name, value)
                if quiet:
                    stack.enter_context(warnings.catch_warnings(action="ignore"))
                if plugin.__name__ == "PIL.TiffImagePlugin":
                    _silence_tiff(plugin, stack)
                yield
            return
    yield


def _swaps(plugin: ModuleType, max_pixels: int | None) -> list[tuple[ModuleType, str, object]]:
    swaps: list[tuple[ModuleType, str, object]] = []
    if ImageFile.LOAD_TRUNCATED_IMAGES:
        swaps.append((ImageFile, "LOAD_TRUNCATED_IMAGES", _FalseInThisThread()))
    if max_pixels is not None:
        limit = max(_DEFAULT_MAX_IMAGE_PIXELS, -(-max_pixels // 2))
        if limit != Image.MAX_IMAGE_PIXELS:
            swaps.append((Image, "MAX_IMAGE_PIXELS", limit))
    if plugin.__name__ in _PLUGIN_DEFAULTS:
        name, default = _PLUGIN_DEFAULTS[plugin.__name__]
        if getattr(plugin, name, default) != default:
            swaps.append((plugin, name, default))
    return swaps


def _silence_tiff(plugin: ModuleType, stack: contextlib.ExitStack) -> None:
    """The plugin logs some errors that it also raises, and libtiff prints its own."""
    stack.callback(setattr, plugin.logger, "disabled", plugin.logger.disabled)
    plugin.logger.disabled = True
    with contextlib.suppress(OSError, AttributeError):
        swap = ctypes.CDLL(importlib.import_module("PIL._imaging").__file__)["TIFFSetErrorHandler"]
        swap.restype, swap.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
        stack.callback(swap, swap(None))
