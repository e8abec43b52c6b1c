"""Loaders whose states were stored by the release 5c728a7, with the batches that then followed.

With that release on the path, `python -m tests.conformance.torch_loader.stored_states` made them.
"""

import gzip
import hashlib
import itertools
import json
from pathlib import Path

import torch

from asyncreader_torch import DataLoader

from .data import Noisy, ShuffledStream, Stream

FILE = Path(__file__).with_name("stored_states.json.gz")
WORKERS = {"num_workers": 2}
LASTING = {"num_workers": 2, "persistent_workers": True}
LOADERS = {
    "seed": lambda: DataLoader(Noisy(), 4, shuffle=True, seed=3, **WORKERS),
    "no seed": lambda: DataLoader(Noisy(), 4, shuffle=True, **WORKERS),
    "no seed, no workers": lambda: DataLoader(Noisy(), 4, shuffle=True),
    "no seed, persistent": lambda: DataLoader(Noisy(), 4, shuffle=True, **LASTING),
    "generator": lambda: DataLoader(Noisy(), 4, True, generator=torch.Generator().manual_seed(2)),
    "iterable, seed": lambda: DataLoader(ShuffledStream(), 4, seed=3, **WORKERS),
    "iterable, no workers": lambda: DataLoader(ShuffledStream(), 4),
    "iterable, persistent": lambda: DataLoader(ShuffledStream(), 4, **LASTING),
    "uneven iterable": lambda: DataLoader(Stream(), 2, **WORKERS),
}


def rest_of(loader):
    """A digest of each batch up to the end of epoch 2."""
    epochs = range(loader.reader.current_epoch, 3)
    texts = (str([part.tolist() for part in batch]) for _ in epochs for batch in loader)
    return [hashlib.sha256(text.encode()).hexdigest()[:8] for text in texts]


if __name__ == "__main__":
    stored = {}
    for name, build in LOADERS.items():
        loader = build()
        list(loader)
        states = [loader.state_dict()]
        list(itertools.islice(loader, 11 if "uneven" in name else 3))
        stored[name] = []
        for state in [*states, loader.state_dict()]:
            loader.load_state_dict(json.loads(json.dumps(state)))
            stored[name].append([state, rest_of(loader)])
        loader.close()
    FILE.write_bytes(gzip.compress(json.dumps(stored).encode(), mtime=0))
