"""Images per second from a slow HTTP server, against the local disk and a torch DataLoader.

    python benchmarks/remote.py LIST [--root FOLDER]

A server in its own process holds the list's images in memory and delays every answer. Every
loader runs the usual training chain on two workers, start-up excluded, in interleaved rounds. The
DataLoader (left out if torchvision is missing) keeps one connection open in each worker.
"""

import argparse
import asyncio
import contextlib
import http.client
import importlib.util
import itertools
import multiprocessing
import socket
import statistics
from pathlib import Path

from timing import WORKERS, rate, recipe

import asyncreader as ar
from asyncreader import sources

BATCH_SIZE = 64
MAX_IMAGES = 2000
EPOCH = 100_000  # Longer than a round, which ends by the clock.


def serve(paths, delay_seconds, pipe):
    """Answers `GET /n` with the nth file. Its port goes down the pipe."""
    bodies = (Path(path).read_bytes() for path in paths)
    form = b'HTTP/1.1 200 OK\r\nETag: "1"\r\nContent-Length: %d\r\n\r\n%s'
    answers = [form % (len(body), body) for body in bodies]

    # On bare sockets, since a transport copies what it cannot send at once: a whole shard.
    async def answer(loop, connection):
        with connection, contextlib.suppress(ConnectionError):
            request = b""
            while data := await loop.sock_recv(connection, 4096):
                if (request := request + data).endswith(b"\r\n\r\n"):
                    number, request = int(request.split()[1][1:]), b""
                    await asyncio.sleep(delay_seconds)
                    await loop.sock_sendall(connection, answers[number])

    async def run():
        loop, listener = asyncio.get_running_loop(), socket.create_server(("127.0.0.1", 0))
        listener.listen(1024)
        listener.setblocking(False)
        pipe.send(listener.getsockname()[1])
        async with asyncio.TaskGroup() as tasks:
            while True:
                connection, _ = await loop.sock_accept(listener)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                tasks.create_task(answer(loop, connection))

    asyncio.run(run())


@contextlib.contextmanager
def slow_server(paths, delay_seconds):
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(paths, delay_seconds, theirs), daemon=True)
    process.start()
    theirs.close()
    try:
        yield ours.recv()
    finally:
        process.kill()
        process.join()


def with_asyncreader(paths, seconds):
    records = itertools.cycle({"path": path, "label": 0} for path in paths)
    source = list(itertools.islice(records, EPOCH))
    with ar.Reader(source, recipe(), batch_size=BATCH_SIZE, workers=WORKERS) as reader:
        sizes = (len(batch["label"]) for _ in itertools.count() for batch in reader)
        return rate(sizes, seconds)


class Fetching:
    """What a torch user would write, with torchvision's fastest chain."""

    def __init__(self, port, count):
        import torch
        from torchvision.transforms import v2

        self.server = http.client.HTTPConnection("127.0.0.1", port)  # Connects on first use.
        self.count = count
        crop = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()]
        normalize = v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
        self.transform = v2.Compose([*crop, v2.ToDtype(torch.float32, scale=True), normalize])

    def __len__(self):
        return EPOCH

    def __getitem__(self, index):
        import torch
        from torchvision.io import decode_image

        self.server.request("GET", f"/{index % self.count}")
        data = torch.frombuffer(bytearray(self.server.getresponse().read()), dtype=torch.uint8)
        return self.transform(decode_image(data, mode="RGB")), 0


def with_torch(port, count, seconds):
    from torch.utils.data import DataLoader

    loader = DataLoader(Fetching(port, count), batch_size=BATCH_SIZE, num_workers=WORKERS)
    return rate((len(labels) for _, labels in loader), seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("list", help="an image list")
    parser.add_argument("--root", help="the folder that its names start from")
    parser.add_argument("--delay-ms", type=float, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=4, help="for each loader, in each round")
    args = parser.parse_args()

    images = sources.ImageList(args.list, root=args.root)
    paths = [images[index]["path"] for index in range(min(len(images), MAX_IMAGES))]
    with slow_server(paths, args.delay_ms / 1000) as port:
        urls = [f"http://127.0.0.1:{port}/{number}" for number in range(len(paths))]
        loaders = {
            "asyncreader, HTTP": lambda: with_asyncreader(urls, args.seconds),
            "asyncreader, local disk": lambda: with_asyncreader(paths, args.seconds),
        }
        if importlib.util.find_spec("torchvision"):
            loaders["torch DataLoader, HTTP"] = lambda: with_torch(port, len(paths), args.seconds)
        rounds = [[measure() for measure in loaders.values()] for _ in range(args.rounds)]

    print(f"{len(paths)} images, {args.delay_ms:g} ms a request, medians of {args.rounds} rounds")
    print(f"{'':24} {'images/s':>9} {'range':>12}  asyncreader over HTTP is")
    for column, name in enumerate(loaders):
        rates = [each[column] for each in rounds]
        ratio = statistics.median(each[0] / each[column] for each in rounds)
        spread = f"{min(rates):.0f}-{max(rates):.0f}"
        print(f"{name:24} {statistics.median(rates):9.0f} {spread:>12}  {ratio:.2f} × this")


if __name__ == "__main__":
    main()
