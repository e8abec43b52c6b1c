"""Lightning's and Hugging Face's trainers are killed, and go on as if they had not been."""

import contextlib
import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

pytestmark = pytest.mark.long

SAMPLES, BATCH, EPOCHS = 24, 3, 3
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1"}


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    """Gives the ranks' statuses, and what each rank's model was given."""
    folder, rng = tmp_path_factory.mktemp("trainers"), np.random.default_rng(0)
    for number in range(SAMPLES):
        (home := folder / f"photos/{number:02}").mkdir(parents=True)
        Image.fromarray(rng.integers(0, 256, (32, 32, 3), np.uint8)).save(home / "photo.jpg")
    script, pipes = Path(__file__).with_name("trainers.py"), subprocess.PIPE
    with contextlib.ExitStack() as running:

        @functools.cache
        def server(framework):
            command, env = [sys.executable, script, framework, folder], os.environ | OFFLINE
            return running.enter_context(
                subprocess.Popen(command, env=env, cwd=folder, stdin=pipes, stdout=pipes, text=True)
            )

        def run(framework, **options):
            print(json.dumps(options), file=server(framework).stdin, flush=True)
            statuses = json.loads(server(framework).stdout.readline())
            logs = sorted((folder / options["name"]).glob(f"{options['log']}-*.jsonl"))
            return statuses, [list(map(json.loads, p.read_text().splitlines())) for p in logs]

        yield run


def labels(logs, stage, steps):
    return sorted(n for log in logs for e in log if e[0] == stage and e[1] in steps for n in e[2])


def training(log):
    return [entry for entry in log if entry[0] == "train"]


@pytest.mark.parametrize(
    ("framework", "data", "ranks", "workers"),
    [
        ("lightning", "folder", 1, 2),
        ("lightning", "folder", 2, 1),
        ("lightning", "reader", 1, 0),
        ("lightning", "reader", 2, 0),
        ("huggingface", "folder", 1, 1),
        ("huggingface", "folder", 2, 0),
        ("huggingface", "reader", 1, 0),
        ("huggingface", "reader", 2, 0),
        ("huggingface", "iterable", 2, 0),
    ],
)
def test_fit_evaluate_kill_and_resume(train, framework, data, ranks, workers):
    name = f"{framework}-{data}-{ranks}"
    options = {"framework": framework, "data": data, "ranks": ranks, "name": name, "workers": 0}
    steps, everything = SAMPLES // BATCH // ranks, list(range(SAMPLES))
    statuses, whole = train(**options | {"name": f"{name}-whole"}, log="whole")
    assert statuses == [0] * ranks
    for end in range(steps, EPOCHS * steps + 1, steps):
        assert labels(whole, "train", range(end - steps, end)) == everything
        assert labels(whole, "evaluate", [end]) == everything
    if framework == "lightning" or data == "folder":
        assert labels(whole, "predict", [0]) == everything
    assert training(whole[0])[0][2] != training(whole[0])[steps][2]

    statuses, killed = train(**options, log="killed", kill_at=steps + 3)
    assert statuses == [-9] * ranks
    # In the middle of the second epoch, and on one rank also at the very end of the first.
    for step, count in [(steps + 2, workers), (steps, 0)][: 3 - ranks]:
        statuses, resumed = train(**options | {"workers": count}, log=f"at{step}", resume_at=step)
        assert statuses == [0] * ranks
        for before, after, expected in zip(killed, resumed, whole, strict=True):
            assert training(before)[:step] + training(after) == training(expected)
        assert labels(resumed, "evaluate", [EPOCHS * steps]) == everything
