"""The doors that need no framework, behind one interface.

A door is built from a source, a `Step` and a `Reader`'s options. It is entered with `with` or
`async with`, and each iteration, plain or async, is a pass that gives `Rows`.
"""

import asyncio
import contextlib
import dataclasses
from typing import ClassVar

import anyio
import numpy as np

import asyncreader as ar
from asyncreader import ops
from asyncreader_paddle import clas, ocr, video

from .samples import BATCH_SIZE, Rows, Step

ar.register_operator("PromisedStep", Step)


class Door:
    """`loader` is what the user iterates, and `reader` what has the failures and the state."""

    def rows(self, batch):
        return Rows(batch[0], batch[1], self.loader.batch.valid)

    def __iter__(self):
        return Pass(self, iter(self.loader))

    def __aiter__(self):
        return Pass(self, aiter(self.loader))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.loader.close()

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.loader.aclose()

    def failures(self):
        """The errors, by the samples' numbers if the order is not shuffled."""
        return {error.index: error for error in self.reader.failures}

    def state_dict(self):
        return self.reader.state_dict()

    def load_state_dict(self, state):
        self.reader.load_state_dict(state)


class Pass:
    """No generator, which an error or a cancelled wait would end."""

    def __init__(self, door, batches):
        self._door, self._batches = door, batches

    def __iter__(self):
        return self

    __aiter__ = __iter__

    def __next__(self):
        return self._door.rows(next(self._batches))

    async def __anext__(self):
        return self._door.rows(await anext(self._batches))


class Block(Door):
    """A door that is a context manager itself."""

    def __enter__(self):
        self.reader.__enter__()
        return self

    def __exit__(self, *error):
        return self.reader.__exit__(*error)

    async def __aenter__(self):
        await self.reader.__aenter__()
        return self

    async def __aexit__(self, *error):
        return await self.reader.__aexit__(*error)


class Reader(Block):
    batching: ClassVar = {"batch_size": BATCH_SIZE}

    def __init__(self, source, step, shuffle=False, **options):
        options |= {**self.batching, "shuffle": shuffle and not source.is_stream}
        self.loader = self.reader = ar.Reader(source.build(shuffle), self.chain(step), **options)

    def chain(self, step):
        return [ops.Decode(), step]

    def rows(self, batch):
        return Rows(batch["image"], batch["label"], batch.valid)


class AwaitingReader(Reader):
    def chain(self, step):
        async def wait(sample, ctx):
            await anyio.lowlevel.checkpoint()
            return sample

        return [ops.Decode(), wait, step]


class YieldingReader(Reader):
    """Its batches are formed after the steps."""

    def chain(self, step):
        def once(sample, ctx):
            yield sample

        return [ops.Decode(), once, step]


class PackingReader(Reader):
    """Three rows of four values are four samples of three, so samples are split between rows."""

    pack = ar.Pack(("values", "labels"), BATCH_SIZE, fill={"values": 0.0})
    batching: ClassVar = {"batch_size": 3, "batching": pack}

    def chain(self, step):
        def tokens(sample, ctx):
            return {"values": sample["image"][0, 0], "labels": [sample["label"]] * 3}

        return [ops.Decode(), step, tokens]

    def rows(self, batch):
        count = np.count_nonzero(batch["segments"])
        values, labels = (batch[name].ravel()[:count].reshape(-1, 3) for name in self.pack.fields)
        return Rows(values, labels[:, 0])


class BucketReader(Reader):
    """A window is one batch, so the samples keep their order."""

    batching: ClassVar = {"batching": ar.Buckets("image", 16 * BATCH_SIZE, window=BATCH_SIZE)}


class Batcher(Block):
    """A pass submits every record at once, and gives the answers in the order of the calls."""

    def __init__(self, source, step, on_error="raise", shuffle=False, seed=0, **options):
        self._records, self._skips, self._failures = source.build(), on_error == "skip", {}
        self.reader = ar.Batcher(
            lambda batch: (batch["image"], batch["label"]),
            [ops.Decode(), step],
            batch_size=BATCH_SIZE,
            allow_paths=True,
            **options,
        )

    async def _answers(self):
        calls = map(self.reader.submit, self._records)
        return Answers(self, await asyncio.gather(*calls, return_exceptions=True))

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        return super().__enter__()

    def __exit__(self, *error):
        with contextlib.closing(self._loop):
            return super().__exit__(*error)

    def __iter__(self):
        return self._loop.run_until_complete(self._answers())

    async def __aiter__(self):
        for rows in await self._answers():
            yield rows

    def failures(self):
        return self._failures


class Answers:
    def __init__(self, door, answers):
        self._door, self._answers = door, enumerate(answers)

    def __iter__(self):
        return self

    def __next__(self):
        for number, answer in self._answers:
            if not isinstance(answer, BaseException):
                return Rows([np.floor(answer[0])], [answer[1]])  # A service promises no draws.
            if not (self._door._skips and isinstance(answer, ar.SampleError)):
                raise answer
            self._door._failures[number] = answer
        raise StopIteration


class Paddle(Door):
    """A loader that is built from a config, as a trainer builds it."""

    def __init__(self, source, step, **options):
        plain = {"shuffle": False, "drop_last": False, "on_error": "raise", "seed": 0}
        parameters = {name: value for name, value in dataclasses.asdict(step).items() if value}
        self.loader = self.build(source, {"PromisedStep": parameters}, plain | options)
        self.reader = self.loader.reader


class Clas(Paddle):
    def build(self, source, step, options):
        dataset = {
            "name": "ImageNetDataset",
            "image_root": source.store.root,
            "cls_label_path": source.listed(),
            "transform_ops": [{"DecodeImage": None}, step],
        }
        sampler = {"name": "DistributedBatchSampler", "batch_size": BATCH_SIZE}
        section = {"dataset": dataset, "sampler": sampler, "loader": {"num_workers": 0}}
        return clas.build_dataloader({"DataLoader": {"Train": section}}, "Train", **options)


class Clas2020(Paddle):
    def build(self, source, step, options):
        section = {
            "data_dir": source.store.root,
            "file_list": source.listed(),
            "transforms": [{"DecodeImage": None}, step],
        }
        return clas.Reader({"VALID": section}, "valid", batch_size=BATCH_SIZE, **options)

    def rows(self, batch):
        return super().rows(list(zip(*batch, strict=True)))


class Ocr(Paddle):
    def build(self, source, step, options):
        keep = {"KeepKeys": {"keep_keys": ["image", "label"]}}
        dataset = {
            "name": "SimpleDataSet",
            "data_dir": source.store.root,
            "label_file_list": [source.listed("{file}\t{number}")],
            "transforms": [{"DecodeImage": None}, step, keep],
        }
        config = {"Train": {"dataset": dataset, "loader": {"batch_size_per_card": BATCH_SIZE}}}
        return ocr.build_dataloader(config, "Train", None, None, **options)


class Video(Paddle):
    def build(self, source, step, options):
        entry = {
            "format": "FrameDataset",
            "data_prefix": source.store.root,
            "file_path": source.listed("{number:02} 1 {number}"),
            "suffix": "{}.png",
        }
        chain = {
            "decode": {"name": "FrameDecoder"},
            "sample": {"name": "Sampler", "num_seg": 1, "seg_len": 1, "valid_mode": True},
            "transform": [step],
        }
        return video.build_dataloader(
            video.build_dataset((entry, chain)), BATCH_SIZE, 0, None, **options
        )


DOORS = {
    "reader": Reader,
    "awaiting": AwaitingReader,
    "yielding": YieldingReader,
    "packing": PackingReader,
    "buckets": BucketReader,
    "batcher": Batcher,
    "clas": Clas,
    "clas_2020": Clas2020,
    "ocr": Ocr,
    "video": Video,
}
