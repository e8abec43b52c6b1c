"""JPEG decoding: the whole image, or only as much of it as a window needs."""

from __future__ import annotations

import threading

import cv2
import numpy as np
import simplejpeg
from PIL import Image

from .._errors import SampleError
from . import _turbo
from ._arguments import Box
from ._builtin import Array
from ._formats import unsupported
from ._headers import JPEG_END, JpegHeader, truncated
from ._image_limits import check_scans
from ._pillow import PillowFile

_KEPT_BYTES = 64 << 20
_UNWRITTEN = b"\x01\xfe\x02"
_local = threading.local()


def check_complete(data: bytes, header: JpegHeader) -> bytes:
    """The data, with an end marker. A partial decode would never notice that it is missing."""
    if not header.single_scan:
        check_scans(data, header.scan_at)
    if data.endswith(JPEG_END) or data.find(JPEG_END, header.scan_at) >= 0:
        return data
    if header.single_scan:
        # Some writers leave out only the marker. Then a strict decode finds every block.
        try:
            simplejpeg.decode_jpeg(data + JPEG_END, "GRAY", min_height=1, min_width=1)
        except ValueError:
            pass
        else:
            return data + JPEG_END
    raise truncated("JPEG")


def decode_whole(data: bytes, header: JpegHeader, bgr: bool, strict: bool = False) -> Array:
    inks = header.components == 4
    image = np.empty((header.height, header.width, 4 if inks else 3), np.uint8)
    try:
        _decode_into(image, data, "CMYK" if inks else "BGR" if bgr else "RGB", strict=strict)
    except ValueError as error:
        if header.precision != 8:
            raise unsupported(f"JPEG with {header.precision} bits") from None
        # TurboJPEG declines unusual subsamplings, which are no damage.
        if strict and "subsampling" not in str(error):
            raise SampleError(f"the JPEG file is corrupt: {error}") from None
        return in_order(PillowFile(data, "JPEG").pixels(), bgr)
    if not inks:
        return image
    picture = Image.frombytes("CMYK", (header.width, header.height), image, "raw", "CMYK;I")
    return in_order(np.array(picture.convert("RGB")), bgr)


def _decode_into(
    out: Array, data: bytes, order: str, reduced: bool = False, strict: bool = False
) -> None:
    # TurboJPEG reports a fatal error that follows a warning as a warning, and leaves the memory
    # as it was. So the last pixel is marked: it must have been overwritten.
    last = out.data.cast("B")[-3:]
    last[:] = _UNWRITTEN
    height, width = out.shape[:2] if reduced else (0, 0)
    image = simplejpeg.decode_jpeg(data, order, False, False, height, width, 1, out, strict)
    if image.shape != out.shape or (not strict and last == _UNWRITTEN):
        raise ValueError("it does not decode to the size in its header")


def in_order(rgb: Array, bgr: bool) -> Array:
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR) if bgr else rgb


def decode_window(data: bytes, header: JpegHeader, bgr: bool, window: Box, shrink: int) -> Array:
    """The image at 1/shrink, of which only `window` is sure to be filled.

    The memory is this thread's scratch, which the next call overwrites.
    """
    height, width = -(-header.height // shrink), -(-header.width // shrink)
    canvas = _scratch(height * width * 3).reshape(height, width, 3)
    top, left, rows, columns = window
    stored_rows = header.height
    if header.single_scan and rows * columns < height * width:
        if _turbo.library() is not None:
            # Chroma is interpolated from its neighbours, but not across a region's edge.
            block = max(header.sampling) // 16 * 8 // shrink or 1
            start = max(0, left - 2) // block * block
            stop = min(width, max(left + columns + 2, start + 2 * block))
            start = max(0, min(start, (stop - 8) // block * block))
            region = (top, start, rows, stop - start)
            size = (header.height, header.width)
            if _turbo.decode_region(data, size, canvas, region, shrink, bgr):
                return canvas
        stored_rows = min(stored_rows, (top + rows + 2) * shrink)
    short = data
    if stored_rows < header.height:
        # Told that the image ends sooner, any decoder stops there.
        at, view = header.height_at, memoryview(data)
        short = b"".join((view[:at], stored_rows.to_bytes(2, "big"), view[at + 2 :]))
    try:
        _decode_into(
            canvas[: -(-stored_rows // shrink)], short, "BGR" if bgr else "RGB", shrink > 1
        )
        return canvas
    except ValueError:
        whole = decode_whole(data, header, bgr)
    if shrink == 1:
        return whole
    return cv2.resize(whole, (width, height), interpolation=cv2.INTER_AREA)


def _scratch(size: int) -> Array:
    """Reused, because fresh memory costs a page fault for every 4 kB."""
    kept: Array | None = getattr(_local, "scratch", None)
    if kept is None or len(kept) < size:
        kept = np.empty(size, np.uint8)
        if size <= _KEPT_BYTES:
            _local.scratch = kept
    return kept[:size]
