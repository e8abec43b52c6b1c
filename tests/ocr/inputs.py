"""Small data sets and configs."""

import json

import cv2
import lmdb
import numpy as np

import asyncreader as ar
from asyncreader_paddle import ocr

DECODE = {"DecodeImage": {"img_mode": "BGR"}}


def keep(*keys):
    return {"KeepKeys": {"keep_keys": list(keys)}}


def png(value=0, height=8, width=16):
    return cv2.imencode(".png", np.full((height, width, 3), value, np.uint8))[1].tobytes()


def noise(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def box(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def scene_label(*polygons, text="word"):
    return json.dumps([{"transcription": text, "points": points} for points in polygons])


def words(folder, count, name="labels.txt", first=0):
    """Image n is grey n, and its label is `wn`."""
    numbers = range(first, first + count)
    for number in numbers:
        (folder / f"{number}.png").write_bytes(png(number))
    (folder / name).write_text("".join(f"{number}.png\tw{number}\n" for number in numbers))
    return folder / name


def write_lmdb(folder, labels, **changes):
    """A change of None leaves that key out. Underscores stand for hyphens."""
    values = {"num-samples": b"%d" % len(labels)}
    for number, label in enumerate(labels, 1):
        values |= {f"image-{number:09}": png(number), f"label-{number:09}": label.encode()}
    values |= {key.replace("_", "-"): value for key, value in changes.items()}
    folder.mkdir(parents=True, exist_ok=True)
    with lmdb.open(str(folder), sync=False) as database, database.begin(write=True) as transaction:
        for key, value in values.items():
            if value is not None:
                transaction.put(key.encode(), value)
    return folder


def config(folder, transforms=None, *, loader=None, sampler=None, shared=None, **dataset):
    """The same section for training and evaluation."""
    part = {
        "dataset": {
            "name": "SimpleDataSet",
            "data_dir": str(folder),
            "label_file_list": [str(folder / "labels.txt")],
            "transforms": transforms or [DECODE, keep("image", "label")],
            **dataset,
        },
        "loader": {
            "batch_size_per_card": 4,
            "shuffle": False,
            "drop_last": False,
            "num_workers": 0,
            **(loader or {}),
        },
        "sampler": sampler and {"name": "MultiScaleSampler", **sampler},
    }
    return {"Global": shared or {}, "Train": part, "Eval": part}


def reader(values, mode="train", **options):
    return ar.from_config(values, mode, dialect=ocr.dialect, **options)


def batches(values, mode="train", epoch=0, **options):
    with reader(values, mode, **options) as opened:
        return list(opened.epoch(epoch))


def column(batches, key):
    return [value for batch in batches for value in batch[key]]


def operator(name, **parameters):
    [op] = ocr.create_operators([{name: parameters}])
    return op


def scene(image, *polygons):
    sample = {"image": image, "label": scene_label(*polygons)}
    return operator("DetLabelEncode")(sample, ar.Context(0))
