"""examples/service.py beside LitServe and plain FastAPI, with one pretrained ResNet.

    pip install ".[test]" litserve timm
    python benchmarks/servers.py LIST [--root FOLDER]

The servers run one after another, on the cores that this process, the client, also uses. Their
answers must agree. The client uploads the list's photos at random (Poisson) times, the same for
each server, and hangs up after a second. Latency counts from when a request was due.

- Flat out: answers a second to 12 clients that each wait for their last. The first server's is the
  unit of the loads below.
- Within the p99: the highest rate, of five tried by bisection, at which 99 % are answered that
  soon.
- Overload: answers in time a second, leaving out the requests of the first quarter, which find the
  queue still short.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import math
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil

from asyncreader import sources

ROOT = Path(__file__).resolve().parents[1]
PATIENCE, OVERLOADS, CLIENTS = 1.0, (2, 4), 12
# LitServe's time-out covers only the queue. Set to the client's, all its answers would be late.
MAX_QUEUED = PATIENCE / 2
UPLOAD = (
    b"POST /classify%b HTTP/1.1\r\nHost: x\r\nContent-Type: image/jpeg\r\n"
    b"Content-Length: %d\r\n\r\n"
)
PEER = [str(ROOT / "benchmarks" / "server_peers.py")]
LITSERVE = [*PEER, "litserve", f"--max-queued={MAX_QUEUED}"]
SERVERS = {
    "example": ["-m", "uvicorn", "examples.service:app", "--host=127.0.0.1", "--log-level=warning"],
    "litserve": [*LITSERVE, "--batch-size=4"],
    "litserve-unbatched": [*LITSERVE, "--batch-size=1"],
    "fastapi": [*PEER, "fastapi"],
}


@contextlib.contextmanager
def serving(name, model):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = {
        **os.environ,
        "MODEL": model,
        "WORKERS": str(len(os.sched_getaffinity(0))),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "OTEL_SDK_DISABLED": "true",
    }
    command = [sys.executable, *SERVERS[name], f"--port={port}"]
    server = psutil.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.DEVNULL)
    try:
        yield server, port
    finally:
        if server.poll() is None:  # Killed, or it would first work off its queue.
            for process in [server, *server.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        server.wait()


class Client:
    def __init__(self, port, photos, answers):
        self.port, self.photos, self.answers, self.idle = port, photos, answers, []

    async def post(self, number, query=b""):
        """Whether it was answered."""
        number %= len(self.photos)
        while self.idle and self.idle[-1][0].at_eof():
            self.idle.pop()[1].close()
        connection = self.idle.pop() if self.idle else None
        incoming, outgoing = connection or await asyncio.open_connection("127.0.0.1", self.port)
        try:
            outgoing.write(UPLOAD % (query, len(self.photos[number])) + self.photos[number])
            head = await incoming.readuntil(b"\r\n\r\n")
            body = await incoming.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        except BaseException as error:
            outgoing.close()
            if connection and isinstance(error, ConnectionError | asyncio.IncompleteReadError):
                return await self.post(number, query)  # The server was closing it as idle.
            raise
        self.idle.append((incoming, outgoing))
        if (status := int(head.split()[1])) in (503, 504):
            return False
        if status != 200:
            raise RuntimeError(f"photo {number} got {status}: {body!r}")
        got = json.loads(body)
        first = self.answers.setdefault(number, got)
        if got["class"] != first["class"] or abs(got["score"] - first["score"]) > 1e-4:
            raise RuntimeError(f"photo {number} got {got}, but earlier {first}")
        return True

    async def until_answered(self, server):
        """So the server has started, or has worked off its queue."""
        while server.poll() is None:
            with contextlib.suppress(ConnectionRefusedError):
                if await self.post(0):
                    return
            await asyncio.sleep(0.2)
        raise RuntimeError("the server has ended")

    async def flat_out(self, seconds):
        numbers, began = itertools.count(), time.perf_counter()

        async def one_client():
            answered = 0
            while time.perf_counter() < began + seconds:
                # LitServe's time-out is fixed, so it may still drop one.
                answered += await self.post(next(numbers), b"?timeout=60")
            return answered

        counts = await asyncio.gather(*(one_client() for _ in range(CLIENTS)))
        return sum(counts) / (time.perf_counter() - began)

    async def offer(self, rate, seconds, query=b""):
        """When each request was due, and its latency, which is infinite without an answer."""
        due = np.sort(np.random.default_rng(0).uniform(0, seconds, math.ceil(rate * seconds)))
        latencies, began = np.full(len(due), np.inf), time.perf_counter()

        async def request(number, start):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(start + PATIENCE - time.perf_counter()):
                    if await self.post(number, query):
                        latencies[number] = time.perf_counter() - start

        async with asyncio.TaskGroup() as tasks:
            for number, start in enumerate(began + due):
                await asyncio.sleep(start - time.perf_counter())
                tasks.create_task(request(number, start))
        return due, latencies


async def measure(name, server, client, unit, args):
    """Prints the server's rows of the table, and returns the unit of load."""
    await client.until_answered(server)
    await client.flat_out(1)
    flat_out = await client.flat_out(args.seconds / 2)
    unit = unit or flat_out

    low, high, within = 0.3 * unit, 1.2 * unit, "none"
    for _ in range(5):
        _, latencies = await client.offer(rate := (low + high) / 2, args.seconds)
        await client.until_answered(server)
        p99 = np.percentile(latencies, 99, method="higher")
        print(f"{name} at {rate:.1f}/s: p99 {p99 * 1e3:.0f} ms", file=sys.stderr)
        if p99 <= args.p99:
            low, within = rate, f"{rate:.1f}"
        else:
            high = rate

    queries = {name: b""}
    if name == "fastapi":  # With LitServe's rule too, which takes two lines.
        queries = {"fastapi, dropping": b"?max_queued=%g" % MAX_QUEUED, **queries}
    for label, query in queries.items():
        row = [label, f"{flat_out:.1f}", within]
        for load in OVERLOADS:
            await client.until_answered(server)
            due, latencies = await client.offer(load * unit, args.seconds, query)
            in_time = np.sum((latencies <= PATIENCE) & (due >= args.seconds / 4))
            row.append(f"{in_time / (args.seconds * 3 / 4):.1f}")
        print("|", " | ".join(row), "|", flush=True)
    for _, outgoing in client.idle:
        outgoing.close()
    return unit


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("list", help="a file of `path label` lines")
    parser.add_argument("--root")
    parser.add_argument("--model", default="hf_hub:timm/resnet18.a1_in1k")
    parser.add_argument("--p99", type=float, default=0.5, help="in seconds")
    parser.add_argument("--seconds", type=float, default=8, help="of each round")
    parser.add_argument("--servers", nargs="+", choices=SERVERS, default=list(SERVERS))
    args = parser.parse_args()
    records = itertools.islice(sources.ImageList(args.list, args.root), 250)
    photos = [Path(record["path"]).read_bytes() for record in records]
    overloads = " | ".join(f"In time at {load} ×" for load in OVERLOADS)
    print(f"| Server | Flat out | Within a p99 of {args.p99 * 1e3:.0f} ms | {overloads} |")
    unit, answers = None, {}
    for name in args.servers:
        with serving(name, args.model) as (server, port):
            unit = asyncio.run(measure(name, server, Client(port, photos, answers), unit, args))


if __name__ == "__main__":
    main()
