"""What decoding costs a service: its health route's latency, a lone request, opening a reader.

    python benchmarks/service.py LIST [--root FOLDER] [--rate PER_SECOND]

The service is examples/service.py under uvicorn, with two workers and a model that costs nothing.
64 clients upload the list's photos, at --rate or as fast as they are answered: 48 wait for their
result, 8 send junk and 8 hang up. Halfway through each round a worker is killed. Each such round is
followed by one against the same routes with no decoding, in which each client keeps the pace that
it has just reached. A process of its own asks for /health every 2 ms. Needs the `test` extra.
"""

import argparse
import asyncio
import concurrent.futures
import contextlib
import gc
import itertools
import multiprocessing
import os
import runpy
import socket
import statistics
import time
from pathlib import Path

import numpy as np
import psutil

import asyncreader as ar
from asyncreader import ops, sources

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "service.py"
SPAWN = multiprocessing.get_context("spawn")
WORKERS = 2
CLIENTS = 64
PROBE_SECONDS = 0.002
MAX_IMAGES = 200
UPLOAD = b"POST /classify?timeout=60 HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n"
CHAIN = [ops.Decode(), ops.Resize(short=256), ops.CenterCrop(224), ops.Normalize(), ops.ToCHW()]


class NoDecoding:
    async def submit(self, record, timeout):
        return {"class": 0}


def load_free_model():
    def model(batch):
        return {"class": batch["image"][:, 0, 0, 0].tolist()}

    return model, [ops.Decode(), ops.Resize(224), ops.ToCHW()]


def serve(listener, decodes, loop):
    import uvicorn

    os.environ["WORKERS"] = str(WORKERS)
    app = runpy.run_path(str(EXAMPLE))["create_app"](load_free_model)

    @contextlib.asynccontextmanager
    async def idle(app):
        gc.freeze()  # As in the example.
        yield {"batcher": NoDecoding()}

    if not decodes:
        app.router.lifespan_context = idle
    uvicorn.Server(uvicorn.Config(app, loop=loop, log_level="warning")).run([listener])


@contextlib.contextmanager
def service(decodes, loop):
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        # Connections inherit it. asyncio sets it only on sockets that it has made itself.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        process = SPAWN.Process(target=serve, args=(listener, decodes, loop))
        process.start()
        port = listener.getsockname()[1]
    try:
        probe(port, 0.1)
        yield port, psutil.Process(process.pid)
    finally:
        process.terminate()
        process.join()


def probe(port, seconds):
    """Latencies of /health. A stall counts for every probe that was due during it."""
    latencies = []
    with socket.create_connection(("127.0.0.1", port)) as connection:
        end = time.perf_counter() + seconds
        while (began := time.perf_counter()) < end:
            connection.sendall(b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n")
            answer = b""
            while not answer.endswith(b"}"):
                if not (more := connection.recv(4096)):
                    raise ConnectionError("the service has gone")
                answer += more
            took = time.perf_counter() - began
            latencies += np.arange(took, 0, -PROBE_SECONDS).tolist()
            time.sleep(-took % PROBE_SECONDS)
    return latencies


async def client(port, number, photos, seconds, count, decodes):
    """Its number of requests: `count`, evenly spaced, or with None as many as are answered."""
    sends_junk, hangs_up = number % 8 == 0, number % 8 == 1
    began, connection = time.perf_counter(), None
    if hangs_up and count is None:  # No answer holds it back.
        count = round(10 * seconds)
    for sent in itertools.count():
        if sent == count or time.perf_counter() > began + seconds:
            break
        if count is not None:
            due = began + (sent + number / CLIENTS) * seconds / count
            await asyncio.sleep(due - time.perf_counter())
        data = photos[(number * 3 + sent) % len(photos)][100 * sends_junk :]
        incoming, outgoing = connection = connection or await asyncio.open_connection(
            "127.0.0.1", port
        )
        outgoing.write(UPLOAD % len(data) + data)
        if hangs_up:
            outgoing.close()
            connection = None
            continue
        answer = await incoming.readuntil(b"\r\n\r\n")
        await incoming.readexactly(int(answer.partition(b"content-length:")[2].split()[0]))
        if int(answer.split()[1]) != (422 if sends_junk and decodes else 200):
            raise RuntimeError(f"client {number} got {answer!r}")
    if connection:
        connection[1].close()
    return sent


async def load(prober, port, photos, seconds, counts, decodes, victim=None):
    if victim is not None:
        asyncio.get_running_loop().call_later(seconds / 2, victim.kill)
    probing = prober.submit(probe, port, seconds)
    sent = await asyncio.gather(
        *(
            client(port, number, photos, seconds, count, decodes)
            for number, count in enumerate(counts)
        )
    )
    return sent, probing.result()


def health(photos, seconds, rounds, rate, loop):
    asked = [rate and max(1, round(rate * seconds / CLIENTS))] * CLIENTS
    sent, latencies = {True: 0, False: 0}, {True: [], False: []}
    with (
        concurrent.futures.ProcessPoolExecutor(1, SPAWN) as prober,
        service(True, loop) as (port, server),
        service(False, loop) as (plain_port, _),
    ):
        prober.submit(probe, port, 0.1).result()
        asyncio.run(load(prober, port, photos, 0.5, [None] * CLIENTS, True))
        for _ in range(rounds):
            victim = server.children()[0]
            counts, busy = asyncio.run(load(prober, port, photos, seconds, asked, True, victim))
            paced, plain = asyncio.run(load(prober, plain_port, photos, seconds, counts, False))
            sent = {True: sent[True] + sum(counts), False: sent[False] + sum(paced)}
            latencies = {True: latencies[True] + busy, False: latencies[False] + plain}
    p99 = {}
    for decodes, name in ((True, "decoding"), (False, "no decoding")):
        median, p99[decodes] = np.percentile(latencies[decodes], (50, 99)) * 1e3
        pace = sent[decodes] / (seconds * rounds)
        print(f"/health, {name} at {pace:.0f}/s: median {median:.1f} ms, p99 {p99[decodes]:.1f} ms")
    print(f"  decoding adds {p99[True] - p99[False]:.1f} ms to the p99 (goal: at most 10)")


async def lone_request(pool, photos):
    def model(batch):
        return batch["image"][:, 0, 0, 0]

    def in_place(data):
        sample = {"data": data}
        for op in CHAIN:
            sample = op(sample, ar.Context())
        return model({"image": sample["image"][None]})[0]

    pairs = []
    # Unfused, so that both sides do the same work and the difference is all overhead.
    async with ar.Batcher(model, CHAIN, max_wait=0, fuse=False, pool=pool) as batcher:
        for data in photos[:5] + photos:
            await asyncio.sleep(0.005)
            began = time.perf_counter()
            expected = in_place(data)
            here = time.perf_counter() - began
            await asyncio.sleep(0.005)
            began = time.perf_counter()
            result = await batcher.submit({"data": data})
            pairs.append((here, time.perf_counter() - began))
            assert result == expected
    here, pooled = np.array(pairs[5:]).T * 1e3
    print(f"lone request: median {np.median(pooled):.1f} ms, in place {np.median(here):.1f} ms")
    median, p90 = np.percentile(pooled - here, (50, 90))
    print(f"  the pool adds {median:.1f} ms, p90 {p90:.1f} ms (goal: under 5)")


async def open_reader(pool, photos):
    opened, delivered = [], []
    for data in photos[:50]:
        began = time.perf_counter()
        async with ar.Reader([{"data": data}], CHAIN, batch_size=1, pool=pool) as reader:
            opened.append(time.perf_counter() - began)
            await anext(aiter(reader))
            delivered.append(time.perf_counter() - began)
    opening, first = (statistics.median(times) * 1e3 for times in (opened, delivered))
    print(f"reader on a warm pool: open after {opening:.1f} ms, first image after {first:.1f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("list", help="a file of `path label` lines")
    parser.add_argument("--root")
    parser.add_argument("--seconds", type=float, default=4, help="of each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rate", type=float, help="requests a second; by default, flat out")
    parser.add_argument("--loop", default="auto", choices=["auto", "asyncio", "uvloop"])
    args = parser.parse_args()
    records = itertools.islice(sources.ImageList(args.list, args.root), MAX_IMAGES)
    photos = [Path(record["path"]).read_bytes() for record in records]
    health(photos, args.seconds, args.rounds, args.rate, args.loop)
    with ar.Pool(WORKERS) as pool:
        asyncio.run(lone_request(pool, photos))
        asyncio.run(open_reader(pool, photos))


if __name__ == "__main__":
    main()
