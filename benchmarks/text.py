"""The CPU time to tokenise and pack JSON Lines, against Hugging Face's datasets and Grain.

    pip install ".[text]" psutil datasets grain
    python benchmarks/text.py

The text is the source of Python's standard library. Each loader gives the same batches of
8 × 2,048 GPT-2 tokens, which is checked. The peers run in this process, which is their cheapest
way, and asyncreader's time includes its worker's. datasets makes no positions or segments.
"""

import argparse
import itertools
import json
import os
import sysconfig
import tempfile
from pathlib import Path

os.environ["TOKENIZERS_PARALLELISM"] = "false"  # Threads would only add to the peers' CPU time.

import datasets
import grain
import numpy as np
import tokenizers
from cpu_time import median_ratio, median_seconds, print_row, timed_rounds

import asyncreader as ar
from asyncreader import ops, sources

ROWS, LENGTH, END = 8, 2048, 50256
IS_COMPILED = hasattr(tokenizers.Tokenizer, "compile")  # From 1.0, and many times as fast.


def write_corpus(path, record_size, size):
    files = itertools.cycle(sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))
    with path.open("w") as out:
        while size > 0:
            text = " ".join(next(files).read_text("utf-8").split())[:size]
            for start in range(0, len(text), record_size):
                print(json.dumps({"text": text[start : start + record_size]}), file=out)
            size -= len(text)


def ids_of(encoding):
    if IS_COMPILED:
        return np.from_dlpack(encoding.ids_dlpack)
    return np.array(encoding.ids, np.int64)


def opened(path, tokenizer):
    stream = datasets.load_dataset("json", data_files=str(path), split="train", streaming=True)
    return stream, tokenizer.encode_batch if IS_COMPILED else tokenizer.encode_batch_fast


def with_map(path, tokenizer):
    """As Hugging Face's own examples pack, but with no token dropped."""
    stream, encode = opened(path, tokenizer)
    rest = []

    def pack(records):
        for each in encode(records["text"]):
            rest.extend(each.ids)
            rest.append(END)
        rows = [rest[at : at + LENGTH] for at in range(0, len(rest) - LENGTH + 1, LENGTH)]
        del rest[: len(rows) * LENGTH]
        return {"ids": rows}

    def batches():
        rest.clear()
        rows = stream.map(pack, batched=True, remove_columns="text")
        return (np.array(batch["ids"]) for batch in rows.iter(ROWS, drop_last_batch=True))

    return batches


def by_hand(path, tokenizer):
    """The least that it can cost: datasets only parses, and NumPy joins and cuts."""
    stream, encode = opened(path, tokenizer)
    end = np.array([END])

    def batches():
        rest = end[:0]
        for records in stream.iter(1000):
            parts = [part for each in encode(records["text"]) for part in (ids_of(each), end)]
            joined = np.concatenate([rest, *parts])
            whole, rest = np.split(joined, [len(joined) - len(joined) % (ROWS * LENGTH)])
            yield from whole.reshape(-1, ROWS, LENGTH)

    return batches


def with_grain(path, tokenizer):
    """It cannot read JSON Lines, so it is given the lines in memory."""

    def tokenize(line):
        return {"ids": np.append(ids_of(tokenizer.encode(json.loads(line)["text"])), END)}

    records = grain.MapDataset.source(path.read_bytes().splitlines()).map(tokenize)
    rows = grain.experimental.ConcatThenSplitIterDataset(
        records.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)),
        length_struct={"ids": LENGTH},
    )
    return lambda: (batch["ids"] for batch in rows.batch(ROWS, drop_remainder=True))


def measure(path, tokenizer, rounds):
    reader = ar.Reader(
        sources.JSONLines(path),
        ops.Tokenize(tokenizer, end=END),
        batch_size=ROWS,
        batching=ar.Pack("ids", LENGTH),
        drop_last=True,
        workers=1,
    )
    loaders = {
        "asyncreader": lambda: (batch["ids"] for batch in reader),
        "datasets": with_map(path, tokenizer),
        "datasets by hand": by_hand(path, tokenizer),
        "Grain": with_grain(path, tokenizer),
    }
    with reader:
        ours, *others = (np.stack(list(batches())) for batches in loaders.values())
        for theirs in others:  # They differ in whether a last batch with padding is dropped.
            assert len(ours) - len(theirs) in (0, 1) and (ours[: len(theirs)] == theirs).all()
        passes = {name: lambda b=b: sum(1 for _ in b()) for name, b in loaders.items()}
        return timed_rounds(passes, rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--megabytes", type=float, default=8 if IS_COMPILED else 1.5)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    tokenizer = tokenizers.Tokenizer.from_pretrained("distilbert/distilgpt2")
    tokenizer = tokenizer.compile() if IS_COMPILED else tokenizer
    peers = "datasets", "datasets by hand", "Grain"
    print_row(
        "tokenizers", "Record", "ms of CPU for 1 MB", "The host's", *(f"× {p}" for p in peers)
    )
    with tempfile.TemporaryDirectory() as folder:
        for name, record_size in ("3 kB", 3000), ("150 bytes", 150):
            path = Path(folder, f"{record_size}.jsonl")
            write_corpus(path, record_size, int(args.megabytes * 1e6))
            ours, *others = measure(path, tokenizer, args.rounds).values()
            seconds = [median_seconds(ours), median_seconds(ours, of_host=True)]
            print_row(
                tokenizers.__version__,
                name,
                *(f"{1000 * each / args.megabytes:.0f}" for each in seconds),
                *(f"{median_ratio(ours, theirs):.2f}" for theirs in others),
            )


if __name__ == "__main__":
    main()
