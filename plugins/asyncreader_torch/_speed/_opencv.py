"""OpenCV's decoding of JPEG files in colour."""

from __future__ import annotations

import os
from typing import Any

import cv2
import numpy as np

from ._pixels import count, decoded, native, sample_jpegs
from ._switch import checked_once, replaces

_JPEG = b"\xff\xd8\xff"
_MOST_PIXELS = 1 << 26  # Larger ones meet OpenCV's own limit, which can be set.
# Whether the result is BGR, by the flags. Old versions have none for RGB.
_IS_BGR = {cv2.IMREAD_COLOR: True} | (
    {cv2.IMREAD_COLOR_RGB: False} if hasattr(cv2, "IMREAD_COLOR_RGB") else {}
)


@checked_once
def _decodes_as_opencv() -> bool:
    return "OPENCV_IO_MAX_IMAGE_PIXELS" not in os.environ and all(
        np.array_equal(decoded(data, 35, 45, True), cv2.imdecode(np.frombuffer(data, "u1"), 1))  # type: ignore[arg-type]
        for data in sample_jpegs()
    )


def _is_taken(flags: Any) -> bool:
    is_known = type(flags) is int and flags & ~cv2.IMREAD_IGNORE_ORIENTATION in _IS_BGR
    return is_known and _decodes_as_opencv()


def _decode(data: bytes, flags: int) -> Any:
    image: Any = native().read_header(data)
    if not isinstance(image, str):
        height, width, may_be_turned = image
        if may_be_turned and not flags & cv2.IMREAD_IGNORE_ORIENTATION:
            image = "OpenCV may turn it upright"
        elif height * width > _MOST_PIXELS:
            image = "too large"
        elif not native().is_whole(data):
            image = "irregular or damaged data"
        else:
            image = decoded(data, height, width, _IS_BGR[flags & ~cv2.IMREAD_IGNORE_ORIENTATION])
    count(image if isinstance(image, str) else "")
    return NotImplemented if isinstance(image, str) else image


@replaces("cv2", "imread")
def _imread(_: Any, filename: Any, flags: Any = cv2.IMREAD_COLOR) -> Any:
    if not (type(filename) is str and _is_taken(flags) and os.path.isfile(filename)):
        return NotImplemented
    try:
        with open(filename, "rb", buffering=0) as file:
            data = _JPEG + file.readall() if file.read(len(_JPEG)) == _JPEG else None
    except OSError:
        data = None
    return NotImplemented if data is None else _decode(data, flags)


@replaces("cv2", "imdecode")
def _imdecode(_: Any, buf: Any, flags: Any) -> Any:
    is_bytes = type(buf) is np.ndarray and buf.dtype == np.uint8 and buf.strides == (1,)
    if not (is_bytes and buf[: len(_JPEG)].tobytes() == _JPEG and _is_taken(flags)):
        return NotImplemented
    return _decode(buf.tobytes(), flags)
