"""Puts the replacements in place: in a worker for good, and in the script for one batch."""

from __future__ import annotations

import inspect
import sys
import threading
from typing import Any, NamedTuple

from asyncreader.native import kernel

from . import _compose, _files, _folders, _opencv, _warps  # noqa: F401  # Each lists some.
from ._pixels import decodes_as_pillow, has_filter
from ._switch import REPLACEMENTS, is_stock, switch

_IDLE_BATCHES = 3  # A data set that has called none of them by then is left alone.
_INHERITED = object()


class _Patch(NamedTuple):
    owner: Any
    name: str
    own: Any  # What the owner itself had.
    original: Any
    replacement: Any


_patches: list[_Patch] = []
_waiting = REPLACEMENTS
_in_use = threading.Lock()


def prepare() -> None:
    """Makes the usual comparisons before a fork, rather than in each worker of each pass."""
    if kernel() is not None:
        decodes_as_pillow()
        for name in ("bilinear", "bicubic"):
            has_filter(name)


def _find_patches() -> list[_Patch]:
    """Those of the modules that have been imported since."""
    found = []
    for one in [one for one in _waiting if one.module in sys.modules]:
        if getattr(getattr(sys.modules[one.module], "__spec__", None), "_initializing", False):
            continue
        _waiting.remove(one)
        *path, name = one.path.split(".")
        owner = sys.modules[one.module]
        for part in path:
            owner = getattr(owner, part, None)  # type: ignore[assignment]
        original = inspect.getattr_static(owner, name, None)
        is_known = original is None or is_stock(original, one.module.partition(".")[0])
        if owner is not None and is_known and (replacement := one.make(original)) is not None:
            own = vars(owner).get(name, _INHERITED)
            found.append(_Patch(owner, name, own, original, replacement))
    _patches.extend(found)
    return found


def _apply(patches: list[_Patch]) -> None:
    for patch in patches:
        if vars(patch.owner).get(patch.name, _INHERITED) is not patch.own:
            continue
        if patch.own is not _INHERITED or getattr(patch.owner, patch.name, None) is patch.original:
            setattr(patch.owner, patch.name, patch.replacement)


def _undo() -> None:
    for patch in _patches:
        if vars(patch.owner).get(patch.name) is patch.replacement:
            if patch.own is _INHERITED:
                delattr(patch.owner, patch.name)
            else:
                setattr(patch.owner, patch.name, patch.own)


def apply_for_good() -> None:
    """Call it before each batch, since a data set may import a library on first use."""
    if kernel() is None:
        return
    switch.found_in_batch.clear()
    if switch.thread != threading.get_ident() or switch.dependants is not None:
        _in_use.acquire(blocking=False)  # A loader inside the data set finds them in place.
        switch.thread, switch.dependants = threading.get_ident(), None
        _apply(_patches)
    _apply(_find_patches())


class WhileLoading:
    """After each block, the libraries and their objects are as if they had never been changed."""

    def __init__(self, speed_up: bool) -> None:
        self._chances = _IDLE_BATCHES if speed_up and kernel() is not None else 0
        self._has_applied = False

    @property
    def finds_images(self) -> bool:
        return self._chances < 0

    def __enter__(self) -> None:
        self._has_applied = self._chances != 0 and _in_use.acquire(blocking=False)
        if self._has_applied:
            try:
                _find_patches()
                switch.found_in_batch.clear()
                switch.thread, switch.dependants, switch.was_used = threading.get_ident(), [], False
                _apply(_patches)
            except BaseException:
                self.__exit__()
                raise

    def __exit__(self, *_: object) -> None:
        if not self._has_applied:
            return
        self._chances = -1 if switch.was_used else self._chances - 1
        switch.thread = None
        try:
            for reference, make_plain in switch.dependants or ():
                if (value := reference()) is not None:
                    make_plain(value)
        finally:
            switch.dependants = None
            _undo()
            _in_use.release()
