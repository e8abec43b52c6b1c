"""The demo's data set: coloured shapes, with as much grain as makes a photo's file size."""

from __future__ import annotations

import colorsys
import os
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import simplejpeg

SIZE = (375, 500)

# The distances of the corners from the centre, repeated around the shape.
SHAPES = {
    "circle": [1.0] * 72,
    "cross": [1.0, 1.0, 0.48] * 4,
    "hexagon": [1.0] * 6,
    "square": [1.1] * 4,
    "star": [1.2, 0.5] * 5,
    "triangle": [1.2] * 3,
}
_MARGIN = 64


def write_shapes(folder: str, count: int) -> Iterator[int]:
    """Writes `folder/class/number.jpg`, and yields each file's size."""
    rng = np.random.default_rng(0)
    height, width = SIZE
    grain = rng.integers(0, 34, (height + _MARGIN, width + _MARGIN, 1), np.uint8).repeat(3, 2)
    names = list(SHAPES)
    for number in range(count):
        name = names[number % len(names)]
        top, left = rng.integers(_MARGIN, size=2)
        image: Any = cv2.add(_draw(name, rng), grain[top : top + height, left : left + width])
        data = simplejpeg.encode_jpeg(image, 92, colorsubsampling="420")
        os.makedirs(os.path.join(folder, name), exist_ok=True)
        with open(os.path.join(folder, name, f"{number:05}.jpg"), "xb") as file:
            file.write(data)
        yield len(data)


def _draw(name: str, rng: np.random.Generator) -> Any:
    height, width = SIZE
    hue = rng.random()
    sky = [_colour(hue + 0.5 + rng.normal(0, 0.06), 0.5, rng.uniform(0.1, 0.45)) for _ in range(4)]
    image = cv2.resize(np.array(sky, np.uint8).reshape(2, 2, 3), (width, height))
    radii = np.array(SHAPES[name]) * rng.uniform(80, 115)
    angles = (np.arange(len(radii)) / len(radii) + rng.random()) * 2 * np.pi
    centre = np.array([width, height]) / 2 + rng.uniform(-30, 30, 2)
    corners = centre + radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1)
    cv2.fillPoly(image, [(corners * 16).astype(np.int32)], _colour(hue, 0.7, 0.88), cv2.LINE_AA, 4)
    return image


def _colour(hue: float, saturation: float, value: float) -> list[int]:
    return [round(255 * part) for part in colorsys.hsv_to_rgb(hue % 1, saturation, value)]
