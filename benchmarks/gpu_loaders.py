"""Loaders that feed a GPU, each set up as its documentation advises.

Each gives endless (images, labels) on the device: a random resized crop to 224 with no
antialiasing, a flip and normalising, as float32 NCHW.
"""

import contextlib
import functools
import itertools

import asyncreader as ar
from asyncreader import feed

from .timing import recipe

SIZE = 224
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TORCH, DALI, SYNTHETIC = "torch, float32", "DALI, mixed decoder", "synthetic batches"
GPU_DECODING = "asyncreader, GPU decoding"


@contextlib.contextmanager
def ours(records, batch_size, workers, device, decode):
    import torch

    where = "cpu" if device == "cpu" else feed.Cuda(decode=decode)
    options = {"batch_size": batch_size, "shuffle": True, "drop_last": True, "workers": workers}
    with ar.Reader(records, recipe(antialias=False), device=where, **options) as reader:
        yield (
            (torch.from_dlpack(batch["image"]), torch.from_dlpack(batch["label"]))
            for _ in itertools.count()
            for batch in reader
        )


class Files:
    def __init__(self, records, transform):
        self.records, self.transform = records, transform

    def __len__(self):
        return len(self.records)

    def __getitem__(self, index):
        from torchvision.io import decode_image

        record = self.records[index]
        return self.transform(decode_image(record["path"], "RGB")), record["label"]


@contextlib.contextmanager
def torch_loader(records, batch_size, workers, device, sends_bytes):
    import torch
    from torchvision.transforms import v2

    crop = [v2.RandomResizedCrop(SIZE, antialias=False), v2.RandomHorizontalFlip()]
    end = v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)])
    loader = torch.utils.data.DataLoader(
        Files(records, v2.Compose(crop if sends_bytes else [*crop, end])),
        batch_size,
        shuffle=True,
        drop_last=True,
        num_workers=workers,
        pin_memory=device != "cpu",
        persistent_workers=True,
        multiprocessing_context="spawn",  # The process has threads, and CUDA.
    )

    def batches():
        for pair in itertools.chain.from_iterable(itertools.repeat(loader)):
            images, labels = (part.to(device, non_blocking=True) for part in pair)
            yield end(images) if sends_bytes else images, labels

    try:
        yield batches()
    finally:
        if loader._iterator is not None:
            loader._iterator._shutdown_workers()


@contextlib.contextmanager
def dali_loader(records, batch_size, workers, device):
    from nvidia.dali import fn, pipeline_def, types
    from nvidia.dali.plugin.pytorch import DALIGenericIterator

    on_gpu = device != "cpu"

    @pipeline_def(batch_size=batch_size, num_threads=workers, device_id=0 if on_gpu else None)
    def define():
        paths, numbers = ([record[name] for record in records] for name in ("path", "label"))
        data, labels = fn.readers.file(files=paths, labels=numbers, random_shuffle=True)
        images = fn.decoders.image_random_crop(
            data, device="mixed" if on_gpu else "cpu", random_area=(0.08, 1)
        )
        images = fn.crop_mirror_normalize(
            fn.resize(images, size=(SIZE, SIZE), antialias=False),
            dtype=types.FLOAT,
            mean=[255 * value for value in MEAN],
            std=[255 * value for value in STD],
            mirror=fn.random.coin_flip(),
        )
        return images, labels.gpu() if on_gpu else labels

    batches = DALIGenericIterator(define(), ["image", "label"])
    yield ((batch["image"], batch["label"].view(-1).long()) for [batch] in batches)


@contextlib.contextmanager
def synthetic(records, batch_size, workers, device):
    import torch

    images = torch.randn(batch_size, 3, SIZE, SIZE, device=device)
    yield itertools.repeat((images, torch.randint(1000, (batch_size,), device=device)))


LOADERS = {
    TORCH: functools.partial(torch_loader, sends_bytes=False),
    "torch, uint8 normalised on the device": functools.partial(torch_loader, sends_bytes=True),
    DALI: dali_loader,
    "asyncreader, CPU decoding": functools.partial(ours, decode=False),
    GPU_DECODING: functools.partial(ours, decode=True),
}
