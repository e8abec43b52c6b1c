"""These tests drive the drop-ins as Paddle's training scripts do: see spec/trainers.md."""

import logging
import random

import numpy as np
import pytest


@pytest.fixture(scope="session")
def paddle():
    return pytest.importorskip("paddle")


@pytest.fixture
def seed_all(paddle):
    def seed_all(seed):
        paddle.seed(seed)
        random.seed(seed)
        np.random.seed(seed)

    return seed_all


@pytest.fixture
def log_file(tmp_path):
    """Sets up a logger as the trainers do, and gives the file that it writes."""
    made = []

    def set_up(name, level=logging.INFO):
        log, handler = logging.getLogger(name), logging.FileHandler(tmp_path / "train.log")
        log.addHandler(handler)
        log.setLevel(level)
        log.propagate = False
        made.append((log, handler))
        return tmp_path / "train.log"

    yield set_up
    for log, handler in made:
        log.removeHandler(handler)
        handler.close()
