"""The numbered pictures that every source holds, and the step that every door runs on them.

Workers import this, so it stays light.
"""

import ctypes
import io
import os
import signal
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.engine.support import first_time, wait_for

SIZE, BATCH_SIZE = 22, 4
EVERY = list(range(SIZE))


def picture(number):
    """A PNG file whose pixels are its number."""
    from PIL import Image

    Image.new("RGB", (16, 16), (number,) * 3).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@dataclass
class Step:
    """Fills the image with its number plus a draw. The lists name samples that misbehave."""

    folder: str
    raises: list = ()
    exits: list = ()
    rejects: list = ()
    kills_once: list = ()
    kills: list = ()
    hangs: list = ()  # In C, with the GIL held.
    waits: list = ()  # For a file called "go".

    def __call__(self, sample, ctx):
        number, folder = int(sample["image"].flat[0]), Path(self.folder)
        if number in self.raises:
            raise ValueError("this one is bad")
        if number in self.exits:
            sys.exit("this one is bad")
        if number in self.rejects:
            return None
        if number in self.kills or (number in self.kills_once and first_time(folder / "killed")):
            os.kill(os.getpid(), signal.SIGKILL)
        if number in self.hangs or number in self.waits:
            (folder / str(os.getpid())).touch()
        while number in self.hangs:
            ctypes.PyDLL(None).sleep(600)
        if number in self.waits:
            wait_for((folder / "go").exists)
        value = number + ctx.rng.random() / 2
        return {"image": np.full(sample["image"].shape, value), "label": sample["label"]}


class Rows(NamedTuple):
    """A batch from any door. It keeps the door's own arrays, which must stay intact."""

    images: object
    labels: object
    valid: object = None  # None where the door does not tell.

    def values(self):
        """Of the valid rows, each a sample's number plus its draw."""
        values = []
        for row, (image, label) in enumerate(zip(self.images, self.labels, strict=True)):
            [value] = np.unique(np.asarray(image)).tolist()
            assert int(value) == int(np.asarray(label).item()), "a row has another's label"
            if self.valid is None or self.valid[row]:
                values.append(value)
        return values


def values_of(batches):
    return [batch.values() for batch in batches]


def numbers_of(batches):
    return [int(value) for batch in batches for value in batch.values()]


def all_but(*numbers):
    return [number for number in EVERY if number not in numbers]
