"""examples/ddp.py under torchrun: killed on two ranks, resumed on three."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from PIL import Image

from tests.conformance import ROOT

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.long

# Neither divides among two ranks or three, and the last step leaves a rank with padding alone.
TRAIN, VALID, BATCH = 1801, 61, 12
ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    # Ranks meet through files, since torch's TCP store listens on every interface.
    "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    "OMP_NUM_THREADS": "1",
}
# Each rank waits at a step to be killed. Otherwise the job could end first, or one rank could
# save a step that the other has not reported yet.
WAITING = """
import sys, time
sys.path.insert(0, {folder!r})
import ddp

def report_and_wait(report=ddp.report, **facts):
    report(**facts)
    if facts.get("step") == {step}:
        time.sleep(60)

ddp.report = report_and_wait
ddp.main()
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Noise whose class is a slight tint, with some labels wrong, so no metric is trivial."""
    folder, rng = tmp_path_factory.mktemp("ddp"), np.random.default_rng(0)
    for n in range(VALID):
        pixels = rng.integers(0, 200, (30, 40, 3), np.uint8)
        pixels[..., n % 3] += 50
        Image.fromarray(pixels).save(folder / f"{n}.jpg")
    lines = [f"{n % VALID}.jpg {(n % VALID + (n % 7 == 0)) % 3}\n" for n in range(TRAIN)]
    (folder / "train.txt").write_text("".join(lines))
    (folder / "valid.txt").write_text("".join(lines[:VALID]))
    return folder


def kill_job(launcher):
    for process in [launcher, *launcher.children()]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def torchrun(data, ranks, checkpoint, kill_at=None):
    """The exit status, and the lines that the job printed."""
    meeting = tempfile.mkdtemp(dir=data)
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--local-addr=127.0.0.1"]
    command += [f"--rdzv-endpoint={meeting}/agents", f"--log-dir={meeting}"]
    script = ROOT / "examples/ddp.py"
    if kill_at is not None:
        (data / "waiting.py").write_text(WAITING.format(folder=str(script.parent), step=kill_at))
        script = data / "waiting.py"
    command += [script, "train.txt", "valid.txt", "--classes=3", "--size=16"]
    command += [f"--batch-size={BATCH}", f"--checkpoint={checkpoint}", "--epochs=1", "--trace"]
    command += [f"--init-method=file://{meeting}/ranks"]
    options = {"cwd": data, "env": os.environ | ENVIRONMENT, "start_new_session": True}
    lines = []
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True, **options) as job:
        try:
            for line in job.stdout:
                lines += [json.loads(line)] if line.startswith("{") else []
                if kill_at is not None and lines and lines[-1].get("step") == kill_at:
                    kill_job(job)
                    kill_at = None
        except BaseException:
            kill_job(job)
            raise
    return SimpleNamespace(status=job.returncode, lines=lines)


def samples(run, last_step=TRAIN):
    steps = [line for line in run.lines if 0 < line.get("step", 0) <= last_step]
    return [index for line in steps for index in line["samples"]]


def metrics(run):
    assert run.status == 0
    (line,) = [line for line in run.lines if "accuracy" in line]
    return line


@pytest.fixture(scope="module")
def story(data):
    killed = torchrun(data, 2, "resumed.pt", kill_at=25)
    saved_step = torch.load(data / "resumed.pt")["step"]
    return SimpleNamespace(killed=killed, step=saved_step, resumed=torchrun(data, 3, "resumed.pt"))


def test_no_sample_is_repeated_or_missed(story):
    assert story.killed.status == -9
    assert story.resumed.status == 0
    before, after = samples(story.killed, story.step), samples(story.resumed)
    assert len(before) == 20 * BATCH
    assert sorted(before + after) == list(range(TRAIN))


def test_the_model_equals_that_of_an_unbroken_run_on_one_rank(story, data):
    assert torchrun(data, 1, "unbroken.pt").status == 0
    resumed, unbroken = torch.load(data / "resumed.pt"), torch.load(data / "unbroken.pt")
    assert resumed["reader"] == unbroken["reader"]
    torch.testing.assert_close(resumed["model"], unbroken["model"], rtol=0, atol=1e-4)


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_metric_is_the_same_as_on_three_ranks(story, data, ranks):
    on_three, run = metrics(story.resumed), torchrun(data, ranks, "resumed.pt")
    assert not samples(run)
    assert metrics(run) == {**on_three, "loss": pytest.approx(on_three["loss"], rel=1e-6)}
    assert on_three["images"] == VALID
    assert 0.7 < on_three["accuracy"] < 1
