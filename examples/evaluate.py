"""Evaluates a classifier on a stream, and prints the running accuracy.

    python examples/evaluate.py
    python examples/evaluate.py val_list.txt --root ILSVRC2012 --model timm/resnet18.a1_in1k

With no arguments, a tiny NumPy model names the colours of generated photos. --model takes a timm
model on Hugging Face, and needs `pip install timm`.
"""

import argparse
import asyncio
import io

import numpy as np
from PIL import Image

import asyncreader as ar
from asyncreader import ops, sources


def tiny_model():
    """Class 0, 1 or 2 for an image that is mostly red, green or blue."""
    return lambda images: images.mean(axis=(1, 2)), [ops.Decode(), ops.Resize(16)]


def timm_model(name):
    import timm
    import torch

    network = timm.create_model(f"hf_hub:{name}", pretrained=True).eval()

    @torch.inference_mode()
    def predict(images):
        return network(torch.from_numpy(images)).numpy()

    return predict, ops.for_model(network)


def generated_records(count=200):
    """Noisy patches of colour. Their tint is faint, so the tiny model gets some wrong."""
    rng = np.random.default_rng(0)
    for label in rng.integers(3, size=count).tolist():
        colour = rng.normal(110, 12, 3) + 30 * np.eye(3)[label]
        pixels = rng.normal(colour, 20, (48, 64, 3)).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG")
        yield {"data": file.getvalue(), "label": label}


async def arrivals(records):
    """Stands in for a message queue or a socket: any async iterable of dicts will do."""
    for record in records:
        await asyncio.sleep(0.001)
        yield record


async def evaluate(stream, predict, transforms, workers):
    reader = ar.Reader(
        stream,
        transforms,
        batch_size=32,
        max_wait=0.1,  # A lull in the stream does not hold back what has arrived.
        ordered=False,
        on_error="skip",
        workers=workers,
    )
    correct = seen = 0
    async with reader:
        async for batch in reader:
            # On a thread, so that the stream, which runs on this loop, goes on meanwhile.
            scores = await asyncio.to_thread(predict, batch["image"])
            correct += int((scores.argmax(axis=1) == batch["label"]).sum())
            seen += len(scores)
            print(f"top-1 {correct / seen:.1%} ({correct} of {seen})", flush=True)
    for failure in reader.failures:
        print(f"skipped {failure}")
    print(f"done: {correct} of {seen} correct, {reader.failures.count} skipped")
    return seen


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("list", nargs="?", help="a file of `path label` lines")
    parser.add_argument("--root", help="the folder that the list's paths start from")
    parser.add_argument("--model", help="such as timm/resnet18.a1_in1k")
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()
    if args.model and not args.list:
        parser.error("--model needs a list of labelled photos")
    try:
        records = sources.ImageList(args.list, args.root) if args.list else generated_records()
        predict, transforms = timm_model(args.model) if args.model else tiny_model()
        if not asyncio.run(evaluate(arrivals(records), predict, transforms, args.workers)):
            raise SystemExit("No image could be read.")
    except ar.ReaderError as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
