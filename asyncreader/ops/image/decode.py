"""From a file's bytes to upright 8-bit pixels. The content decides the format."""

from __future__ import annotations

import os
from typing import NamedTuple

from ... import native
from ...base.arrays import Array
from ...base.errors import SampleError
from ...codecs.image import jpeg, png
from ...codecs.image.depth import Background, White, background_colour
from ...codecs.image.headers import JPEG_START, JpegHeader, read_jpeg_header
from ...codecs.image.limits import MAX_PIXELS, check_pixels
from ...codecs.image.pillow import ImageFile, open_image
from ...data.context import Context, Sample
from ...native import PACKED_BYTES, Format, Geometry, Kernel, Turn
from ..base import arguments as check
from ..base.arguments import Box
from ..base.builtin import BuiltIn
from .geometry import turn
from .geometry_run import GeometryRun, cut
from .original import check_original
from .render import output_for

# For each EXIF orientation: reverse the stored rows, reverse the columns, then transpose.
TURNS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (True, True, False),
    4: (True, False, False),
    5: (False, False, True),
    6: (True, False, True),
    7: (True, True, True),
    8: (False, True, True),
}
_WHOLE = GeometryRun()


class Probe(NamedTuple):
    format: str
    height: int
    width: int


def probe(data: bytes) -> Probe:
    """The format, such as "JPEG", and the upright size, from the header alone."""
    header = _read_header(data)
    name = "JPEG" if isinstance(header, JpegHeader) else header.format
    if header.orientation > 4:
        return Probe(name, header.width, header.height)
    return Probe(name, header.height, header.width)


def _read_header(data: bytes, max_pixels: int = MAX_PIXELS) -> JpegHeader | ImageFile:
    if data.startswith(JPEG_START):
        return read_jpeg_header(data)
    if not data:
        raise SampleError("the file is empty")
    return open_image(data, max_pixels)


def _orientation(data: bytes) -> int:
    """Of a file that the kernel takes. A PNG's needs no Pillow."""
    return (png.strip_notes(data) if data.startswith(b"\x89") else _read_header(data)).orientation


class Decode(BuiltIn):
    """Turns the bytes in "data" into "image": uint8, (height, width, 3).

    `order` is "rgb" or "bgr". `upright=False` ignores the file's orientation. `strict=True` refuses
    damage that viewers pass over. `background` is the grey level or (red, green, blue) that shows
    through transparent pixels. With None, alpha is dropped and the stored colours show. `white` is
    the value that becomes 255, in files of more than 8 bits that do not state it.
    """

    deterministic = True
    decodes_to = "image"
    _turns_every_tiff = False

    def __init__(
        self,
        *,
        order: str = "rgb",
        upright: bool = True,
        max_pixels: int = MAX_PIXELS,
        strict: bool = False,
        background: Background = 255,
        white: White = None,
    ) -> None:
        self.order = check.one_of("order", order, ("rgb", "bgr"))
        self.upright = upright
        self.max_pixels = check.whole("max_pixels", max_pixels)
        self.strict = strict
        self.background = background_colour(background)
        self.white = white if white in (None, "guess") else check.positive("white", white)

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        sample["image"], _ = self._read(sample, ctx, _WHOLE, PACKED_BYTES, None)
        return sample

    def _read(
        self, sample: Sample, ctx: Context, run: GeometryRun, format: Format, row_of: Context | None
    ) -> tuple[Array, Geometry | None]:
        """Takes the sample's data, and makes the run's draws.

        Returns the result in `format`, or else some packed pixels and what is left to do to them.
        """
        data = sample.get("data")
        if type(data) is not bytes:
            data = _as_bytes(sample)
        if ctx is not None:
            ctx._max_pixels = self.max_pixels
        kernel = native.kernel()
        if kernel is None:
            return self._by_libraries(native.why_absent(), sample, ctx, run)
        header = "strict decoding" if self.strict else kernel.read_header(data)
        if isinstance(header, str):
            return self._by_libraries(header, sample, ctx, run)
        height, width, has_metadata = header
        if height * width > self.max_pixels:  # They word the refusal, which is then the same.
            return self._by_libraries("too large", sample, ctx, run)
        orientation = _orientation(data) if has_metadata else 1
        if "original" in sample:
            check_original(sample, (height, width), orientation, self.upright)
        how = TURNS[orientation if self.upright else 1]
        geometry = run.draw(width, height, ctx) if how[2] else run.draw(height, width, ctx)
        job, left_to_do = geometry, None
        if not kernel.can_do(geometry):
            job = Geometry.whole(*geometry.box[2:])._replace(box=geometry.box)
            left_to_do = geometry._replace(box=job.window)
            format, row_of = PACKED_BYTES, None
        out = output_for(job, format, row_of)
        bgr = self.order == "bgr"
        if declined := kernel.decode(data, how, bgr, job, format, out, self.background):
            return self._by_libraries(declined, sample, ctx, geometry)
        _record_path(ctx, "")
        del sample["data"]
        return out, left_to_do

    def _upright_jpeg(
        self, kernel: Kernel, file: Array, ctx: Context
    ) -> tuple[int, int, Turn] | None:
        """The upright height and width, and the turn. None unless the kernel may take it."""
        ctx._max_pixels = self.max_pixels
        if self.strict or (header := kernel.read_jpeg_header(file)) is None:
            return None
        height, width, has_metadata = header
        if height * width > self.max_pixels:
            return None
        orientation = _orientation(file.tobytes()) if has_metadata else 1
        how = TURNS[orientation if self.upright else 1]
        return (width, height, how) if how[2] else (height, width, how)

    def _by_libraries(
        self, reason: str, sample: Sample, ctx: Context, geometry: Geometry | GeometryRun
    ) -> tuple[Array, Geometry]:
        _record_path(ctx, reason)
        file = Encoded(self, sample)
        if isinstance(geometry, GeometryRun):
            geometry = geometry.draw(file.height, file.width, ctx)
        geometry = geometry.narrowed()
        image = file.part(geometry.box)
        del sample["data"]
        return image, geometry._replace(box=(0, 0, image.shape[0], image.shape[1]))


def _record_path(ctx: Context | None, declined: str) -> None:
    """For the statistics. A `Decode` draws nothing, so a caller may give it no context."""
    if ctx is not None:
        ctx._declined = declined


class Encoded:
    """A sample's file, past the checks that come before any decoding by the libraries.

    `height` and `width` are those of the decoded image, and boxes are in its coordinates.
    """

    __slots__ = (
        "_background",
        "_bgr",
        "_strict",
        "_white",
        "data",
        "header",
        "height",
        "orientation",
        "partial",
        "width",
    )

    def __init__(self, options: Decode, sample: Sample) -> None:
        data = sample.get("data")
        if type(data) is not bytes:
            data = _as_bytes(sample)
        self.header = header = _read_header(data, options.max_pixels)
        height, width = header.height, header.width
        check_pixels(height, width, options.max_pixels)
        is_tiff = not isinstance(header, JpegHeader) and header.format == "TIFF"
        upright = options.upright or (is_tiff and options._turns_every_tiff)
        if "original" in sample:
            check_original(sample, (height, width), header.orientation, upright)
        self.partial = False
        if isinstance(header, JpegHeader):
            data = jpeg.check_complete(data, header)
            self.partial = header.components != 4 and not options.strict
        self.data = data
        self.orientation = header.orientation if upright else 1
        self.height, self.width = (width, height) if self.orientation > 4 else (height, width)
        self._bgr = options.order == "bgr"
        self._strict = options.strict
        self._background = options.background
        self._white = options.white

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    def whole(self) -> Array:
        header = self.header
        if isinstance(header, JpegHeader):
            image = jpeg.decode_whole(self.data, header, self._bgr, self._strict)
        else:
            image = jpeg.in_order(
                header.pixels(self._strict, self._background, self._white), self._bgr
            )
        return turn(image, TURNS[self.orientation])

    def part(self, box: Box) -> Array:
        header = self.header
        if not self.partial or not isinstance(header, JpegHeader):
            return cut(self.whole(), box)
        box = self._stored(box)
        top = jpeg.decode_top(self.data, header, self._bgr, box[0] + box[2])
        return turn(cut(top, box), TURNS[self.orientation])

    def _stored(self, box: Box) -> Box:
        flip_rows, flip_columns, transpose = TURNS[self.orientation]
        top, left, rows, columns = (box[1], box[0], box[3], box[2]) if transpose else box
        if flip_rows:
            top = self.header.height - top - rows
        if flip_columns:
            left = self.header.width - left - columns
        return top, left, rows, columns


def _where_the_file_is(sample: Sample) -> str:
    if isinstance(sample.get("image"), str | os.PathLike):
        return 'Its "image" is a file name: call that field "path", and the reader reads it.'
    for name, value in sample.items():
        if isinstance(value, bytes):
            return (
                f'The bytes are in {name!r}: call that field "data", as '
                f"Parquet(..., data={name!r}) does."
            )
    return "It is decoded already." if "image" in sample else 'Give its record a "path".'


def _as_bytes(sample: Sample) -> bytes:
    if "data" not in sample:
        hint = _where_the_file_is(sample)
        raise SampleError(f'Decode needs "data", but the sample has {list(sample)}. {hint}')
    try:
        return bytes(memoryview(sample["data"]))
    except TypeError:
        kind = type(sample["data"]).__name__
        raise SampleError(f'Decode needs a file\'s bytes in "data", not {kind}.') from None
