"""Small configs of both dialects, over images made on the spot."""

import numpy as np
from PIL import Image

SMALL = [{"DecodeImage": None}, {"ResizeImage": {"size": 8}}]


def write_list(folder, size, label=str, between=" "):
    """A list whose line i has the label i. Its images are a few, used in turn."""
    for number in range(min(size, 8)):
        pixels = np.random.default_rng(number).integers(0, 256, (40, 48, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.jpg")
    path = folder / "list.txt"
    path.write_text("".join(f"{i % 8}.jpg{between}{label(i)}\n" for i in range(size)))
    return path


def legacy(path, **changes):
    section = {
        "batch_size": 4,
        "num_workers": 0,
        "file_list": str(path),
        "data_dir": str(path.parent),
        "shuffle_seed": 0,
        "transforms": [*SMALL, {"NormalizeImage": {"order": ""}}, {"ToCHWImage": None}],
        **changes,
    }
    return {"use_gpu": False, **{mode: dict(section) for mode in ("TRAIN", "VALID", "TEST")}}


def current(path, sampler=None, **dataset):
    section = {
        "dataset": {
            "name": "ImageNetDataset",
            "image_root": str(path.parent),
            "cls_label_path": str(path),
            "transform_ops": [*SMALL, {"NormalizeImage": {"order": ""}}],
            **dataset,
        },
        "sampler": sampler or {"name": "DistributedBatchSampler", "batch_size": 4},
        "loader": {"num_workers": 0, "use_shared_memory": True},
    }
    return {"Arch": {"class_num": 30}, "DataLoader": {"Train": section, "Eval": section}}


def batches_of(reader, epoch=0):
    with reader:
        return list(reader.epoch(epoch))


def rows_of(reader, epoch=0):
    return [batch.indices.tolist() for batch in batches_of(reader, epoch)]


def steps_of(reader, epoch=0):
    """The sampler's steps, without loading them."""
    return list(reader._order._steps(epoch))
