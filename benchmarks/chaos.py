"""Random faults must not change a single batch.

    python benchmarks/chaos.py [--faults 1000] [--seed 0]

Epochs of augmented, mixed JPEGs are read twice: undisturbed, and under killed and frozen workers,
hung samples, failing reads, cancelled waits, and resumes on another number of workers.
"""

import argparse
import asyncio
import contextlib
import errno
import hashlib
import json
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import psutil

import asyncreader as ar
from asyncreader import ops

SAMPLES = 600
FAULTS = ("kill", "freeze", "hang", "transient read", "failed read", "cancel", "resume")


class FaultyRead(ar.sources.Read):
    def __init__(self, data, pending):
        self.data, self.pending = data, pending

    def read(self):
        with contextlib.suppress(IndexError):
            code = self.pending.pop()
            raise OSError(code, "injected")
        return self.data


class Chaos:
    def __init__(self, seed, folder, timeout):
        self.rng, self.timeout = random.Random(seed), timeout
        self.faults, self.read_errors, self.hang = Counter(), [], Path(folder) / "hang"
        self.bystanders = set(psutil.Process().children())
        pixels = np.random.default_rng(seed).integers(0, 256, (SAMPLES, 48, 64, 3), np.uint8)
        self.source = [
            {
                "data": FaultyRead(cv2.imencode(".jpg", image)[1].tobytes(), self.read_errors),
                "label": n,
            }
            for n, image in enumerate(pixels)
        ]

    def reader(self, workers):
        marker = self.hang

        def maybe_hang(sample, ctx):
            with contextlib.suppress(FileNotFoundError):
                marker.unlink()
                time.sleep(600)
            return sample

        chain = [maybe_hang, ops.Decode(), ops.RandomResizedCrop(24), ops.Normalize(), ops.ToCHW()]
        options = {"batch_size": 8, "shuffle": True, "mix": ops.Mixup(), "workers": workers}
        if workers:
            options |= {"sample_timeout": self.timeout, "read_concurrency": 8}
        return ar.Reader(self.source, chain, **options)

    async def undisturbed(self, epochs):
        self.read_errors.clear()
        self.hang.unlink(missing_ok=True)
        async with self.reader(0) as reader:
            return [digest(batch) for _ in range(epochs) async for batch in reader]

    async def disturbed(self, faults):
        """The digests of whole epochs, as many as it takes to inject that many faults."""
        digests, state = [], None
        while True:
            reader = self.reader(self.rng.randint(1, 3))
            if state:
                reader.load_state_dict(json.loads(state))
            try:
                async with reader:
                    while await self.epoch(reader, digests, faults):
                        if self.faults.total() >= faults:
                            return digests, reader.current_epoch
            except ar.SampleError as error:  # A hang or a failed read: resume, as a job would.
                if not any(cause in str(error) for cause in ("injected", "sample_timeout")):
                    raise
            state = json.dumps(reader.state_dict())

    async def epoch(self, reader, digests, faults):
        """False if it is broken off, to be resumed."""
        batches, calm = aiter(reader), 0
        while True:
            waiting = asyncio.ensure_future(anext(batches, None))
            fault, calm = None, calm - 1
            if self.faults.total() < faults and calm < 0:
                # The rarest so far, so that every kind occurs even in a short run.
                fault = min(self.rng.sample(FAULTS, len(FAULTS)), key=self.faults.__getitem__)
                calm = self.rng.randint(0, 12)
                await asyncio.sleep(self.rng.random() * 0.001)
                self.faults[fault] += self.inject(fault, waiting)
            await asyncio.wait([waiting])
            if not waiting.cancelled():
                if (batch := waiting.result()) is None:
                    return True
                digests.append(digest(batch))
            if fault == "resume":
                return False

    def inject(self, fault, waiting):
        """Whether it could be done just now."""
        if fault in ("cancel", "resume"):
            return waiting.cancel() or fault == "resume"
        if fault.endswith("read"):
            self.read_errors.append(errno.EIO if fault == "transient read" else errno.EACCES)
            return True
        if fault == "hang":
            fresh = not self.hang.exists()
            self.hang.touch()
            return fresh
        workers = sorted(set(psutil.Process().children()) - self.bystanders, key=lambda p: p.pid)
        with contextlib.suppress(psutil.NoSuchProcess, IndexError):
            worker = self.rng.choice(workers)
            if fault == "kill":
                worker.kill()
                return True
            # One frozen before it has started would only be given up on after two minutes.
            if has_program(worker):
                worker.suspend()
                return True
        return False


def has_program(worker):
    """It has mapped a reader's memory, beside the page on which it reports its progress."""
    return sum("memfd:asyncreader" in part.path for part in worker.memory_maps(grouped=False)) > 1


def digest(batch):
    parts = [batch.indices, *(batch[name] for name in sorted(batch))]
    return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()


async def run(faults, seed, timeout=0.5):
    """The faults injected, and both runs' digests."""
    with tempfile.TemporaryDirectory() as folder:
        chaos = Chaos(seed, folder, timeout)
        digests, epochs = await chaos.disturbed(faults)
        return chaos.faults, digests, await chaos.undisturbed(epochs)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    faults, disturbed, expected = asyncio.run(run(args.faults, args.seed))
    print(f"{faults.total()} faults: {dict(faults)}")
    same = sum(a == b for a, b in zip(disturbed, expected, strict=False))
    print(f"{len(disturbed)} batches delivered, {len(expected)} expected, {same} identical")
    raise SystemExit(disturbed != expected)


if __name__ == "__main__":
    main()
