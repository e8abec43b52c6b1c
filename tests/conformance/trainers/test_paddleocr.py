import gc
import logging
import signal
import sys
from types import SimpleNamespace

import psutil
import pytest

from asyncreader.config import load
from asyncreader_paddle.ocr import build_dataloader, set_signal_handlers
from tests.conformance.test_ocr_configs import pointed


def config_with(ratio=1.0, seed=1024, workers=0, **names):
    changes = {"Train.dataset.ratio_list": [ratio], "Global.seed": seed}
    changes |= {"Train.loader.batch_size_per_card": 8, "Train.loader.num_workers": workers}
    changes |= {"Eval.loader.num_workers": 0}
    return dict(load(pointed("PP-OCRv3_mobile_rec", **names), changes))


@pytest.fixture
def train(reference, paddle, seed_all):
    def train(config, first=1, last=3):
        """Each epoch's batches. A resumed run starts at a later epoch."""
        seed, device = config["Global"]["seed"], paddle.set_device("cpu")
        seed_all(seed)
        set_signal_handlers()
        loader, epochs = build_dataloader(config, "Train", device, None, seed), []
        for epoch in range(first, last + 1):
            if loader.dataset.need_reset:
                loader = build_dataloader(config, "Train", device, None, seed=epoch)
            epochs.append([[field.numpy().tobytes() for field in batch] for batch in loader])
            assert len(epochs[-1]) == len(loader) > 0
        return epochs

    return train


def test_no_signal_handler_is_installed(train):
    numbers = signal.SIGINT, signal.SIGTERM
    before = list(map(signal.getsignal, numbers))
    train(config_with(), last=1)
    assert list(map(signal.getsignal, numbers)) == before


@pytest.mark.parametrize("ratio", [1.0, 0.5])
def test_a_resumed_run_goes_on_exactly(train, ratio):
    first, second, third = train(config_with(ratio))
    assert first != second != third != first
    assert train(config_with(ratio), first=2) == [second, third]


def test_a_run_has_the_batches_of_its_seed(train):
    [one], [other] = (train(config_with(0.5, seed), last=1) for seed in (1, 2))
    alone = build_dataloader(config_with(0.5), "Train", None, None, seed=2)
    assert one != other == [[field.numpy().tobytes() for field in batch] for batch in alone]


def test_a_dropped_loader_frees_its_workers(reference, paddle):
    config, before = config_with(0.5, workers=1), set(psutil.Process().children())
    gc.disable()  # A trainer's collections may be far apart.
    try:
        loader = build_dataloader(config, "Train", None, logging.getLogger("ppocr"))
        assert list(loader) and loader.dataset.need_reset
        [worker] = set(psutil.Process().children()) - before
        loader = build_dataloader(config, "Train", None, logging.getLogger("ppocr"), seed=2)
        assert psutil.wait_procs([worker], timeout=20)[1] == []
    finally:
        gc.enable()


def test_the_loader_stays_while_the_script_would_rebuild_upstreams(train, monkeypatch):
    expected = train(config_with(), last=2)
    theirs = SimpleNamespace(__module__="ppocr.data")
    monkeypatch.setitem(sys.modules, "tools.program", SimpleNamespace(build_dataloader=theirs))
    assert not build_dataloader(config_with(), "Train", None, None).dataset.need_reset
    assert train(config_with(), last=2) == expected


def test_bad_lines_are_in_the_trainers_log(reference, paddle, log_file):
    log, config = log_file("ppocr"), config_with(labels="labels_irregular.txt")
    loader = build_dataloader(config, "Eval", None, logging.getLogger("ppocr"))
    assert list(loader) and not loader.dataset.need_reset
    text = log.read_text()
    assert all(f"labels_irregular.txt:{line}" in text for line in (2, 3, 4, 5))
    assert "samples, 4 failed" in text.splitlines()[-1]
