"""JPEG decoding by the libraries: the whole image, or its top."""

from __future__ import annotations

import cv2
import numpy as np
import simplejpeg
from PIL import Image

from ...base.arrays import Array
from ...base.errors import SampleError
from .formats import unsupported
from .headers import JPEG_END, JpegHeader, truncated
from .limits import check_scans
from .pillow import PillowFile

_UNWRITTEN = b"\x01\xfe\x02"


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


def _decode_into(out: Array, data: bytes, order: str, strict: bool = False) -> None:
    # TurboJPEG reports a fatal error that follows a warning as a warning, and leaves the memory
    # as it was. So the last pixel is marked: it must have been overwritten.
    last = out.data.cast("B")[-3:]
    last[:] = _UNWRITTEN
    image = simplejpeg.decode_jpeg(data, order, False, False, 0, 0, 1, out, strict)
    if image.shape != out.shape or (not strict and last == _UNWRITTEN):
        raise ValueError("it does not decode to the size in its header")


def in_order(rgb: Array, bgr: bool) -> Array:
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR) if bgr else rgb


def decode_top(data: bytes, header: JpegHeader, bgr: bool, rows: int) -> Array:
    """At least the first `rows` of the image."""
    # Two more, since chroma is interpolated from its neighbours.
    stored_rows = min(header.height, rows + 2) if header.single_scan else header.height
    short = data
    if stored_rows < header.height:
        # Told that the image ends sooner, any decoder stops there.
        at, view = header.height_at, memoryview(data)
        short = b"".join((view[:at], stored_rows.to_bytes(2, "big"), view[at + 2 :]))
    top = np.empty((stored_rows, header.width, 3), np.uint8)
    try:
        _decode_into(top, short, "BGR" if bgr else "RGB")
    except ValueError:
        return decode_whole(data, header, bgr)
    return top
