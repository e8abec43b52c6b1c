"""The examples of async steps, packing and buckets, with a real server and real models."""

import http.server
import json
import os
import socket
import subprocess
import sys
import threading
import time
import wave

import pytest
import redis

import asyncreader as ar
from asyncreader import ops, sources
from tests.conformance import ROOT
from tests.engine.support import wait_for

pytestmark = pytest.mark.long

EXAMPLES, QUESTIONS = ROOT / "examples", 600


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def redis_url(tmp_path):
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("Ready to accept" in line for line in server.stdout)
            yield f"redis://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture
def model_url():
    class Model(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            question = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["question"]
            time.sleep(0.01)
            body = json.dumps({"answer": question.upper()}).encode()
            self.send_response(500 if question == "q13" else 200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        server.handle_error = lambda *_: None  # Its client is killed.
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_an_evaluation_that_is_killed_twice_stores_and_acknowledges_all(redis_url, model_url):
    with redis.from_url(redis_url, decode_responses=True, protocol=2) as client:
        questions = ({"id": n, "question": f"q{n}"} for n in range(QUESTIONS))
        asked = {client.xadd("questions", each): each["id"] for each in questions}
        command = [sys.executable, EXAMPLES / "evaluate_queue.py", redis_url, model_url]
        command += ["--concurrency", "4", "--idle-seconds", "0.5"]
        for stored in (50, 150):
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as run:
                try:
                    wait_for(lambda stored=stored: client.hlen("answers") > stored, 60)
                finally:
                    run.kill()
            assert client.xpending("questions", "evaluation")["pending"]
        subprocess.run(command, check=True, capture_output=True)
        assert client.hgetall("answers") == {key: f"Q{n}" for key, n in asked.items() if n != 13}
        assert [asked[key] for key in client.hgetall("failures")] == [13]
        assert not client.xpending("questions", "evaluation")["pending"]


def test_a_language_model_trains_on_two_ranks_and_resumes(tmp_path):
    for name in ("web-0", "web-1", "books-0", "books-1"):
        texts = (f"This is line {n} of {name}. " * (1 + n % 3) for n in range(60))
        (tmp_path / f"{name}.jsonl").write_text(
            "".join(json.dumps({"text": t}) + "\n" for t in texts)
        )
    corpora = [str(tmp_path / f"{name}-*") for name in ("web", "books")]

    def train(epochs):
        command = [sys.executable, EXAMPLES / "language_model.py", *corpora, f"--epochs={epochs}"]
        command += ["--steps=2", "--batch-size=1", "--length=32", "--buffer=9"]
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2"}
        shared |= {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        ranks = [
            subprocess.Popen(
                command,
                env=os.environ | shared | {"RANK": rank, "HF_HUB_DISABLE_TELEMETRY": "1"},
                cwd=tmp_path,
                stdout=subprocess.PIPE,
                text=True,
            )
            for rank in "01"
        ]
        lines = [[line.split() for line in run.communicate()[0].splitlines()] for run in ranks]
        assert [run.returncode for run in ranks] == [0, 0]
        assert all(0 < float(line[-1]) < 12 for its in lines for line in its)
        return [[int(line[5]) for line in its] for its in lines]

    before, after = train(1), train(2)
    tokenize = ops.Tokenize("distilbert/distilgpt2", end="<|endoftext|>")
    for rank in range(2):
        both = [sources.JSONLines(files, shuffle=True) for files in corpora]
        stream = sources.ShuffleBuffer(sources.Mixture(both, [3, 1], on_end="restart"), 9)
        options = {"batching": ar.Pack("ids", 32), "epoch_steps": 4, "rank": rank, "world_size": 2}
        with ar.Reader(stream, tokenize, batch_size=1, workers=0, **options) as undisturbed:
            assert before[rank] + after[rank] == [batch["ids"].sum() for batch in undisturbed]


def test_bucketed_clips_are_transcribed(tmp_path):
    said = {"0.wav": "Good morning.", "1.wav": "The weather is very nice today, and I am happy."}
    for name, text in said.items():
        subprocess.run(
            ["espeak-ng", "-v", "en-us", "-s", "130", "-w", tmp_path / name, text], check=True
        )
    (tmp_path / "cut.wav").write_bytes((tmp_path / "1.wav").read_bytes()[:9000])
    with wave.open(str(tmp_path / "long.wav"), "wb") as long:
        long.setparams((1, 2, 8000, 0, "NONE", ""))
        long.writeframes(bytes(2 * 8000 * 31))
    done = subprocess.run(
        [sys.executable, EXAMPLES / "transcribe.py", *said, "cut.wav", "long.wav"],
        env=os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    heard = dict(line.split("\t") for line in done.stdout.lower().splitlines())
    assert "morning" in heard["0.wav"] and "today" in heard["1.wav"]
    assert "cut.wav" in done.stderr and "long.wav" in done.stderr and set(heard) == set(said)
