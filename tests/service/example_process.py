"""examples/service.py under uvicorn."""

import asyncio
import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.engine.support import PATIENCE, await_for, wait_for

ROOT = Path(__file__).resolve().parents[2]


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
            params={"timeout": PATIENCE},
            timeout=PATIENCE,
            limits=httpx.Limits(max_keepalive_connections=0),
            trust_env=False,
        )

    async def send(self, data, missing=0):
        """Starts a request, and leaves its connection open."""
        incoming, outgoing = await asyncio.open_connection("127.0.0.1", self.port)
        head = f"POST /classify?timeout={PATIENCE} HTTP/1.1\r\nHost: x\r\n"
        head += f"Content-Length: {len(data) + missing}\r\n"
        outgoing.write(head.encode() + b"\r\n" + data)
        await outgoing.drain()
        return incoming, outgoing

    async def metric(self, http, name, **labels):
        families = text_string_to_metric_families((await http.get("/metrics")).text)
        samples = [sample for family in families for sample in family.samples]
        wanted = f"asyncreader_batcher_{name}", {"name": "classify", **labels}
        return next(sample.value for sample in samples if (sample.name, sample.labels) == wanted)

    async def reload(self):
        """What the service says to SIGHUP."""

        def reports():
            return re.findall(r"^\w+: +((?:Swapped|Kept) the .*)\n", self.log.read_text(), re.M)

        so_far = len(reports())
        self.process.send_signal(signal.SIGHUP)
        return (await await_for(lambda: reports()[so_far:]))[0]

    def assert_ends_cleanly(self, workers, errors=0):
        # uvicorn raises the signal again once it has shut down.
        assert self.process.wait(PATIENCE) in (0, -signal.SIGTERM)
        log = self.log.read_text()
        assert "Application shutdown complete" in log
        assert sum(not line.startswith("INFO:") for line in log.splitlines()) == errors, log
        assert len(workers) == 2 and not any(worker.is_running() for worker in workers)


@contextlib.contextmanager
def serving(app, log, **environment):
    command = [sys.executable, "-m", "uvicorn", app, "--host", "127.0.0.1", "--port", "0"]
    environment = {**os.environ, "WORKERS": "2", **environment}
    with log.open("w") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, cwd=ROOT, env=environment)
    try:
        yield Service(process, log)
    finally:
        process.kill()
        process.wait()
