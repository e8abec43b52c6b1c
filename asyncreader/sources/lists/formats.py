"""Which files look like pictures or clips."""

from __future__ import annotations

import os
import re
from collections import Counter

from ...base.text import warn
from .images import EXTENSIONS

_OTHER_MEDIA = """
    apng arw cr2 cr3 dcm dds dib dng exr hdr heic heif ico j2k jxl nef orf pcx pfm psd qoi raf rw2
    svg tga 3gp avi flv m2ts m4v mkv mov mp4 mpeg mpg mts ogv ts webm wmv y4m
"""
MEDIA = (*EXTENSIONS, *_OTHER_MEDIA.split())

_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|BM.{4}\0{4}|II[*+]\0|MM\0[*+]|RIFF.{4}(WEBP|AVI )|\xff\x0a"
    rb"|.{4}(ftyp(?!M4A)|jP  |JXL )|\x1aE\xdf\xa3|\0\0\1[\xb3\xba]|FLV\1|8BPS|v/1\1|.{128}DICM",
    re.DOTALL,
)
_OPENED = 16  # Of each other extension, so that a million annotation files cost little.
_SHOWN = 5


def is_media(name: str) -> bool:
    return os.path.splitext(name)[1][1:].lower() in MEDIA


class PassedOver:
    """The pictures and clips among the files that a folder source did not take."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._others: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    def add(self, path: str) -> None:
        kind = os.path.splitext(path)[1].lower()
        if is_media(path) or (self._others[kind] < _OPENED and _has_signature(path)):
            self._counts[kind] += 1
            self._first[kind] = min(path, self._first.get(kind, path))
        else:
            self._others[kind] += 1

    def warn(self, folder: str, advice: str) -> None:
        kinds = [
            f"{count:,} like {os.path.relpath(self._first[kind], folder)!r}"
            for kind, count in self._counts.most_common(_SHOWN)
        ]
        if kinds:
            warn(
                f"{folder}: files that look like pictures or clips were passed over, "
                f"{self._counts.total():,} in all: {', '.join(kinds)}. {advice}"
            )


def _has_signature(path: str) -> bool:
    if not os.path.isfile(path):  # Opening a pipe would block.
        return False
    try:
        with open(path, "rb") as file:
            return _SIGNATURE.match(file.read(132)) is not None
    except OSError:
        return False
