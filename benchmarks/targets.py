"""Detection and multi-view recipes against torchvision v2, and the memory of a COCO file.

    python benchmarks/targets.py LIST [--work boxes views]
    python benchmarks/targets.py LIST --work annotations

- boxes: scale jitter of 0.1 to 2, crop or pad to 1024, flip, normalise, with seven boxes an image
- masks: the same, with a polygon's mask for each box
- views: DINO's two views of 224 and eight of 96, with colour jitter, grey, blur and solarising

Both loaders get two workers and antialias, and take turns in each round.
"""

import argparse
import contextlib
import itertools
import json
import multiprocessing
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from timing import WORKERS, rate

import asyncreader as ar
from asyncreader import ops, sources

BATCH_SIZE = 8
SIZE = 1024
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
JITTER = {"brightness": 0.4, "contrast": 0.4, "saturation": 0.2, "hue": 0.1}
# Name: count, side, share of the area, chance of blur, chance of solarising.
VIEWS = {
    "first": (1, 224, (0.4, 1), 1, 0),
    "second": (1, 224, (0.4, 1), 0.1, 0.2),
    "local": (8, 96, (0.05, 0.4), 0.5, 0),
}
BLUR_KERNEL = 9


def write_annotations(path, photos, images, objects):
    """`photos` are (path, height, width). A polygon has 28 corners, as COCO's have on average."""
    rng, angles = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 28, endpoint=False)
    listed = [
        {"id": number, "file_name": name, "height": height, "width": width}
        for number, (name, height, width) in zip(range(images), itertools.cycle(photos))
    ]

    def outline(height, width):
        sides = rng.uniform(0.05, 0.6, 2) * (width, height)
        corner = rng.random(2) * ((width, height) - sides)
        ellipse = corner + sides * (1 + np.stack([np.cos(angles), np.sin(angles)], 1)) / 2
        box, polygon = np.round([*corner, *sides], 2).tolist(), ellipse.round(2).ravel().tolist()
        return json.dumps({"segmentation": [polygon], "area": sides.prod(), "bbox": box})[1:-1]

    outlines = [[outline(height, width) for _ in range(8)] for _, height, width in photos]
    with open(path, "w") as file:
        categories = [{"id": number, "name": str(number)} for number in range(80)]
        file.write(json.dumps({"images": listed, "categories": categories})[:-1])
        for number in range(objects):
            image = number % images
            file.write(
                (", " if number else ', "annotations": [')
                + f'{{{outlines[image % len(photos)][number // images % 8]}, "iscrowd": 0, '
                f'"image_id": {image}, "category_id": {number % 80}, "id": {number}}}'
            )
        file.write("]}")


@contextlib.contextmanager
def ours(work, annotations):
    end = [ops.Normalize(), ops.ToCHW()]
    source = sources.Coco(annotations, masks=work == "masks", upright=True)
    moves = [ops.ScaleJitter(SIZE), ops.RandomCropOrPad(SIZE), ops.RandomFlip()]
    chain = [ops.Decode(), ops.Joint(moves), *end]
    if work == "views":
        source, views = [{"path": record["path"]} for record in source], {}
        for name, (count, side, scale, blur, solarize) in VIEWS.items():
            steps = [
                ops.RandomResizedCrop(side, scale=scale, interpolation="bicubic"),
                ops.RandomFlip(),
                ops.ColorJitter(**JITTER, p=0.8),
                ops.RandomGrayscale(0.2),
                ops.GaussianBlur(kernel_size=BLUR_KERNEL, p=blur),
                *[ops.RandomSolarize(p=solarize)] * bool(solarize),
            ]
            views[name] = count, steps + end
        chain = [ops.Decode(), ops.Views(views)]
    with ar.Reader(source, chain, batch_size=BATCH_SIZE, shuffle=True, workers=WORKERS) as reader:
        yield (len(batch.indices) for _ in itertools.count() for batch in reader)


class TorchSet:
    def __init__(self, work, annotations):
        import torch
        from pycocotools.coco import COCO
        from torchvision.transforms import v2

        with contextlib.redirect_stdout(None):
            self.work, self.coco = work, COCO(annotations)
        end = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
        crop, flip = v2.RandomCrop(SIZE, pad_if_needed=True), v2.RandomHorizontalFlip()
        moves = [v2.ScaleJitter((SIZE, SIZE)), crop, flip, v2.SanitizeBoundingBoxes()]
        self.detection, self.views = v2.Compose(moves + end), []
        for count, side, scale, blur, solarize in VIEWS.values():
            steps = [
                v2.RandomResizedCrop(side, scale, interpolation=v2.InterpolationMode.BICUBIC),
                flip,
                v2.RandomApply([v2.ColorJitter(**JITTER)], 0.8),
                v2.RandomGrayscale(0.2),
                v2.RandomApply([v2.GaussianBlur(BLUR_KERNEL)], blur),
                *[v2.RandomSolarize(128, solarize)] * bool(solarize),
            ]
            self.views += [v2.Compose(steps + end)] * count

    def __len__(self):
        return len(self.coco.imgs)

    def __getitem__(self, index):
        import torch
        from torchvision import tv_tensors
        from torchvision.io import decode_image

        image = tv_tensors.Image(
            decode_image(self.coco.imgs[index]["file_name"], "RGB", apply_exif_orientation=True)
        )
        if self.work == "views":
            return [view(image) for view in self.views]
        objects = self.coco.imgToAnns[index]
        boxes = torch.tensor([each["bbox"] for each in objects])
        boxes[:, 2:] += boxes[:, :2]
        target = {
            "boxes": tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=image.shape[1:]),
            "labels": torch.tensor([each["category_id"] for each in objects]),
        }
        if self.work == "masks":
            target["masks"] = tv_tensors.Mask(np.stack(list(map(self.coco.annToMask, objects))))
        return self.detection(image, target)


@contextlib.contextmanager
def torch_v2(work, annotations):
    from torch.utils.data import DataLoader, default_collate

    def stack_images(samples):
        images, targets = zip(*samples, strict=True)
        return default_collate(images), targets

    options = {"num_workers": WORKERS, "multiprocessing_context": "fork", "shuffle": True}
    collate = None if work == "views" else stack_images
    batches = iter(
        DataLoader(TorchSet(work, annotations), BATCH_SIZE, collate_fn=collate, **options)
    )
    yield (len(batch[0]) for batch in batches)
    batches._shutdown_workers()


def compare(work, annotations, rounds, seconds):
    rates = {ours: [], torch_v2: []}
    for _ in range(rounds):
        for loader, found in rates.items():
            with loader(work, annotations) as batch_sizes:
                found.append(rate(batch_sizes, seconds))
    ratios = [a / b for a, b in zip(*rates.values(), strict=True)]
    medians = [statistics.median(each) for each in (*rates.values(), ratios)]
    print(
        "{}: {:.0f} images/s, torch v2 {:.0f}, ratio {:.2f}".format(work, *medians),
        f"({min(ratios):.2f}-{max(ratios):.2f})",
    )


def load(annotations, masks):
    before, started = psutil.Process().memory_info().rss, time.process_time()
    source = sources.Coco(annotations, masks=masks)
    seconds, after = time.process_time() - started, psutil.Process().memory_info().rss
    [peak] = (
        line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line
    )
    print(
        f"{source!r}, masks={masks}: {seconds:.0f} s of CPU; resident {after / 1e6:.0f} MB, "
        f"{before / 1e6:.0f} MB before; at most {int(peak.split()[1]) * 1024 / 1e6:.0f} MB"
    )


def main():
    from asyncreader.ops.internal import probe

    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("list", help="an image list")
    parser.add_argument("--root", help="the folder that its names start from")
    works = ["boxes", "masks", "views", "annotations"]
    parser.add_argument("--work", nargs="+", choices=works, default=works)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3, help="for each loader, in each round")
    args = parser.parse_args()

    paths = [record["path"] for record in sources.ImageList(args.list, root=args.root)[:2000]]
    photos = [(path, *probe(Path(path).read_bytes())[1:]) for path in paths]
    with tempfile.TemporaryDirectory() as folder:
        annotations = Path(folder, "instances.json")
        for work in args.work:
            if work != "annotations":
                write_annotations(annotations, photos, 4000, 28_000)
                compare(work, annotations, args.rounds, args.seconds)
                continue
            write_annotations(annotations, photos, 118_000, 860_000)
            print(f"The file has {annotations.stat().st_size / 1e6:.0f} MB.", flush=True)
            for masks in False, True:
                fresh = multiprocessing.get_context("spawn")
                (process := fresh.Process(target=load, args=(annotations, masks))).start()
                process.join()


if __name__ == "__main__":
    main()
