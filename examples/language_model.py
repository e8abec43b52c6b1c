"""Trains distilgpt2 on two mixed and packed corpora, on any number of ranks, and resumes.

    torchrun --nproc-per-node 2 examples/language_model.py 'web/*.jsonl' 'books/*.jsonl'

It needs the `text` extra, torch and transformers. Each line has a "text". Run it again to go on
from its checkpoint, on as many ranks.
"""

import argparse
from pathlib import Path

import torch
import transformers
from torch import distributed

import asyncreader as ar
from asyncreader import ops, sources

MODEL = "distilbert/distilgpt2"


def main(args):
    distributed.init_process_group("gloo")
    corpora = [sources.JSONLines(files, shuffle=True) for files in args.corpora]
    reader = ar.Reader(
        sources.ShuffleBuffer(sources.Mixture(corpora, [3, 1], on_end="restart"), args.buffer),
        ops.Tokenize(MODEL, end="<|endoftext|>"),
        batch_size=args.batch_size,
        batching=ar.Pack("ids", args.length),
        epoch_steps=args.steps,
        shard=True,
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL).train()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    if args.checkpoint.exists():
        saved = torch.load(args.checkpoint)
        model.load_state_dict(saved["model"])
        reader.load_state_dict(saved["readers"])
    together = torch.nn.parallel.DistributedDataParallel(model)

    with reader:
        for epoch in range(reader.current_epoch, args.epochs):
            for batch in reader.epoch(epoch):
                ids, positions = (torch.from_numpy(batch[name]) for name in ("ids", "positions"))
                # A document's first token does not follow from the document before it.
                labels = ids.masked_fill(positions == 0, -100)
                loss = together(ids, position_ids=positions, labels=labels, use_cache=False).loss
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                words = f"rank {distributed.get_rank()} epoch {epoch} tokens {int(ids.sum())}"
                print(f"{words} loss {loss.item():.2f}\n", end="", flush=True)
            states = [None] * distributed.get_world_size()
            distributed.all_gather_object(states, reader.state_dict())
            if distributed.get_rank() == 0:
                draft = args.checkpoint.with_suffix(".new")
                torch.save({"model": model.state_dict(), "readers": states}, draft)
                draft.replace(args.checkpoint)
    distributed.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("corpora", nargs=2, help="JSON Lines files, mixed three to one")
    parser.add_argument("--checkpoint", type=Path, default=Path("language_model.pt"))
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--steps", type=int, default=100, help="in an epoch")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--length", type=int, default=512)
    parser.add_argument("--buffer", type=int, default=10_000)
    main(parser.parse_args())
