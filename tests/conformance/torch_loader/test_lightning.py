"""From any of Lightning's checkpoints, training goes on with the batches of an unbroken run."""

import lightning
import pytest
import torch

import asyncreader as ar
from asyncreader_torch import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore")


class Numbers:
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return index, torch.rand(()).item()


class NoLength(torch.utils.data.IterableDataset):
    def __iter__(self):
        return map(Numbers().__getitem__, torch.randperm(8).tolist())


def of_a_reader():
    def draw(sample, ctx):
        return {**sample, "draw": ctx.rng.random()}

    reader = ar.Reader([{"n": n} for n in range(8)], [draw], batch_size=2, shuffle=True, workers=0)
    return DataLoader.from_reader(reader, ("n", "draw"))


LOADERS = {
    "seed": lambda: DataLoader(Numbers(), 2, shuffle=True, seed=0),
    "no seed": lambda: DataLoader(Numbers(), 2, shuffle=True, num_workers=1),
    "no length": lambda: DataLoader(NoLength(), 2, seed=0),
    "reader": of_a_reader,
}
LIMITS = {
    "max_epochs": {"max_epochs": 3},
    "max_steps": {"max_steps": 12},
    "limit_train_batches": {"max_epochs": 3, "limit_train_batches": 3},
}


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

    def training_step(self, batch, _):
        self.seen.append([part.tolist() for part in batch])
        return self.weight * 0

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0)


def fit(loader, limit, savers=(), checkpoint=None):
    torch.manual_seed(0)
    trainer = lightning.Trainer(
        **limit,
        accelerator="cpu",
        callbacks=list(savers),
        enable_checkpointing=bool(savers),
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model := Model(), loader, ckpt_path=checkpoint)
    return model.seen


@pytest.mark.parametrize("limit", LIMITS)
@pytest.mark.parametrize("kind", LOADERS)
def test_resuming_within_an_epoch_and_at_its_end(kind, limit, tmp_path):
    saver, build = lightning.pytorch.callbacks.ModelCheckpoint, LOADERS[kind]
    savers = [
        saver(tmp_path, "epoch-{step}", save_top_k=-1),
        saver(tmp_path, "batch-{step}", save_top_k=-1, every_n_train_steps=1),
    ]
    whole, steps = fit(build(), LIMITS[limit], savers), LIMITS[limit].get("limit_train_batches", 4)
    assert len(whole) == 3 * steps and whole[0] != whole[steps] != whole[2 * steps]
    for name, step in [("epoch", steps), ("epoch", 2 * steps), ("batch", steps + 2)]:
        resumed = fit(build(), LIMITS[limit], checkpoint=tmp_path / f"{name}-step={step}.ckpt")
        expected = whole[step:]
        if kind == "no seed" and name == "batch":  # The order is kept, but not the draws.
            resumed, expected = ([keys for keys, _ in one] for one in (resumed, expected))
        assert resumed == expected, (name, step)
