"""The examples, as real processes."""

import asyncio
import contextlib
import io
import json
import re
import subprocess
import sys

import httpx
import numpy as np
import pytest
from PIL import Image

from examples import service as example
from tests.engine.support import PATIENCE, await_for
from tests.service.example_process import ROOT, serving

EXAMPLES = ROOT / "examples"
CLIENTS, ROUNDS = 64, 6


def png(colour, side=200):
    Image.new("RGB", (side, side), colour).save(file := io.BytesIO(), "PNG", compress_level=0)
    return file.getvalue()


@pytest.fixture
def weights(tmp_path):
    (path := tmp_path / "weights.json").write_text("{}")
    return path


@pytest.fixture
def service(tmp_path, weights):
    with serving("tests.service.colour_service:app", tmp_path / "log", MODEL=weights) as service:
        yield service


async def swap_under_load(service, http, weights):
    async def colour():
        response = await http.post("/classify", content=png("red", 20))
        assert response.status_code == 200, response.text
        return response.json()["colour"]

    async def until_swapped():
        while (name := await colour()) == "red":
            pass
        return name

    for unfit, cause in [("{", "JSONDecodeError"), ('{"side": 100}', "other transforms")]:
        weights.write_text(unfit)
        assert cause in await service.reload()
        assert await colour() == "red"
    weights.write_text(json.dumps({"names": ["rot", "gruen", "blau"]}))
    async with asyncio.timeout(PATIENCE):
        results = await asyncio.gather(*(until_swapped() for _ in range(8)), service.reload())
    assert results == ["rot"] * 8 + ["Swapped the model"]


async def overload(service, http, weights):
    weights.write_text(json.dumps({"seconds_a_row": 0.05}))
    assert await service.reload() == "Swapped the model"
    data, responses = png("red", 20), []

    async def client():  # Together, they ask for over three times what the model can do.
        while not {200, 503} <= {response.status_code for response in responses}:
            responses.append(await http.post("/classify", content=data, params={"timeout": 0.3}))

    async with asyncio.timeout(PATIENCE):
        await asyncio.gather(*(client() for _ in range(40)))
    assert {response.status_code for response in responses} <= {200, 503, 504}
    refusals = [response for response in responses if response.status_code == 503]
    assert all(int(response.headers["Retry-After"]) >= 1 for response in refusals)
    assert await service.metric(http, "requests_total", outcome="refused") == len(refusals)
    assert (await http.post("/classify", content=data)).json()["colour"] == "red"


@pytest.mark.anyio
async def test_the_service_answers_every_good_request_whatever_else_happens(service, weights):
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
        assert len(answered) == CLIENTS * ROUNDS * 6 // 8
        assert await service.metric(http, "workers_lost_total") == 1
        assert (await http.get("/ready")).status_code == 200
        assert (await http.post("/classify", content=bytes(10_000_001))).status_code == 413
        Image.new("1", (5001, 5000)).save(huge := io.BytesIO(), "PNG")
        response = await http.post("/classify", content=huge.getvalue())
        assert response.status_code == 422 and "max_pixels" in response.text
        await swap_under_load(service, http, weights)
        await overload(service, http, weights)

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
    service.assert_ends_cleanly(workers, errors=2)  # The models that it did not take.


@pytest.mark.anyio
async def test_the_service_gives_up_an_upload_that_stalls(monkeypatch):
    async def stalling():
        yield b"half"
        await asyncio.Event().wait()

    monkeypatch.setattr(example, "MAX_UPLOAD_SECONDS", 0.01)
    async with httpx.AsyncClient(transport=httpx.ASGITransport(example.app)) as http:
        assert (await http.post("http://localhost/classify", content=stalling())).status_code == 408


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
