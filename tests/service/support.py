import asyncio
import threading

from tests.engine.support import PATIENCE, await_for

NEVER = 3600  # As max_wait: only a full batch goes.


def echo(batch):
    return batch["n"]


def start(batcher, numbers):
    return [asyncio.create_task(batcher.submit({"n": n})) for n in numbers]


async def outcomes(batcher, records):
    return await asyncio.gather(*map(batcher.submit, records), return_exceptions=True)


async def lined_up(batcher, count):
    """Wait until that many records are transformed, and not yet in the model."""
    await await_for(lambda: batcher.stats().depths["batch"] == count)


class Gated:
    """A blocking model that notes its batches, and answers once the gate is open."""

    def __init__(self):
        self.batches = []
        self.gate, self.began = threading.Event(), threading.Event()

    def __call__(self, batch):
        self.batches.append(sorted(batch["n"].tolist()))
        self.began.set()
        assert self.gate.wait(PATIENCE)
        return batch["n"]

    async def called(self, times=1):
        await await_for(lambda: len(self.batches) >= times)
