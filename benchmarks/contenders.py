"""Each loader, set up as its documentation advises, for each kind of work.

Every loader antialiases, and every work ends in normalised float32 NCHW batches:

- recipe: random resized crop to 224 and flip, bilinear, on the photos as they are
- progressive, PNG, WebP: the recipe on the photos saved in that format
- evaluation: short side to 256, centre crop to 224
- timm: bicubic crop, flip, RandAugment, random erasing, then Mixup or Cutmix
- 12-megapixel: the recipe on 4000 × 3000 photos
- 32x32: pad by 4, random crop, flip
"""

import contextlib
import functools
import io
import itertools
import multiprocessing
import os
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from timing import WORKERS

WORKS = {
    "recipe": 64,
    "progressive": 64,
    "PNG": 64,
    "WebP": 64,
    "evaluation": 64,
    "timm": 64,
    "12-megapixel": 8,
    "32x32": 256,
}
EPOCH = 400_000  # Longer than a round, which ends by the clock.
CACHED_EPOCH = 2048
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


class Contender(NamedTuple):
    open: Callable  # (work, paths, batch size) -> a context manager of batch sizes.
    needs: tuple = ()
    works: tuple = tuple(WORKS)
    environment: tuple = ()


def our_chain(work):
    from asyncreader import ops

    decode, crop, flip = ops.Decode(), ops.RandomResizedCrop(224), ops.RandomFlip()
    tail = [ops.Normalize(), ops.ToCHW()]
    if work == "evaluation":
        return [decode, ops.Resize(short=256), ops.CenterCrop(224), *tail]
    if work == "timm":
        crop = ops.RandomResizedCrop(224, interpolation="bicubic")
        erase = ops.RandomErasing(0.25, mode="pixel")
        policy = ops.RandAugment(2, 9, variant="timm-increasing", magnitude_std=0.5)
        return [decode, crop, flip, policy, tail[0], erase, tail[1]]
    if work == "32x32":
        return [decode, ops.Pad(margins=4), ops.RandomCrop(32), flip, *tail]
    return [decode, crop, flip, *tail]


@contextlib.contextmanager
def ours(work, paths, batch_size, cache=None):
    import asyncreader as ar

    lines = itertools.cycle([f"{os.path.abspath(path)}\t0\n" for path in paths])
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.writelines(itertools.islice(lines, CACHED_EPOCH if cache else EPOCH))
        file.flush()
        source = ar.sources.ImageList(file.name)
    mixes = [ar.ops.Mixup(0.8, num_classes=1000), ar.ops.Cutmix(1.0, num_classes=1000)]
    mix = ar.ops.OneOf(mixes) if work == "timm" else None
    options = {"batch_size": batch_size, "shuffle": True, "workers": WORKERS, "cache": cache}
    with ar.Reader(source, our_chain(work), mix=mix, **options) as reader:
        if cache:
            for _ in reader:
                pass
        yield (len(batch["image"]) for _ in itertools.count() for batch in reader)


def spin_kernel(paths, done, slot):
    import cv2

    from asyncreader import Context
    from asyncreader.ops._plan import fuse

    class IntoRow(Context):
        def empty(self, field, shape, dtype):
            return rows[self.index % len(rows)]

    cv2.setNumThreads(0)
    [kernel], rows = fuse(our_chain("recipe")), np.ones((64, 3, 224, 224), np.float32)
    for index, data in enumerate(itertools.cycle([Path(path).read_bytes() for path in paths])):
        kernel({"data": data}, IntoRow(slot, index, index=index))
        done[slot] += 1


@contextlib.contextmanager
def bare_kernel(work, paths, batch_size):
    """The fused step alone on both cores, from bytes in memory into rows: the engine's ceiling."""
    context = multiprocessing.get_context("spawn")
    done = context.RawArray("q", WORKERS)
    spinners = [context.Process(target=spin_kernel, args=(paths, done, n)) for n in range(WORKERS)]

    def finished():
        while min(done) < batch_size:
            time.sleep(0.05)
        before = sum(done)
        while True:
            time.sleep(0.05)
            yield -before + (before := sum(done))

    for spinner in spinners:
        spinner.start()
    try:
        yield finished()
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.join()


class Files:
    def __init__(self, paths, load):
        self.paths, self.load = paths, load

    def __len__(self):
        return EPOCH

    def __getitem__(self, index):
        return self.load(Path(self.paths[index % len(self.paths)]).read_bytes()), 0


@functools.cache
def timm_transform():
    from timm.data import create_transform

    options = {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel"}
    return create_transform(224, is_training=True, interpolation="bicubic", **options)


def open_rgb(data):
    from PIL import Image

    return Image.open(io.BytesIO(data)).convert("RGB")


def geometry(transforms, work):
    flip = transforms.RandomHorizontalFlip()
    if work == "evaluation":
        return [transforms.Resize(256), transforms.CenterCrop(224)]
    if work == "32x32":
        return [transforms.RandomCrop(32, padding=4), flip]
    return [transforms.RandomResizedCrop(224), flip]


@contextlib.contextmanager
def torch_loader(paths, load, batch_size, mix):
    from torch.utils.data import DataLoader, default_collate

    collate = (lambda samples: mix(*default_collate(samples))) if mix else None
    batches = iter(
        DataLoader(Files(paths, load), batch_size, num_workers=WORKERS, collate_fn=collate)
    )
    yield (len(images) for images, _ in batches)
    batches._shutdown_workers()


def torch_pillow(work, paths, batch_size):
    from torchvision import transforms

    tail = [transforms.ToTensor(), transforms.Normalize(MEAN.tolist(), STD.tolist())]
    chain, mix = transforms.Compose([*geometry(transforms, work), *tail]), None
    if work == "timm":
        from timm.data import Mixup

        chain, mix = timm_transform(), Mixup(0.8, 1.0)
    return torch_loader(paths, lambda data: chain(open_rgb(data)), batch_size, mix)


def torch_v2(work, paths, batch_size):
    import torch
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    steps, mix = geometry(v2, work), None
    tail = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN.tolist(), STD.tolist())]
    if work == "timm":
        steps[0] = v2.RandomResizedCrop(224, interpolation=v2.InterpolationMode.BICUBIC)
        steps.append(v2.RandAugment(interpolation=v2.InterpolationMode.BILINEAR))
        tail.append(v2.RandomErasing(0.25, value="random"))
        mix = v2.RandomChoice([v2.MixUp(alpha=0.8, num_classes=1000), v2.CutMix(num_classes=1000)])
    chain = v2.Compose([*steps, *tail])

    def load(data):
        return chain(decode_image(torch.frombuffer(bytearray(data), dtype=torch.uint8), mode="RGB"))

    return torch_loader(paths, load, batch_size, mix)


def random_box(height, width):
    for _ in range(10):
        area, ratio = height * width * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        h, w = round((area / ratio) ** 0.5), round((area * ratio) ** 0.5)
        if 0 < h <= height and 0 < w <= width:
            return random.randint(0, height - h), random.randint(0, width - w), h, w
    return 0, 0, height, width


def antialiased(image, size):
    from PIL import Image

    return np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BILINEAR))


def numpy_chain(work, data):
    """For loaders that bring no operators of their own: OpenCV, Pillow and NumPy, or timm."""
    import cv2

    cv2.setNumThreads(0)
    if work == "timm":
        import torch

        torch.set_num_threads(1)
        return timm_transform()(open_rgb(data)).numpy()
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
    if work == "evaluation":
        scale = 256 / min(image.shape[:2])
        image = antialiased(image, [round(side * scale) for side in image.shape[1::-1]])
        top, left = ((side - 224) // 2 for side in image.shape[:2])
        image = image[top : top + 224, left : left + 224]
    elif work == "32x32":
        top, left = random.randint(0, 8), random.randint(0, 8)
        image = cv2.copyMakeBorder(image, 4, 4, 4, 4, cv2.BORDER_CONSTANT)
        image = image[top : top + 32, left : left + 32]
    else:
        top, left, height, width = random_box(*image.shape[:2])
        image = antialiased(image[top : top + height, left : left + width], (224, 224))
    if work != "evaluation" and random.random() < 0.5:
        image = image[:, ::-1]
    planes = image.transpose(2, 0, 1).astype(np.float32, order="C")
    planes -= 255 * MEAN[:, None, None]
    planes *= 1 / (255 * STD[:, None, None])
    return planes


def numpy_mix(work, images):
    if work == "timm":
        weight = np.float32(random.betavariate(0.8, 0.8))
        if random.random() < 0.5:
            return weight * images + (1 - weight) * images[::-1]
        side = int(224 * (1 - weight) ** 0.5)
        images[..., :side, :side] = images[::-1, :, :side, :side].copy()
    return images


def numpy_collate(work, samples):
    return numpy_mix(work, np.stack([image for image, _ in samples]))


def numpy_files(work, paths):
    return Files(paths, functools.partial(numpy_chain, work))


@contextlib.contextmanager
def paddle_loader(work, paths, batch_size):
    if work == "timm":
        timm_transform()  # Imported once here, not in each forked worker.
    import paddle

    collate = functools.partial(numpy_collate, work)
    options = {"batch_size": batch_size, "num_workers": WORKERS, "collate_fn": collate}
    batches = iter(paddle.io.DataLoader(numpy_files(work, paths), **options))
    yield (len(images) for images in batches)
    batches._try_shutdown_all()


@contextlib.contextmanager
def spdl_pipeline(work, paths, batch_size):
    from spdl.pipeline import PipelineBuilder

    builder = PipelineBuilder().add_source(range(EPOCH))
    builder = builder.pipe(numpy_files(work, paths).__getitem__, concurrency=WORKERS)
    builder = builder.aggregate(batch_size).pipe(functools.partial(numpy_collate, work))
    pipeline = builder.add_sink(2).build(num_threads=WORKERS + 1)
    with pipeline.auto_stop():
        yield (len(images) for images in pipeline)


@contextlib.contextmanager
def grain_dataset(work, paths, batch_size):
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    samples = grain.MapDataset.source(numpy_files(work, paths))
    # Files in the page cache need no reading threads, as its guide says.
    dataset = samples.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    dataset = dataset.batch(batch_size, batch_fn=functools.partial(numpy_collate, work))
    batches = iter(dataset.mp_prefetch(grain.MultiprocessingOptions(num_workers=WORKERS)))
    yield (len(images) for images in batches)
    batches.close()


@contextlib.contextmanager
def dali_pipeline(work, paths, batch_size):
    from nvidia.dali import fn, pipeline_def, types
    from nvidia.dali.auto_aug.rand_augment import rand_augment

    @pipeline_def(
        batch_size=batch_size,
        num_threads=WORKERS,
        device_id=None,
        enable_conditionals=work == "timm",
    )
    def define():
        data, _ = fn.readers.file(files=paths, labels=[0] * len(paths))
        crop = {"mirror": fn.random.coin_flip()}
        if work == "evaluation":
            images = fn.resize(fn.decoders.image(data), resize_shorter=256, antialias=True)
            crop = {"crop": (224, 224)}
        elif work == "32x32":
            corner = fn.random.uniform(values=list(range(-4, 5)), shape=2, dtype=types.INT32)
            images = fn.slice(
                fn.decoders.image(data),
                start=corner,
                shape=(32, 32),
                axes=(0, 1),
                out_of_bounds_policy="pad",
            )
        else:
            images = fn.resize(
                fn.decoders.image_random_crop(data),
                size=(224, 224),
                antialias=True,
                interp_type=types.INTERP_CUBIC if work == "timm" else types.INTERP_LINEAR,
            )
        if work == "timm":  # Without the erasing, which spares it a little.
            images = rand_augment(images, n=2, m=9, shape=(224, 224))
        statistics = {"mean": (255 * MEAN).tolist(), "std": (255 * STD).tolist()}
        return fn.crop_mirror_normalize(images, dtype=types.FLOAT, **statistics, **crop)

    def sizes(pipeline):
        while True:
            [images] = pipeline.run()
            yield len(numpy_mix(work, np.array(images.as_tensor())) if work == "timm" else images)

    with contextlib.closing(sizes(define())) as batch_sizes:
        yield batch_sizes


CONTENDERS = {
    "asyncreader": Contender(ours),
    "asyncreader, kernel off": Contender(
        ours, works=("recipe",), environment=(("ASYNCREADER_NATIVE", "0"),)
    ),
    "asyncreader, cached": Contender(functools.partial(ours, cache="4GB"), works=("recipe",)),
    "bare kernel": Contender(bare_kernel, works=("recipe",)),
    "torch v2": Contender(torch_v2, ("torchvision",)),
    "torch Pillow": Contender(torch_pillow, ("torchvision", "timm")),
    "DALI": Contender(dali_pipeline, ("nvidia", "nvidia.dali")),
    "SPDL": Contender(spdl_pipeline, ("spdl", "timm")),
    "Grain": Contender(grain_dataset, ("grain", "timm")),
    "Paddle": Contender(paddle_loader, ("paddle", "timm")),
}
