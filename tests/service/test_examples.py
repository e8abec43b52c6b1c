"""The examples, as real processes."""

import asyncio
import contextlib
import io
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
from PIL import Image

from tests.engine.support import PATIENCE, await_for, wait_for

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
CLIENTS, ROUNDS = 64, 6


def png(colour, side=200):
    Image.new("RGB", (side, side), colour).save(file := io.BytesIO(), "PNG", compress_level=0)
    return file.getvalue()


class Service:
    def __init__(self, process, log):
        self.process, self.log = process, log
        wait_for(lambda: "running on" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        self.port = int(re.search(r"http://127\.0\.0\.1:(\d+)", log.read_text())[1])

    def workers(self):
        return psutil.Process(self.process.pid).children()

    def client(self):
        return httpx.AsyncClient(
            base_url=f"http://127.0.0.1:{self.port}",
            timeout=PATIENCE,
            limits=httpx.Limits(max_keepalive_connections=0),
            trust_env=False,
        )

    async def send(self, data, missing=0):
        """Starts a request, and leaves its connection open."""
        incoming, outgoing = await asyncio.open_connection("127.0.0.1", self.port)
        head = f"POST /classify HTTP/1.1\r\nHost: x\r\nContent-Length: {len(data) + missing}\r\n"
        outgoing.write(head.encode() + b"\r\n" + data)
        await outgoing.drain()
        return incoming, outgoing

    def assert_ends_cleanly(self, workers):
        # uvicorn raises the signal again once it has shut down.
        assert self.process.wait(PATIENCE) in (0, -signal.SIGTERM)
        log = self.log.read_text()
        assert "Application shutdown complete" in log
        assert all(line.startswith("INFO:") for line in log.splitlines()), log
        assert len(workers) == 2 and not any(worker.is_running() for worker in workers)


@pytest.fixture
def service(tmp_path):
    command = [sys.executable, "-m", "uvicorn", "--app-dir", EXAMPLES, "service:app"]
    command += ["--host", "127.0.0.1", "--port", "0"]
    with (log := tmp_path / "log").open("w") as file:
        process = subprocess.Popen(
            command, stdout=file, stderr=file, env={**os.environ, "WORKERS": "2"}
        )
    try:
        yield Service(process, log)
    finally:
        process.kill()
        process.wait()


@pytest.mark.anyio
async def test_the_service_answers_every_good_request_whatever_else_happens(service):
    answered = []

    async def client(http, number):
        for turn in range(ROUNDS):
            data = png(colour := (number, 100 + turn, 250 - 3 * number))
            if number % 8 == 0:
                junk = [b"", b"junk" * 5000, data[:2000]][turn % 3]
                assert (await http.post("/classify", content=junk)).status_code == 422
            elif number % 8 == 1:  # In the middle of its upload, or after it.
                (await service.send(data, missing=turn % 2))[1].close()
            else:
                name = ["red", "green", "blue"][np.argmax(colour)]
                response = await http.post("/classify", content=data)
                assert response.status_code == 200, response.text
                assert response.json() == {"colour": name, "mean_rgb": list(colour)}
                answered.append(colour)

    async def kill_a_worker(http):
        await await_for(lambda: len(answered) >= 20)
        # Frozen first, so that it dies with a job in hand.
        (victim := service.workers()[0]).suspend()
        so_far = len(answered)
        with contextlib.suppress(TimeoutError):  # Near the end there may be no 20 more.
            await asyncio.wait_for(await_for(lambda: len(answered) >= so_far + 20), 5)
        assert len(answered) < CLIENTS * ROUNDS * 6 // 8
        victim.kill()
        assert (await http.get("/health")).json() == {"ok": True}
        await await_for(lambda: not victim.is_running() and len(service.workers()) == 2)

    async with service.client() as http:
        await asyncio.gather(kill_a_worker(http), *(client(http, n) for n in range(CLIENTS)))
        assert (await http.post("/classify", content=bytes(10_000_001))).status_code == 413
    assert len(answered) == CLIENTS * ROUNDS * 6 // 8

    # SIGTERM lets a request that is under way finish.
    workers, data = service.workers(), png((1, 2, 3))
    incoming, outgoing = await service.send(data[:-1], missing=1)
    async with service.client() as http:
        await http.get("/health")  # By now the server has seen the request before it.
    service.process.terminate()
    await await_for(lambda: "Shutting down" in service.log.read_text())
    outgoing.write(data[-1:])
    assert b'"mean_rgb":[1.0,2.0,3.0]' in await incoming.read()
    outgoing.close()
    service.assert_ends_cleanly(workers)


def evaluate(*arguments):
    command = [sys.executable, EXAMPLES / "evaluate.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


def test_the_evaluation_prints_running_accuracy():
    run = evaluate("--workers", "1")
    assert (run.returncode, run.stderr) == (0, "")
    progress = re.findall(r"top-1 .*% \((\d+) of (\d+)\)", run.stdout)
    seen = [int(count) for _, count in progress]
    assert len(seen) >= 200 / 32 and seen == sorted(set(seen))
    correct = int(progress[-1][0])
    assert run.stdout.endswith(f"done: {correct} of 200 correct, 0 skipped\n")
    assert 160 < correct < 200


def test_the_evaluation_counts_a_list_exactly(tmp_path):
    for name in ("red", "green", "blue"):
        (tmp_path / f"{name}.png").write_bytes(png(name))
    (tmp_path / "junk.png").write_bytes(b"junk")
    (tmp_path / "list.txt").write_text("red.png 0\njunk.png 0\ngreen.png 1\nblue.png 0\n")
    run = evaluate(tmp_path / "list.txt", "--root", tmp_path, "--workers", "0")
    assert run.stdout.endswith("done: 2 of 3 correct, 1 skipped\n")
    assert f"skipped {tmp_path / 'junk.png'}" in run.stdout
