"""The doors that need torch or Paddle. Each imports its framework when it is built."""

import contextlib
import io
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from PIL import Image

from .doors import Clas, Door, Reader
from .samples import BATCH_SIZE, Rows


class Pictures:
    """A data set as a torch script writes it."""

    def __init__(self, records, step):
        self.records, self.step = list(records), step

    def __len__(self):
        return len(self.records)

    def __getitem__(self, index):
        record = self.records[index]
        data = record.get("data") or Path(record["path"]).read_bytes()
        sample = {"image": np.asarray(Image.open(io.BytesIO(data))), "label": record["label"]}
        sample = self.step(sample, SimpleNamespace(rng=np.random))
        return sample["image"], sample["label"]


def in_turns(pictures):
    """An iterable data set whose workers take a batch each in turn, so its order is the list's."""
    from torch.utils.data import IterableDataset, get_worker_info

    class InTurns(IterableDataset):
        def __iter__(self):
            worker = get_worker_info() or SimpleNamespace(id=0, num_workers=1)
            for index in range(len(pictures)):
                if index // BATCH_SIZE % worker.num_workers == worker.id:
                    yield pictures[index]

    return InTurns()


class TorchLoader(Door):
    def state_dict(self):
        return self.loader.state_dict()

    def load_state_dict(self, state):
        self.loader.load_state_dict(state)


class Torch(TorchLoader):
    """It takes no pool, so one worker of its own stands in for that."""

    def __init__(self, source, step, pool=None, workers=1, rank=0, world_size=1, **options):
        from torch.utils.data import DistributedSampler

        from asyncreader_torch import DataLoader

        self._place, self._stack = (rank, world_size), contextlib.ExitStack()
        dataset = Pictures(source.records if source.is_stream else source.build(), step)
        if source.is_stream:
            dataset, options["shuffle"] = in_turns(dataset), None
        if world_size > 1:
            options["sampler"] = DistributedSampler(dataset, world_size, rank, shuffle=False)
        self.loader = DataLoader(dataset, BATCH_SIZE, num_workers=workers, **{"seed": 0, **options})
        self.reader = self.loader.reader

    def __enter__(self):
        rank, world_size = self._place
        if world_size > 1:  # The loader asks torch for the rank, and sends nothing.
            from torch import distributed
            from torch.testing._internal.distributed.fake_pg import FakeStore

            distributed.init_process_group(
                "fake", rank=rank, world_size=world_size, store=FakeStore()
            )
            self._stack.callback(distributed.destroy_process_group)
        return self

    def __exit__(self, *_):
        with self._stack:
            self.loader.close()

    def rows(self, batch):
        return Rows(*batch)


class FromReader(TorchLoader):
    def __init__(self, source, step, **options):
        from asyncreader_torch import DataLoader

        self.reader = Reader(source, step, **options).reader
        self.loader = DataLoader.from_reader(self.reader, ("image", "label", "valid"))

    def rows(self, batch):
        return Rows(*batch)


class PaddleTensors(Clas):
    """Once Paddle has been imported, all its loaders give tensors, through the same code."""

    def build(self, *arguments):
        import paddle

        self._tensor = paddle.Tensor
        return super().build(*arguments)

    def rows(self, batch):
        assert isinstance(batch[0], self._tensor)
        return super().rows(batch)


FRAMEWORK_DOORS = {"torch": Torch, "from_reader": FromReader, "paddle_tensors": PaddleTensors}
