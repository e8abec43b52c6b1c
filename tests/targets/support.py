"""Painted shapes whose places are known, and small COCO sets."""

import json

import cv2
import numpy as np

from asyncreader import Context
from asyncreader.ops._plan import fuse
from tests.ops.images import jpeg, smooth

BITS = [1 << 30, 1 << 10, 1]  # Their sums would not survive float32.


def run(chain, sample, seed=0, fused=True):
    sample, ctx = dict(sample), Context(seed)
    for op in fuse(chain) if fused else chain:
        sample = op(sample, ctx)
    return sample


def painted(pick, largest=90):
    """Three rectangles, each in a channel of its own, so that none hides another."""
    height, width = pick.randint(24, largest), pick.randint(24, largest)
    image, boxes = np.zeros((height, width, 3), np.uint8), []
    for channel in range(3):
        left, top = pick.randint(0, width - 8), pick.randint(0, height - 8)
        right, bottom = pick.randint(left + 8, width), pick.randint(top + 8, height)
        image[top:bottom, left:right, channel] = 255
        boxes.append([left, top, right, bottom])
    corners = np.reshape(boxes, (3, 2, 2))
    return {
        "image": image,
        "boxes": np.float32(boxes),
        "labels": [0, 1, 2],
        "masks": image.transpose(2, 0, 1) > 0,
        "mask": (image > 0) @ np.int32(BITS),
        "points": corners.mean(1),
    }


def extent(flags):
    left, top, width, height = cv2.boundingRect(flags.astype(np.uint8))
    return [left, top, left + width, top + height]


def plain(sample):
    """A sample or a batch, in a form that == compares exactly."""

    def described(value):
        if hasattr(value, "lengths"):
            return described(value.values), value.lengths[0].tolist()
        if isinstance(value, np.ndarray):
            return value.dtype, value.shape, value.tobytes()
        return value

    return {name: described(value) for name, value in sample.items()}


def coco_document():
    """Three images of which the second is empty, with ids and annotations out of order."""
    square = [4, 2, 14, 2, 14, 12, 4, 12]
    runs = {"size": [30, 40], "counts": [32, 3, 27, 3, 1135]}
    return {
        "annotations": [
            {
                "id": 71,
                "image_id": 9,
                "category_id": 44,
                "bbox": [4, 2, 10, 10],
                "segmentation": [square],
            },
            {
                "id": 72,
                "image_id": 5,
                "category_id": 3,
                "bbox": [1, 2, 2, 3],
                "iscrowd": 1,
                "segmentation": runs,
            },
            {
                "id": 73,
                "image_id": 5,
                "category_id": 44,
                "bbox": [4.5, 2, 9.5, 10],
                "iscrowd": 0,
                "segmentation": [square],
            },
        ],
        "images": [
            {"id": 5, "file_name": "a.jpg", "height": 30, "width": 40},
            {"id": 2, "file_name": "b.jpg", "height": 36, "width": 20},
            {"id": 9, "file_name": "c.jpg", "height": 24, "width": 24},
        ],
        "categories": [{"id": 44, "name": "bottle"}, {"id": 3, "name": "猫"}],
    }


def write_coco(folder, document=None):
    for image in coco_document()["images"]:
        (folder / image["file_name"]).write_bytes(jpeg(smooth(image["height"], image["width"])))
    path = folder / "instances.json"
    path.write_text(
        json.dumps(document or coco_document(), ensure_ascii=False), "utf-8", "backslashreplace"
    )
    return path
