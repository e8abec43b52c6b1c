import logging
import random

import numpy as np
import pytest

import asyncreader as ar
from asyncreader_paddle.clas import build_dataloader
from tests.clas.configs import write_list

PLAIN, MIXED = "ImageNet__AlexNet__AlexNet", "ImageNet__PPHGNet__PPHGNet_base"
MULTI_SCALE = "ImageNet__PPLCNetV2__PPLCNetV2_base"
SAMPLES = 24


@pytest.fixture
def loaders(reference, tmp_path):
    """The `DataLoader` map of a shipped config, as the trainer passes it on. Labels are indices."""

    def load(name=PLAIN, samples=SAMPLES):
        path = reference / "configs" / "paddleclas" / f"{name}.yaml"
        rows = "first_bs" if name == MULTI_SCALE else "batch_size"
        changes = {"DataLoader.class_num": 1000, f"DataLoader.Train.sampler.{rows}": 4}
        for mode in ("Train", "Eval"):
            changes[f"DataLoader.{mode}.dataset.image_root"] = tmp_path
            changes[f"DataLoader.{mode}.dataset.cls_label_path"] = write_list(tmp_path, samples)
            changes[f"DataLoader.{mode}.loader.num_workers"] = 0
        return ar.config.load(path, changes)["DataLoader"]

    return load


class Engine:
    def __init__(self, paddle, loaders):
        self.paddle, self.head = paddle, paddle.nn.Linear(3, 1000)
        self.optimizer = paddle.optimizer.SGD(0.1, parameters=self.head.parameters())
        self.loader = build_dataloader(loaders, "Train", paddle.set_device("cpu"), False)
        self.has_top_k = getattr(self.loader, "collate_fn", None) is None
        self.batches = None

    def train(self, epochs):
        """The images and labels of each step."""
        self.batches, seen = self.batches or iter(self.loader), []
        for _ in range(epochs * len(self.loader)):
            try:
                images, labels = next(self.batches)
            except Exception:
                self.batches = iter(self.loader)
                images, labels = next(self.batches)
            self.step(images, labels.reshape([len(images), -1]))
            seen.append((images.numpy().tobytes(), labels.tolist()))
        return seen

    def step(self, images, labels):
        scores, soft = self.head(images.mean(axis=[2, 3])), labels.shape[1] > 1
        self.paddle.nn.functional.cross_entropy(scores, labels, soft_label=soft).backward()
        self.optimizer.step()
        self.optimizer.clear_grad()
        if self.has_top_k:
            self.paddle.metric.accuracy(scores, labels, k=5)


@pytest.mark.parametrize("name", [PLAIN, MIXED])
def test_top_k_is_dropped_where_batches_are_mixed(paddle, loaders, name):
    engine = Engine(paddle, loaders(name))
    seen = engine.train(2)
    assert len(seen) == 12
    assert engine.has_top_k == (name == PLAIN) == all(np.ndim(row) == 1 for _, row in seen)
    assert build_dataloader(loaders(name), "Eval", "cpu", False).collate_fn is None


def test_one_iterator_goes_through_the_epochs(paddle, loaders):
    labels = [label for _, row in Engine(paddle, loaders()).train(3) for label in row]
    assert labels == [n for e in range(3) for n in np.random.RandomState(e).permutation(SAMPLES)]


def test_too_many_missing_files_end_the_run_and_are_in_its_log(paddle, loaders, log_file, tmp_path):
    log, config = log_file("ppcls"), loaders(samples=48)
    for number in range(3):
        (tmp_path / f"{number}.jpg").unlink()
    with pytest.raises(ar.ReaderError, match="more than max_errors=10"):
        Engine(paddle, config).train(2)
    lines = log.read_text().splitlines()
    assert sum(line.startswith(f"Left out {tmp_path}") for line in lines) == 5
    assert lines[-2].startswith("In this pass, of ")
    assert lines[-1].startswith("The loader has stopped: 1") and "max_errors" in lines[-1]


def test_evaluation_names_a_bad_file_once_on_any_rank(paddle, loaders, log_file, tmp_path):
    log, config = log_file("ppcls", logging.ERROR), loaders(samples=8)
    (tmp_path / "5.jpg").write_text("no image")
    _training, loader = (build_dataloader(config, mode, "cpu", False) for mode in ("Train", "Eval"))
    assert (len(loader.dataset), sum(len(labels) for _, labels in loader)) == (8, 7)
    first, count = log.read_text().splitlines()
    assert "5.jpg (sample 5" in first and "of 8 samples, 1 failed" in count


def test_augmentation_follows_the_trainers_seed(paddle, loaders, seed_all):
    def run(seed):
        seed_all(seed)
        return list(zip(*Engine(paddle, loaders()).train(1), strict=True))

    (images, labels), (other_images, other_labels) = run(1), run(2)
    assert run(1) == [images, labels]
    assert labels == other_labels and not set(images) & set(other_images)


def test_the_generators_are_not_disturbed(paddle, loaders, seed_all):
    def draws():
        return random.random(), np.random.random(), float(paddle.rand([1])[0])

    seed_all(3)
    expected = draws()
    seed_all(3)
    assert len(list(build_dataloader(loaders(), "Train", "cpu", False))) == 6
    assert draws() == expected


@pytest.mark.parametrize("name", [PLAIN, MULTI_SCALE])
def test_ranks_seeded_after_building_repeat_and_agree(paddle, loaders, seed_all, monkeypatch, name):
    def run(rank, seed):
        monkeypatch.setenv("PADDLE_TRAINER_ID", str(rank))
        np.random.seed(None)  # As without Global.seed.
        engine = Engine(paddle, loaders(name))
        seed_all(seed + rank)
        return engine.train(1)

    monkeypatch.setenv("PADDLE_TRAINERS_NUM", "2")
    first, second = run(0, 42), run(1, 42)
    assert run(1, 42) == second != run(1, 7)
    assert [len(row) for _, row in first] == [len(row) for _, row in second]
    own, others = ({label for _, row in seen for label in row} for seen in (first, second))
    assert own | others == set(range(SAMPLES)) and not own & others
