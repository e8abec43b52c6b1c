"""Train with DistributedDataParallel, and resume mid-epoch on any number of ranks.

    torchrun --nproc-per-node 2 examples/ddp.py train.txt valid.txt --root images

The lists hold "path label" lines. Kill the job at any time and run it again, with two ranks or
three: it goes on from the checkpoint. Once training is complete, it only evaluates.
"""

import argparse
import json
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

import asyncreader as ar
from asyncreader import ops, sources


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train_list")
    parser.add_argument("valid_list")
    parser.add_argument("--root", default=".", help="the folder that the lists' paths start from")
    parser.add_argument("--classes", type=int, default=1000)
    parser.add_argument("--size", type=int, default=64, help="the side of a crop")
    parser.add_argument("--batch-size", type=int, default=48, help="of all ranks together")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
    parser.add_argument("--save-every", type=int, default=10, help="steps")
    parser.add_argument("--trace", action="store_true", help="print each step's samples")
    parser.add_argument("--init-method", default="env://", help="how the ranks find each other")
    return parser.parse_args()


def report(**facts):
    os.write(1, f"{json.dumps(facts)}\n".encode())  # One write, so that ranks' lines do not mix.


def small_network(classes):
    # GroupNorm, since BatchNorm would make the result depend on how a step is split among ranks.
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, stride=2),
        nn.GroupNorm(4, 16),
        nn.GELU(),
        nn.Conv2d(16, 32, 3, stride=2),
        nn.GELU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(32, classes),
    )


def score(model, batch):
    """The summed loss, the right answers and the count, of the rows that are not padding."""
    labels, valid = torch.from_dlpack(batch["label"]), torch.tensor(batch.valid)
    logits = model(torch.from_dlpack(batch["image"]))
    losses = cross_entropy(logits, labels, reduction="none")
    return losses[valid].sum(), (logits.argmax(1) == labels)[valid].sum(), valid.sum()


def save(path, step, **parts):
    """Every rank has the same states, so one writes them, in one file that is replaced whole."""
    if dist.get_rank() == 0:
        states = {name: part.state_dict() for name, part in parts.items()}
        torch.save({"step": step, **states}, partial := path.with_suffix(".partial"))
        partial.replace(path)
        report(saved=step)


def train(model, optimizer, reader, args):
    parts, step = {"model": model, "optimizer": optimizer, "reader": reader}, 0
    if args.checkpoint.exists():
        checkpoint = torch.load(args.checkpoint)
        step = checkpoint["step"]
        for name, part in parts.items():
            part.load_state_dict(checkpoint[name])
    if reader.current_epoch >= args.epochs:
        return
    parallel = DistributedDataParallel(model)
    with reader:
        for epoch in range(reader.current_epoch, args.epochs):
            for batch in reader.epoch(epoch):
                loss, _, count = score(parallel, batch)
                dist.all_reduce(count)
                optimizer.zero_grad()
                # DDP averages over ranks; this makes it the mean over the step's real samples.
                (loss * dist.get_world_size() / count.clamp(min=1)).backward()
                step += 1
                if args.trace:
                    report(epoch=epoch, step=step, samples=batch.indices[batch.valid].tolist())
                optimizer.step()
                if step % args.save_every == 0:
                    save(args.checkpoint, step, **parts)
            save(args.checkpoint, step, **parts)


@torch.no_grad()
def evaluate(model, reader):
    model.eval()
    totals = torch.zeros(3, dtype=torch.float64)
    with reader:
        for batch in reader:
            totals += torch.tensor(score(model, batch))
    dist.all_reduce(totals)
    loss, right, count = totals.tolist()
    if dist.get_rank() == 0:
        report(accuracy=right / count, loss=loss / count, images=int(count))


def main():
    args = parse_arguments()
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if args.batch_size % ranks:
        raise SystemExit(f"--batch-size {args.batch_size} cannot be split among {ranks} ranks.")

    def reader(path, *geometry, **options):
        return ar.Reader(
            sources.ImageList(path, root=args.root),
            [ops.Decode(), *geometry, ops.Normalize(), ops.ToCHW()],
            batch_size=args.batch_size // ranks,
            shard=True,
            **options,
        )

    size = args.size
    training = reader(args.train_list, ops.RandomResizedCrop(size), ops.RandomFlip(), shuffle=True)
    validation = reader(args.valid_list, ops.Resize(short=size * 8 // 7), ops.CenterCrop(size))
    torch.manual_seed(0)
    model = small_network(args.classes)
    # Made after the process group, an optimizer keeps gloo's threads alive, which can abort exit.
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    dist.init_process_group("gloo", args.init_method, rank=rank, world_size=ranks)
    train(model, optimizer, training, args)
    evaluate(model, validation)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
