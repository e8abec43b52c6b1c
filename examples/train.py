"""Trains a small NumPy network in an async loop.

    python examples/train.py

It draws its own JPEGs: circles, squares and triangles. It needs no training framework.
"""

import asyncio
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import asyncreader as ar
from asyncreader import ops, sources

SIDES = {"circle": 60, "square": 4, "triangle": 3}
SIZE = 20
EPOCHS = 5


async def train(folder: Path) -> None:
    tensor = [ops.Normalize(), ops.ToCHW()]
    augment = [ops.RandomResizedCrop(SIZE, scale=(0.8, 1), ratio=(0.9, 1.1)), ops.RandomFlip()]
    model = Network(3 * SIZE * SIZE, 64, len(SIDES))

    async with ar.Pool(workers=2) as pool:  # The two readers share these workers.
        training = ar.Reader(
            sources.ImageFolder(folder / "train"),
            [ops.Decode(), *augment, *tensor],
            batch_size=32,
            shuffle=True,
            pool=pool,
        )
        async with training:
            for epoch in range(EPOCHS):
                losses = []
                async for batch in training.epoch(epoch):
                    losses.append(model.learn(batch["image"], batch["label"]))
                print(f"epoch {epoch}: loss {np.mean(losses):.3f}")

        held_out = ar.Reader(
            sources.ImageFolder(folder / "test"),
            [ops.Decode(), ops.Resize(short=SIZE + 2), ops.CenterCrop(SIZE), *tensor],
            batch_size=32,
            pool=pool,
        )
        async with held_out:
            right = [model.predict(batch["image"]) == batch["label"] async for batch in held_out]
        print(f"accuracy on unseen images: {np.concatenate(right).mean():.1%}")


class Network:
    """One hidden layer, trained by gradient descent on the cross-entropy."""

    def __init__(self, inputs: int, hidden: int, classes: int) -> None:
        rng = np.random.default_rng(0)
        self.first = rng.normal(0, inputs**-0.5, (inputs, hidden)).astype(np.float32)
        self.second = rng.normal(0, hidden**-0.5, (hidden, classes)).astype(np.float32)

    def forward(self, images):
        inputs = images.reshape(len(images), -1)
        hidden = np.maximum(inputs @ self.first, 0)
        return inputs, hidden, hidden @ self.second

    def predict(self, images):
        return self.forward(images)[2].argmax(1)

    def learn(self, images, labels, rate=0.02):
        inputs, hidden, scores = self.forward(images)
        chances = np.exp(scores - scores.max(1, keepdims=True))
        chances /= chances.sum(1, keepdims=True)
        targets = np.eye(len(SIDES), dtype=np.float32)[labels]
        slope = (chances - targets) / len(labels)
        self.first -= rate * inputs.T @ (slope @ self.second.T * (hidden > 0))
        self.second -= rate * hidden.T @ slope
        return -np.log((chances * targets).sum(1) + 1e-9).mean()


def draw_images(folder: Path, each: int, rng: np.random.Generator) -> None:
    for name, sides in SIDES.items():
        (folder / name).mkdir(parents=True)
        for number in range(each):
            paper, ink = rng.integers(0, 90, 3).tolist(), rng.integers(150, 256, 3).tolist()
            image = Image.new("RGB", (64, 64), tuple(paper))
            bounds = (*rng.uniform(30, 34, 2), rng.uniform(22, 28))
            ImageDraw.Draw(image).regular_polygon(bounds, sides, rng.uniform(-8, 8), tuple(ink))
            image.save(folder / name / f"{number}.jpg")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        random = np.random.default_rng(0)
        draw_images(Path(temporary, "train"), 200, random)
        draw_images(Path(temporary, "test"), 50, random)
        asyncio.run(train(Path(temporary)))
