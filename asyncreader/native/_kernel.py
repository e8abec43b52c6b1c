"""The binding of kernel.c. Each call releases the GIL."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from ctypes import addressof, c_bool, c_char, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._calls import address_of, declared, extent_of, holding, writable_address
from ._filters import OrderRule, matching_order
from ._job import PACKED_BYTES, Filter, Format, Geometry
from ._library import TURNED_OFF, UNAVAILABLE, load
from ._png import PNG_START, PngFile
from ._raster import IRREGULAR_DATA, IRREGULAR_HEADER, TOO_LARGE, UNUSUAL_CODING, Colour
from ._torch_filters import TORCH_FILTERS
from ._webp import WEBP_START, WebpFile

Turn: TypeAlias = tuple[bool, bool, bool]
"""What makes a stored image upright: reverse its rows, reverse its columns, then transpose."""

# For each `Outcome` of base.h but the last, which is an error.
_REASONS = (
    "",
    "another format",
    "progressive",
    UNUSUAL_CODING,
    "neither grey nor YCbCr",
    "unusual subsampling",
    IRREGULAR_HEADER,
    IRREGULAR_DATA,
    "only background",
    "the library is faster",
    TOO_LARGE,
    "no memory",
)
# `Filter` of resize.h.
_ANTIALIASING = ("bilinear", "bicubic", "box", "hamming", "lanczos", *TORCH_FILTERS)
_FILTERS: dict[Filter | None, int] = {None: 0, ("bilinear", False): 1}
_FILTERS |= {(name, True): number for number, name in enumerate(_ANTIALIASING, 2)}
_JOB = struct.Struct("<4q29i4x")  # `Job` of work.h.
_WARP = struct.Struct("<6dq8i")  # `Warp` of warp.c.
_NEEDS = struct.Struct("<4q")  # `Needs` of packed.h.
_JITTERS = ("brightness", "contrast", "saturation", "hue")  # `Step` of jitter.c.
_PROGRESSIVE = 2  # In the answer of `ar_read_header`.
_STREAMED_BYTES = 128 << 10
_NO_TURN = (False, False, False)
_UINT8 = np.dtype(np.uint8)

DEVICE_FILTERS = (("bilinear", False), ("bilinear", True), ("bicubic", True))


class DeviceNeeds(NamedTuple):
    """What a packed image asks of a device: `Needs` of packed.h."""

    nbytes: int
    scratch_bytes: int
    entry_points: int
    between: int


class Kernel:
    def __init__(
        self, library: ctypes.CDLL, avx2: bool, avx512: bool = False, yields: bool = False
    ) -> None:
        """If it `yields`, it declines what libjpeg-turbo decodes faster than portable code."""
        self.avx2, self.avx512, self._yields = avx2, avx512, yields
        self._orders: dict[Filter, OrderRule | None] = {}
        self._read_header = declared(library["ar_read_header"], c_int64, c_void_p, c_size_t)
        rest = (c_char_p, c_char_p, c_void_p)
        self._decode = declared(library["ar_decode"], c_int, c_void_p, c_size_t, *rest)
        self._transform = declared(library["ar_transform"], c_int, c_void_p, c_int, c_int, *rest)
        sized = (c_char_p, c_size_t)
        self._unpack = declared(library["ar_unpack"], c_int, c_void_p, c_size_t, c_char_p, *rest)
        self._check_markers = declared(library["ar_check_markers"], c_int, *sized)
        self._blur = declared(library["ar_blur"], c_bool, c_void_p, c_int, c_int, c_double, c_bool)
        self._pack = declared(
            library["ar_pack"], c_int, *sized, c_char_p, *sized, c_void_p, c_size_t, c_void_p
        )
        self._entry_points = declared(
            library["ar_entry_points"], c_size_t, *sized, c_bool, c_void_p
        )
        self._warp = declared(library["ar_warp"], c_bool, c_void_p, c_char_p, c_void_p)
        step = (c_int, c_double, c_bool)
        self._jitter = declared(library["ar_jitter"], None, c_void_p, c_int64, *step)

    def read_header(self, data: bytes, for_device: bool = False) -> tuple[int, int, int] | str:
        """The stored height and width and whether metadata may turn the image, or why not.

        It takes JPEG, PNG and WebP. A device takes only sequential JPEG.
        """
        answer = self._read_header(data, len(data))
        if answer >= 0:
            if for_device and answer & _PROGRESSIVE:
                return "progressive"
            return _jpeg_header(answer)
        if for_device or (file := _other_than_jpeg(data)) is None:
            return _REASONS[-answer]
        return file.declined or (file.height, file.width, file.has_metadata)

    def read_jpeg_header(self, file: NDArray[Any]) -> tuple[int, int, int] | None:
        """The same for a JPEG whose bytes lie in an array. None for all that is not taken."""
        answer = self._read_header(address_of(file), file.size)
        return None if answer < 0 else _jpeg_header(answer)

    def is_whole(self, data: bytes) -> bool:
        """Whether a file's markers, chunks and checksums are in order. It decodes nothing."""
        if (file := _other_than_jpeg(data)) is None:
            return not self._check_markers(data, len(data))
        return not file.declined and file.is_whole()

    def has_filter(self, filter: Filter | None) -> bool:
        """Whether the kernel has it, with the very pixels of the installed library."""
        if filter is None:
            return True
        if filter not in self._orders:
            known = filter in _FILTERS
            self._orders[filter] = matching_order(filter, self._resized) if known else None
        return self._orders[filter] is not None

    def can_do(self, geometry: Geometry) -> bool:
        return geometry.fill is not None and self.has_filter(geometry.filter)

    def decode(
        self,
        data: bytes,
        turn: Turn,
        bgr: bool,
        geometry: Geometry,
        format: Format,
        out: NDArray[Any],
        background: Colour | None = None,
    ) -> str:
        """Fills `out` and returns "", or says why not. Ask `can_do` first.

        Without a background, alpha is dropped.
        """
        job = self._job(geometry, format, out, 0, turn, bgr)
        if (file := _other_than_jpeg(data)) is None:
            outcome = self._decode(data, len(data), job, format.packed, writable_address(out))
            return _reason(outcome, geometry)
        box = None if any(turn) else geometry.narrowed().box
        raster = file.declined or file.unpack(box, background)
        if isinstance(raster, str):
            return raster
        samples = raster.samples
        source = (
            (samples, len(samples)) if raster.filtered else (address_of(samples), samples.nbytes)
        )
        outcome = self._unpack(*source, raster.packed(), job, format.packed, writable_address(out))
        return _reason(outcome, geometry)

    def decoding(
        self,
        file: NDArray[Any],
        turn: Turn,
        bgr: bool,
        geometry: Geometry,
        format: Format,
        out: NDArray[Any],
    ) -> Callable[[], int]:
        """`decode` of a JPEG, as a call for later. That returns 0 if it has filled `out`."""
        job = self._job(geometry, format, out, 0, turn, bgr)
        arguments = address_of(file), file.size, job, format.packed, writable_address(out)
        return holding(functools.partial(self._decode, *arguments), file, out)

    def pack(
        self, data: bytes, turn: Turn, bgr: bool, geometry: Geometry, known: bytes, out: memoryview
    ) -> DeviceNeeds | str:
        """Writes to `out` what a device needs to do the work of `decode`, or says why not.

        `known` is the file's `entry_points`, or empty. If `nbytes` is over the size of `out`,
        nothing is written, and that many will do. Ask `can_do` first.
        """
        job = self._packed_job(geometry, (0, 0, 0, 0), turn, bgr)
        needs = (c_int64 * len(DeviceNeeds._fields))()
        room = len(out)
        to = addressof(c_char.from_buffer(out)) if room else None
        outcome = self._pack(data, len(data), job, known, len(known), to, room, needs)
        return _reason(outcome, geometry) or DeviceNeeds(*_NEEDS.unpack(needs))

    def entry_points(self, data: bytes) -> bytes:
        """The places all through a file where a device can begin to decode. Empty if declined."""
        if not (size := self._entry_points(data, len(data), self.avx2, None)):
            return b""
        out = np.empty(size, _UINT8)
        return out[: self._entry_points(data, len(data), self.avx2, address_of(out))].tobytes()

    def takes(self, image: NDArray[Any]) -> bool:
        """Whether it is uint8 with three channels, is not empty, and its rows are packed."""
        packed = isinstance(image, np.ndarray) and image.strides[1:] == (3, 1)
        return packed and image.shape[2] == 3 and image.dtype == _UINT8 and image.size > 0

    def transform(
        self,
        image: NDArray[Any],
        geometry: Geometry,
        format: Format,
        out: NDArray[Any],
        order: OrderRule | None = None,
    ) -> bool:
        """Fills `out`, unless it is too large for the kernel. Ask `takes` and `can_do` first."""
        return not _reason(self.transforming(image, geometry, format, out, order)(), geometry)

    def transforming(
        self,
        image: NDArray[Any],
        geometry: Geometry,
        format: Format,
        out: NDArray[Any],
        order: OrderRule | None = None,
    ) -> Callable[[], int]:
        """`transform`, in the way of `decoding`."""
        height, width, _ = image.shape
        job = self._job(geometry, format, out, image.strides[0], _NO_TURN, False, order)
        arguments = address_of(image), height, width, job, format.packed, writable_address(out)
        return holding(functools.partial(self._transform, *arguments), image, out)

    def warp(
        self, image: NDArray[Any], matrix: Sequence[float], fill: Sequence[int], cubic: bool = True
    ) -> NDArray[Any] | None:
        """Pillow's bicubic or bilinear affine transform to the same size, if it is taken."""
        if not self.takes(image):
            return None
        flags = cubic, self.avx2, self.avx512
        job = _WARP.pack(*matrix, image.strides[0], *image.shape[:2], *fill, *flags)
        out = np.empty(image.shape, _UINT8)
        return out if self._warp(address_of(image), job, address_of(out)) else None

    def blur(self, image: NDArray[Any], radius: float) -> NDArray[Any] | None:
        """A copy after Pillow's `GaussianBlur(radius)`, or None if it is not taken."""
        if not self.takes(image):
            return None
        out = np.array(image, order="C")
        return out if self._blur(address_of(out), *out.shape[:2], radius, self.avx2) else None

    def jitter(self, image: NDArray[Any], steps: Sequence[tuple[str, float]]) -> NDArray[Any]:
        """A copy of the RGB image after Pillow's enhancers, or its shift of the hue."""
        out = np.array(image, _UINT8, order="C")
        address = address_of(out)
        for name, amount in steps:
            self._jitter(address, out.size // 3, _JITTERS.index(name), amount, self.avx2)
        return out

    def _job(
        self,
        geometry: Geometry,
        format: Format,
        out: NDArray[Any],
        source_pitch: int,
        turn: Turn,
        bgr: bool,
        order: OrderRule | None = None,
    ) -> bytes:
        if format.planar:
            channel_pitch, pitch, _ = out.strides
        else:
            pitch, _, channel_pitch = out.strides
        size = out.nbytes if out.flags.c_contiguous else extent_of(out)
        layout = source_pitch, pitch, channel_pitch, size
        # A large row of a batch is not read before the batch is whole.
        streams = size >= _STREAMED_BYTES and out.base is not None
        return self._packed_job(geometry, layout, turn, bgr, order, streams)

    def _packed_job(
        self,
        geometry: Geometry,
        layout: tuple[int, int, int, int],
        turn: Turn,
        bgr: bool,
        order: OrderRule | None = None,
        streams: bool = False,
    ) -> bytes:
        box, size, filter, window, kept, fill, flip_rows, flip_columns = geometry
        assert fill is not None
        if filter is not None:
            order = order or self._orders[filter]
        return _JOB.pack(
            *layout,
            *box,
            *size,
            *kept,
            *window,
            *fill,
            flip_rows,
            flip_columns,
            _FILTERS[filter],
            order is not None and order(box[2], box[3], *size),
            *turn,
            bgr,
            self.avx2,
            self.avx512,
            streams,
            self._yields,
        )

    def _resized(self, image: NDArray[Any], geometry: Geometry, order: OrderRule) -> NDArray[Any]:
        out = np.zeros(PACKED_BYTES.shape(geometry), _UINT8)
        self.transform(image, geometry, PACKED_BYTES, out, order)
        return out


def _jpeg_header(answer: int) -> tuple[int, int, int]:
    return answer >> 18, answer >> 2 & 0xFFFF, answer & 1


def _other_than_jpeg(data: bytes) -> PngFile | WebpFile | None:
    if data.startswith(PNG_START):
        return PngFile(data)
    return WebpFile(data) if data[:1] == b"R" and WEBP_START.match(data) else None


def _reason(outcome: int, geometry: Geometry) -> str:
    if outcome < len(_REASONS):
        return _REASONS[outcome]
    raise RuntimeError(f"{geometry} does not fit its image or output: a bug in asyncreader.")


@functools.cache
def kernel() -> Kernel | None:
    library, _ = load()
    if library is None:
        return None
    avx2, avx512 = (
        bool(declared(library[f"ar_has_{name}"], c_bool)()) for name in ("avx2", "avx512")
    )
    return Kernel(library, avx2, avx512, yields=not avx2)


def why_absent() -> str:
    """Why `kernel()` is None, in a few words."""
    return TURNED_OFF if load()[1] == TURNED_OFF else UNAVAILABLE
