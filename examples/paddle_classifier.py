"""Trains a small Paddle model from a PaddleClas config, through the drop-in loader.

    pip install paddlepaddle
    python examples/paddle_classifier.py

It draws its own data: stripes that run across, down or both ways.
"""

import tempfile
from pathlib import Path

import numpy as np
import paddle
import yaml
from PIL import Image

from asyncreader_paddle.clas import build_dataloader  # Was: from ppcls.data import ...

CONFIG = """
Global: {epochs: 6, seed: 1}
Arch: {class_num: 3}
DataLoader:
  Train:
    dataset:
      name: ImageNetDataset
      image_root: FOLDER
      cls_label_path: FOLDER/train.txt
      transform_ops:
        - DecodeImage: {to_rgb: True}
        - RandCropImage: {size: 32, scale: [0.5, 1.0]}
        - RandFlipImage: {flip_code: 1}
        - NormalizeImage: {scale: 1.0/255.0, order: ''}
      batch_transform_ops:
        - MixupOperator: {alpha: 0.2}
    sampler: {name: DistributedBatchSampler, batch_size: 16, shuffle: True}
    loader: {num_workers: 2, use_shared_memory: True}
  Eval:
    dataset:
      name: ImageNetDataset
      image_root: FOLDER
      cls_label_path: FOLDER/val.txt
      transform_ops:
        - DecodeImage: {to_rgb: True}
        - ResizeImage: {resize_short: 36}
        - CropImage: {size: 32}
        - NormalizeImage: {scale: 1.0/255.0, order: ''}
    sampler: {name: DistributedBatchSampler, batch_size: 16}
    loader: {num_workers: 1, use_shared_memory: True}
"""


def draw_images(folder, name, count, rng):
    lines = []
    for number in range(count):
        label = number % 3
        wave = np.sin(np.arange(64) * rng.uniform(0.4, 0.8) + rng.uniform(0, 6))
        pattern = [wave[:, None], wave[None], np.outer(wave, wave)][label]
        pixels = 128 + 90 * pattern[..., None] + rng.normal(0, 10, (64, 64, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{name}{number}.jpg")
        lines.append(f"{name}{number}.jpg {label}\n")
    (folder / f"{name}.txt").write_text("".join(lines))


def train(config):
    paddle.seed(config["Global"]["seed"])
    device = paddle.set_device(paddle.get_device())
    train_loader = build_dataloader(config, "Train", device)
    eval_loader = build_dataloader(config, "Eval", device)

    nn = paddle.nn
    model = nn.Sequential(
        nn.Conv2D(3, 16, 5, stride=2),
        nn.ReLU(),
        nn.AdaptiveAvgPool2D(1),
        nn.Flatten(),
        nn.Linear(16, config["Arch"]["class_num"]),
    )
    optimizer = paddle.optimizer.Adam(0.02, parameters=model.parameters())

    for epoch in range(config["Global"]["epochs"]):
        total = 0.0
        for images, targets in train_loader:
            loss = nn.functional.cross_entropy(model(images), targets, soft_label=True)
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            total += float(loss)
        print(f"epoch {epoch} loss {total / len(train_loader):.3f}")

    right = sum(int((model(images).argmax(1) == labels).sum()) for images, labels in eval_loader)
    print(f"accuracy {right / len(eval_loader.dataset):.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        rng = np.random.default_rng(0)
        draw_images(Path(name), "train", 96, rng)
        draw_images(Path(name), "val", 36, rng)
        train(yaml.safe_load(CONFIG.replace("FOLDER", name)))
