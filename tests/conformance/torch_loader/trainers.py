"""Runs a trainer on some ranks, in forks of this process, so that it is imported only once.

    python trainers.py lightning|huggingface FOLDER

Each line of standard input is a run's options, as JSON. It is answered with the ranks' statuses.
Each rank notes in a file of its own what its model is given.
"""

import json
import multiprocessing
import os
import signal
import socket
import sys
from pathlib import Path

import torch
import torch._dynamo  # An optimizer imports it on first use, which would be once for each fork.
from torchvision import transforms
from torchvision.datasets import ImageFolder

import asyncreader as ar
from asyncreader import ops, sources
from asyncreader_torch import DataLoader, TrainerMixin

FRAMEWORK, FOLDER = sys.argv[1], Path(sys.argv[2])
BATCH, EPOCHS = 3, 3


def photos():
    """Each is a class of its own, so a label names its sample."""
    chain = [transforms.RandomResizedCrop(8), transforms.ToTensor()]
    return ImageFolder(FOLDER / "photos", transforms.Compose(chain))


def reader(shuffle, **place):
    chain = [ops.Decode(), ops.RandomResizedCrop(8), ops.Normalize(), ops.ToCHW()]
    if FRAMEWORK == "huggingface":
        chain.append(lambda sample, _: {"pixel_values": sample["image"], "labels": sample["label"]})
    images = sources.ImageFolder(FOLDER / "photos")
    return ar.Reader(
        images, chain, batch_size=BATCH, shuffle=shuffle, shard=True, workers=0, **place
    )


def note(run, stage, step, images, labels):
    with open(FOLDER / run["name"] / f"{run['log']}-{os.environ['RANK']}.jsonl", "a") as file:
        print(json.dumps([stage, step, labels.tolist(), images.sum().item()]), file=file)
    if stage == "train" and step == run.get("kill_at"):
        if torch.distributed.is_initialized():
            torch.distributed.barrier()
        os.kill(os.getpid(), signal.SIGKILL)


def with_lightning(run):
    def loader(shuffle, **place):
        if run["data"] == "reader":
            return DataLoader.from_reader(reader(shuffle, **place), fields=("image", "label"))
        return DataLoader(photos(), BATCH, shuffle=shuffle, num_workers=run["workers"], seed=1)

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(192, 24)

        def val_dataloader(self):  # Lightning rebuilds one from a hook in another way.
            return loader(False)

        def training_step(self, batch, _):
            note(run, "train", self.global_step, *batch)
            return torch.nn.functional.cross_entropy(self.layer(batch[0].flatten(1)), batch[1])

        def validation_step(self, batch, _):
            note(run, "evaluate", self.global_step, *batch)

        def predict_step(self, batch, _):
            note(run, "predict", 0, *batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    folder = FOLDER / run["name"]
    saver = lightning.pytorch.callbacks.ModelCheckpoint(
        folder, "{step}", every_n_train_steps=1, save_top_k=-1
    )
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=run["ranks"],
        strategy="ddp" if run["ranks"] > 1 else "auto",
        max_epochs=EPOCHS,
        callbacks=[saver],
        logger=False,
        enable_progress_bar=False,
        num_sanity_val_steps=0,
    )
    saved = run.get("resume_at") and folder / f"step={run['resume_at']}.ckpt"
    trainer.fit(model := Model(), loader(True), ckpt_path=saved)
    place = {"rank": trainer.global_rank, "world_size": trainer.world_size}
    trainer.predict(model, loader(False, **place), return_predictions=False)


def with_huggingface(run):
    class Trainer(TrainerMixin, transformers.Trainer):
        def get_train_dataloader(self):
            if run["data"] == "reader":
                return DataLoader.from_reader(reader(True))
            return super().get_train_dataloader()

        def get_eval_dataloader(self, eval_dataset=None):
            if run["data"] == "reader":
                return DataLoader.from_reader(reader(False))
            return super().get_eval_dataloader(eval_dataset)

        def compute_loss(self, model, inputs, *args, **options):
            assert "valid" not in inputs
            stage, step = "train" if model.training else "evaluate", self.state.global_step
            if not self.is_in_train:
                stage, step = "predict", 0
            note(run, stage, step, inputs["pixel_values"], inputs["labels"])
            return super().compute_loss(model, inputs, *args, **options)

    class Stream(torch.utils.data.IterableDataset):
        def __len__(self):
            return 24

        def __iter__(self):
            dataset = photos()
            return (dataset[index] for index in torch.randperm(24).tolist())

    def collate(samples):
        images, labels = torch.utils.data.default_collate(samples)
        return {"pixel_values": images, "labels": labels}

    folder = FOLDER / run["name"]
    config = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[4], depths=[1], layer_type="basic", num_labels=24
    )
    trainer = Trainer(
        transformers.ResNetForImageClassification(config),
        transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=BATCH,
            per_device_eval_batch_size=BATCH,
            num_train_epochs=EPOCHS,
            eval_strategy="epoch",
            save_steps=1,
            dataloader_num_workers=run["workers"],
            use_cpu=True,
            ddp_backend="gloo" if run["ranks"] > 1 else None,
            report_to=[],
            disable_tqdm=True,
        ),
        collate,
        Stream() if run["data"] == "iterable" else photos(),
        photos(),
    )
    trainer.train(run.get("resume_at") and str(folder / f"checkpoint-{run['resume_at']}"))
    if run["data"] == "folder":
        assert trainer.callback_handler.train_dataloader.reader.stats().native_samples
        assert trainer.predict(photos()).label_ids.tolist() == list(range(24))
    elif run["data"] == "reader":  # On two ranks, one of these rows is padding.
        five = [{"pixel_values": torch.zeros(3, 8, 8), "labels": n} for n in range(5)]
        loader = DataLoader.from_reader(ar.Reader(five, batch_size=BATCH, shard=True, workers=0))
        output = trainer.evaluation_loop(loader, "Prediction")
        assert output.label_ids.tolist() == list(range(5)) and len(output.predictions) == 5


def rank_main(run, rank, port):
    os.dup2(2, 1)  # Standard output is for the answers.
    os.environ["RANK"] = str(rank)
    if run["ranks"] > 1:
        size = str(run["ranks"])
        os.environ.update(LOCAL_RANK=str(rank), WORLD_SIZE=size, LOCAL_WORLD_SIZE=size)
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), GLOO_SOCKET_IFNAME="lo")
    (with_lightning if FRAMEWORK == "lightning" else with_huggingface)(run)


if __name__ == "__main__":
    if FRAMEWORK == "lightning":
        import lightning
    else:
        import transformers

        _ = transformers.Trainer, transformers.ResNetForImageClassification  # It imports lazily.
    for line in sys.stdin:
        run = json.loads(line)
        (FOLDER / run["name"]).mkdir(exist_ok=True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        fork = multiprocessing.get_context("fork").Process
        ranks = [fork(target=rank_main, args=(run, rank, port)) for rank in range(run["ranks"])]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join(120)
            process.kill()
        print(json.dumps([process.exitcode for process in ranks]), flush=True)
