"""Image files of every kind, and damaged ones, made from real photos."""

import io
import random
import zlib

import numpy as np
from PIL import Image, ImageCms

TEXT_CHUNK = b"\0\0\0\3tEXta\0b" + zlib.crc32(b"tEXta\0b").to_bytes(4, "big")


def write_photos(reference, folder):
    """Returns the paths of the usual files, and of the others."""
    rng, usual, odd = random.Random(0), {}, {}
    originals = sorted((reference / "data/imagenet").rglob("*.JPEG"))[:8]
    pictures = [
        Image.open(path).convert("RGB").resize((rng.randint(66, 170), rng.randint(66, 170)))
        for path in originals
    ]
    turned, photo = Image.Exif(), pictures[0]
    turned[0x0112] = 6
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for number, picture in enumerate(pictures):
        usual[f"{number}.jpg"] = encoded(picture, subsampling=number % 3, quality=60 + 5 * number)
    usual["turned.jpg"] = encoded(photo, exif=turned, dpi=(72, 72))
    usual["profile.jpg"] = encoded(photo, icc_profile=profile, comment="text")
    usual["grey.jpg"] = encoded(photo.convert("L"), icc_profile=profile)
    usual["restarts.jpg"] = encoded(photo, restart_marker_rows=1)
    usual["trailing.jpg"] = encoded(photo) + b"more"
    odd["tiny.jpg"] = encoded(photo.resize((1, 3)))
    odd["tall.jpg"] = encoded(photo.resize((5, 700)))
    usual["progressive.jpg"] = encoded(photo, progressive=True)
    odd["cmyk.jpg"] = encoded(photo.convert("CMYK"))
    odd["two.jpg"] = encoded(photo, "MPO", save_all=True, append_images=[photo])
    odd["png.jpg"] = usual["plain.png"] = encoded(photo, "PNG")
    odd["late text.png"] = odd["png.jpg"][:-12] + TEXT_CHUNK + odd["png.jpg"][-12:]
    odd["keyed.png"] = encoded(photo, "PNG", transparency=(1, 2, 3))
    odd["turned.png"] = encoded(photo, "PNG", exif=turned, icc_profile=profile)
    odd["deep.png"] = encoded(Image.fromarray(np.asarray(photo)[..., 0] * np.uint16(3)), "PNG")
    (veiled := photo.copy()).putalpha(photo.convert("L").point(lambda level: level // 64 * 85))
    for mode in ("L", "LA", "RGBA", "1"):
        usual[f"{mode}.png"] = encoded(veiled.convert(mode), "PNG", icc_profile=profile)
    usual["P.png"] = encoded(photo.convert("P"), "PNG")
    odd["few colours.png"] = encoded(photo.quantize(5), "PNG")
    usual["veiled P.png"] = encoded(veiled.quantize(9), "PNG")
    usual["keyed P.png"] = encoded(photo.convert("P"), "PNG", transparency=20)
    odd["keyed L.png"] = encoded(photo.convert("L"), "PNG", transparency=20)
    usual["lossy.webp"] = encoded(photo, "WEBP", exif=turned)
    usual["alpha.webp"] = encoded(veiled, "WEBP")
    odd["lossless.webp"] = encoded(veiled, "WEBP", lossless=True, method=0)
    odd["moving.webp"] = encoded(photo, "WEBP", save_all=True, append_images=[photo.rotate(9)])
    for kind in ("WEBP", "BMP", "GIF", "TIFF"):
        odd[f"a.{kind.lower()}"] = encoded(photo, kind)
    odd["empty.jpg"] = b""
    odd["no end.jpg"] = usual["0.jpg"][:-2]
    whole = usual | {name: odd[name] for name in ("lossless.webp", "a.webp")}
    for number in range(200):
        name = rng.choice(sorted(whole))
        odd[f"damaged {number} {name}"] = damaged(whole[name], rng)
    for name, content in (usual | odd).items():
        (folder / name).write_bytes(content)
    return [[folder / name for name in names] for names in (usual, odd)]


def encoded(picture, kind="JPEG", **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def damaged(content, rng):
    at = rng.randrange(min(len(content), rng.choice([700, 10**6])))
    before, after = content[:at], content[at:]
    return rng.choice(
        [
            before,
            before + bytes([after[0] ^ 1 << rng.randrange(8)]) + after[1:],
            before + rng.randbytes(3) + after[3:],
            before + bytes([0xFF, rng.randrange(0xC0, 0x100)]) + after,
            before + after[rng.randint(1, 300) :],
            before + bytes(200) + after[200:],
        ]
    )
