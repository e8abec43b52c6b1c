"""Lays panels and captions out on one picture."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from PIL import Image, ImageDraw, ImageFont

from ..base.errors import ConfigError
from ..base.printing import printable
from ._pixels import Panel

_WIDTH = 1500
_CAPTION = 240  # A narrow card grows this wide for its caption.
_GAP, _SEAM, _LINE, _TEXT = 10, 3, 17, 13
_PAPER, _INK, _FAINT = (24, 26, 31), (236, 238, 242), (150, 156, 168)
# Widest coverage first: Pillow's own font has little beyond ASCII.
_FONTS = ("NotoSansCJK-Regular.ttc", "wqy-zenhei.ttc", "msyh.ttc", "Arial Unicode.ttf")


class Card(NamedTuple):
    strips: list[list[Panel]]
    caption: list[str]


def load_font(path: str | None) -> Any:
    for name in (*_FONTS, "DejaVuSans.ttf") if path is None else (path,):
        with contextlib.suppress(OSError):
            return ImageFont.truetype(name, _TEXT)
    if path is not None:
        raise ConfigError(f"{path} is not a font that can be loaded.")
    return ImageFont.load_default(_TEXT)


def lacks_glyphs(font: Any, text: str) -> bool:
    def drawn(character: str) -> bytes:
        return bytes(font.getmask(character))

    return drawn("\U0010ffff") in map(drawn, {c for c in printable(text) if not c.isspace()})


def contact_sheet(cards: Sequence[Card], font: Any) -> Image.Image:
    drawn = [_draw(card, font) for card in cards]
    width = max(card.width for card in drawn) + _GAP
    most = max(1, _WIDTH // width)
    columns = math.ceil(len(drawn) / math.ceil(len(drawn) / most))  # So the last row is not bare.
    rows = [drawn[first : first + columns] for first in range(0, len(drawn), columns)]
    heights = [max(card.height for card in row) + _GAP for row in rows]
    sheet = Image.new("RGB", (columns * width + _GAP, sum(heights) + _GAP), _PAPER)
    for number, row in enumerate(rows):
        for place, card in enumerate(row):
            sheet.paste(card, (_GAP + place * width, _GAP + sum(heights[:number])))
    return sheet


def _draw(card: Card, font: Any) -> Image.Image:
    strips = [[_fitted(panel, len(strip)) for panel in strip] for strip in card.strips]
    lines = [printable(line[:300]) for line in card.caption]
    titled = _LINE if sum(map(len, strips)) > 1 else 0
    heights = [max(picture.height for picture in strip) + titled + _SEAM for strip in strips]
    width = max(sum(picture.width + _SEAM for picture in strip) - _SEAM for strip in strips)
    needed = (min(_CAPTION, math.ceil(font.getlength(line))) for line in lines)
    width = max([width, *needed])
    image = Image.new("RGB", (width, sum(heights) + _LINE * len(card.caption)), _PAPER)
    pen, top = ImageDraw.Draw(image), 0
    for panels, pictures, height in zip(card.strips, strips, heights, strict=True):
        left = 0
        for panel, picture in zip(panels, pictures, strict=True):
            if titled:
                pen.text(
                    (left, top), _cut(printable(panel.title), font, picture.width), _FAINT, font
                )
            image.paste(picture, (left, top + titled))
            left += picture.width + _SEAM
        top += height
    for number, line in enumerate(lines):
        pen.text((0, top + number * _LINE), _cut(line, font, width), _INK, font)
    return image


def _fitted(panel: Panel, among: int) -> Image.Image:
    """At its own size where that fits. Tiny ones are enlarged by whole pixels."""
    picture = Image.fromarray(panel.pixels)
    room = min(480, (_WIDTH - 2 * _GAP) // among - _SEAM)
    if (factor := 128 // max(picture.size)) > 1:
        size = picture.width * factor, picture.height * factor
        picture = picture.resize(size, Image.Resampling.NEAREST)
    picture.thumbnail((max(room, 1), 384), Image.Resampling.LANCZOS)
    return picture


def _cut(whole: str, font: Any, width: int) -> str:
    fits = (whole[:end] + "..." * (end < len(whole)) for end in range(len(whole), 0, -1))
    return next((each for each in fits if font.getlength(each) <= width), "")
