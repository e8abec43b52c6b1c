"""Which image format a file is in, told from its first bytes, and what decodes it."""

from __future__ import annotations

import re

from ...base.errors import SampleError

# A fixed list, since some of Pillow's other plugins run programs or accept almost any bytes.
# The first match wins. Each format has its signature and the name of its Pillow plugin.
_FORMATS = {
    "PNG": (rb"\x89PNG\r\n\x1a\n", "Png"),
    "JPEG": (rb"\xff\xd8", "Jpeg"),
    "WEBP": (rb"RIFF....WEBP", "WebP"),
    "GIF": (rb"GIF8[79]a", "Gif"),
    "BMP": (rb"BM....\0\0\0\0|BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0", "Bmp"),
    "TIFF": (rb"II[*+]\0|MM\0[*+]", "Tiff"),
    "AVIF": (rb"....ftyp(?:avi[fs]|(?:m[is]f1|miaf)(?:....){1,12}avi[fs])", "Avif"),
    "HEIF": (rb"....ftyp(?:he[iv][cxms]|m[is]f1)", "Heif"),
    "JPEG2000": (rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  ", "Jpeg2K"),
    "PPM": (rb"P[1-6]\s", "Ppm"),
    "DIB": (rb"[\x28\x34\x38\x6c\x7c]\0\0\0.{8}\x01\0[\x01\x04\x08\x10\x18\x20]\0", "Dib"),
    "QOI": (rb"qoif", "Qoi"),
    "PSD": (rb"8BPS\0\x01", "Psd"),
    "DDS": (rb"DDS \x7c\0\0\0", "Dds"),
    "SGI": (rb"\x01\xda[\0\x01][\x01\x02]", "Sgi"),
    "SUN": (rb"\x59\xa6\x6a\x95", "Sun"),
    "PCX": (rb"\x0a[\0\x02\x03\x05]\x01[\x01\x02\x04\x08]", "Pcx"),
    "ICO": (rb"\0\0\x01\0[^\0]\0", "Ico"),
    "XBM": (rb"#define \w+_width ", "Xbm"),
    "XPM": (rb"/\* XPM \*/", "Xpm"),
    "PAM": (rb"P7\n", None),
    "PFM": (rb"P[Ff]\s", None),
    "HDR": (rb"#\?(?:RADIANCE|RGBE)", None),
    # It has no signature. These are the kinds of image with the depths that each can have.
    "TGA": (
        rb".\0[\x02\x03\x0a\x0b].{13}[\x01\x08\x10\x18\x20]|.\x01[\x01\x09].{13}\x08",
        "Tga",
    ),
}
_LACKING = {
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "JPEG XR": rb"II\xbc\x01",
    "OpenEXR": rb"v/1\x01",
    "DICOM": rb".{128}DICM",
    "FITS": rb"SIMPLE  =",
    "ICNS": rb"icns",
    "BLP": rb"BLP[12]",
    "MSP": rb"DanM|LinS",
    "IM": rb"Image type: ",
    "EPS": rb"%!PS|\xc5\xd0\xd3\xc6",
    "WMF": rb"\xd7\xcd\xc6\x9a|\x01\0\0\0.{36} EMF",
    "PDF": rb"%PDF-",
    "SVG": rb"(?:<\?xml.{0,400}?)?<svg\b",
}
_SIGNATURES = re.compile(
    b"|".join(b"(?P<%b>%b)" % (name.encode(), start) for name, (start, _) in _FORMATS.items()),
    re.DOTALL,
)
CONVERT = "Convert it to PNG, for instance with ImageMagick."


def format_of(data: bytes) -> str:
    if match := _SIGNATURES.match(data):
        return str(match.lastgroup)
    for name, signature in _LACKING.items():
        if re.match(signature, data, re.DOTALL):
            raise unsupported(f"the {name} format")
    raise SampleError(f"not an image in a known format: it starts with {data[:16]!r}")


def pillow_plugin(kind: str) -> str | None:
    """None for a format that only OpenCV reads."""
    return _FORMATS[kind][1]


def unsupported(what: str, advice: str = CONVERT) -> SampleError:
    return SampleError(f"{what} is unsupported. {advice}")


def corrupt(kind: str, cause: object) -> SampleError:
    return SampleError(f"the {kind} file is corrupt: {cause}")
