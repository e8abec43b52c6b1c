"""Reads two epochs from loaders that libraries build, before `install()` and after it.

It is a program of its own, since ultralytics changes Pillow and OpenCV when it is imported.
"""

import random
import sys
from pathlib import Path

import numpy as np
import torch
from torchvision import transforms

import asyncreader_torch

from .data import same

ROOT = Path(sys.argv[1])
PATHS = sorted(map(str, ROOT.glob("images/a/*.jpg")))


def of_timm():
    from timm.data import create_dataset, create_loader

    options = {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "interpolation": "bicubic"}
    dataset, cpu = create_dataset("", str(ROOT / "images")), torch.device("cpu")
    loader = create_loader(dataset, (3, 64, 64), 4, True, num_workers=2, device=cpu, **options)
    return loader, loader.loader


def of_open_clip():
    import open_clip
    from open_clip import model_traits
    from open_clip_train import data, params

    (table := ROOT / "pairs.tsv").write_text("filepath\ttitle\n" + "\tphoto\n".join([*PATHS, ""]))
    args = params.parse_args(["--train-data", str(table), "--batch-size", "4", "--workers", "2"])
    args.distributed, args.rank, args.world_size = False, 0, 1
    transform, tokenizer = open_clip.image_transform(64, True), open_clip.SimpleTokenizer()
    options = {"tokenizer": tokenizer, "model_traits": model_traits.CLIP_TRAITS}
    loader = data.get_csv_dataset(args, transform, True, **options).dataloader
    return loader, loader


def of_datasets():
    import datasets

    crop = transforms.Compose([transforms.RandomResizedCrop(64), transforms.ToTensor()])
    photos = datasets.Dataset.from_dict({"image": PATHS}).cast_column("image", datasets.Image())
    photos.set_transform(lambda rows: {"x": [crop(one.convert("RGB")) for one in rows["image"]]})
    loader = torch.utils.data.DataLoader(photos, 4, shuffle=True, num_workers=2)
    return loader, loader


def of_ultralytics():
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_dataloader, build_yolo_dataset

    (ROOT / "labels/a").mkdir(parents=True, exist_ok=True)
    for path in PATHS:
        (ROOT / "labels/a" / Path(path).with_suffix(".txt").name).write_text("0 .5 .5 .4 .4\n")
    settings, names = get_cfg(overrides={"imgsz": 64}), {"names": {0: "a"}, "nc": 1, "channels": 3}
    dataset = build_yolo_dataset(settings, str(ROOT / "images/a"), 4, names)
    for step in dataset.transforms.transforms:  # It seeds itself from the system otherwise.
        if type(step).__name__ == "Albumentations":
            step.transform = None
    loader = build_dataloader(dataset, 4, 2, device="cpu")
    return loader, loader


def two_epochs(build):
    build()  # Importing a library may draw.
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    loader, inner = build()
    return [*loader, *loader], inner


if __name__ == "__main__":
    builders = of_timm, of_open_clip, of_datasets, of_ultralytics
    expected = [two_epochs(build)[0] for build in builders]
    asyncreader_torch.install()
    for build, theirs in zip(builders, expected, strict=True):
        ours, loader = two_epochs(build)
        same(ours, theirs)
        assert len(ours) == 4 and loader._asyncreader.stats().native_samples >= len(PATHS), build
