"""Where a source's files lie, and how reading them goes wrong there."""

import contextlib
import os
import resource
import select
import threading

from tests.engine.support import PATIENCE
from tests.remote.server import Server


class Disk:
    def __init__(self, folder, stack):
        self.root, self._folder = str(folder), folder

    def put(self, name, content):
        (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self._folder / name).write_bytes(content)

    def remove(self, name):
        (self._folder / name).unlink()

    @contextlib.contextmanager
    def stuck(self, name):
        """A pipe that stops half-way stands for a mount that has stopped answering.

        Gives a function that tells whether a read has got that far.
        """
        content = (path := self._folder / name).read_bytes()
        path.unlink()
        os.mkfifo(path)
        with open(path, "r+b", buffering=0) as pipe:
            pipe.write(content[: len(content) // 2])
            yield lambda: not select.select([pipe], [], [], 0)[0]

    @contextlib.contextmanager
    def failing_briefly(self, name):
        """No file opens for 0.3 s, which is a quarter of what the retries wait out."""
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        mend = threading.Timer(0.3, resource.setrlimit, (resource.RLIMIT_NOFILE, limits))
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        mend.start()
        try:
            yield
        finally:
            mend.join()


class Http:
    def __init__(self, folder, stack):
        self.server = stack.enter_context(Server())
        self.root = self.server.url

    def put(self, name, content):
        self.server.files[name] = content

    def remove(self, name):
        del self.server.files[name]

    @contextlib.contextmanager
    def stuck(self, name):
        self.server.faults[name] = ["stall"] * 100
        yield lambda: self.server.waiting.acquire(blocking=False)
        assert self.server.hung_up.acquire(timeout=PATIENCE), "the client still waits"

    @contextlib.contextmanager
    def failing_briefly(self, name):
        self.server.faults[name] = faults = [503, "cut"]
        yield
        assert not faults
