"""Trains a small torchvision detector, and scores it in the original images' coordinates.

    python examples/detector.py [STEPS]

It draws its own COCO sets of discs and boxes, and downloads nothing. It needs torchvision and
the `coco` extra.
"""

import contextlib
import io
import itertools
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import nn
from torchvision.models.detection import FCOS
from torchvision.models.detection.anchor_utils import AnchorGenerator

import asyncreader as ar
from asyncreader import ops, sources

SIZE = 96
CATEGORIES = {7: "disc", 21: "box"}
TENSOR = [ops.Normalize(), ops.ToCHW()]


def train(model: nn.Module, source: sources.Coco, steps: int) -> None:
    augment = [ops.ScaleJitter(SIZE, scale=(0.8, 1.4)), ops.RandomCropOrPad(SIZE), ops.RandomFlip()]
    chain = [ops.Decode(), ops.Joint(augment, min_visible=0.3), *TENSOR]
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps)
    with ar.Reader(source, chain, batch_size=8, shuffle=True, workers=1) as reader:
        batches = itertools.chain.from_iterable(map(reader.epoch, itertools.count()))
        for step, batch in enumerate(itertools.islice(batches, steps)):
            targets = [
                {"boxes": torch.from_numpy(boxes), "labels": torch.from_numpy(labels)}
                for boxes, labels in zip(batch["boxes"], batch["labels"], strict=True)
            ]
            loss = sum(model(list(torch.from_numpy(batch["image"])), targets).values())
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            if step % 25 == 0:
                print(f"step {step}: loss {loss.item():.2f}")


@torch.no_grad()
def detect(model: nn.Module, source: sources.Coco) -> list[dict]:
    """The detections, as COCO's results format has them."""
    chain, results = [ops.Decode(), ops.Joint([ops.Letterbox(SIZE, fill=0)]), *TENSOR], []
    with ar.Reader(source, chain, batch_size=16, workers=1) as reader:
        for batch in reader:
            for row, found in enumerate(model(list(torch.from_numpy(batch["image"])))):
                boxes = batch["original"][row].boxes(found["boxes"])
                boxes[:, 2:] -= boxes[:, :2]
                results += [
                    {
                        "image_id": batch["image_id"][row].item(),
                        "category_id": source.category_ids[label],
                        "bbox": box.tolist(),
                        "score": score.item(),
                    }
                    for box, label, score in zip(
                        boxes, found["labels"], found["scores"], strict=True
                    )
                ]
    return results


def average_precision(annotations: Path, results: list[dict]) -> float:
    if not results:
        return 0
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(annotations)
        scorer = COCOeval(truth, truth.loadRes(results), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return scorer.stats[1]


def small_detector() -> nn.Module:
    def halve(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]

    backbone = nn.Sequential(*halve(3, 16), *halve(16, 32), *halve(32, 32))
    backbone.out_channels = 32
    anchors = AnchorGenerator(sizes=((8,),), aspect_ratios=((1.0,),))
    # The reader has resized and normalised already.
    as_given = {"min_size": SIZE, "max_size": SIZE, "image_mean": [0] * 3, "image_std": [1] * 3}
    return FCOS(backbone, len(CATEGORIES), anchor_generator=anchors, **as_given)


def draw_set(folder: Path, count: int, rng: np.random.Generator) -> Path:
    """Images of differing shapes, two to four times as large as the model's input."""
    folder.mkdir()
    images, annotations = [], []
    for number in range(count):
        width, height = rng.integers(220, 400, 2).tolist()
        picture = Image.new("RGB", (width, height), tuple(rng.integers(0, 90, 3).tolist()))
        for half in range(rng.integers(0, 3)):
            category, (w, h) = int(rng.choice(list(CATEGORIES))), rng.integers(60, 105, 2).tolist()
            x = half * width // 2 + int(rng.integers(width // 2 - w))
            y = int(rng.integers(height - h))
            pen, corners = ImageDraw.Draw(picture), (x, y, x + w - 1, y + h - 1)
            if CATEGORIES[category] == "disc":
                pen.ellipse(corners, "orange")
            else:
                pen.rectangle(corners, "skyblue")
            ids = {"id": len(annotations) + 1, "image_id": number, "category_id": category}
            annotations.append(ids | {"bbox": [x, y, w, h], "area": w * h, "iscrowd": 0})
        picture.save(folder / f"{number}.jpg")
        images.append(
            {"id": number, "file_name": f"{number}.jpg", "width": width, "height": height}
        )
    categories = [{"id": number, "name": name} for number, name in CATEGORIES.items()]
    document = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    path = folder / "instances.json"
    path.write_text(json.dumps(document))
    return path


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary:
        random = np.random.default_rng(0)
        training = draw_set(Path(temporary, "train"), 300, random)
        held_out = draw_set(Path(temporary, "test"), 50, random)
        detector = small_detector()
        train(detector, sources.Coco(training), int(sys.argv[1]) if sys.argv[1:] else 150)
        detections = detect(detector.eval(), sources.Coco(held_out))
        print(f"AP50 on unseen images: {average_precision(held_out, detections):.1%}")
