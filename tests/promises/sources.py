"""The same samples as every kind of source."""

import io
import json

import anyio

from asyncreader import sources
from tests.remote.tars import pack

from .samples import EVERY, SIZE, picture
from .stores import Disk, Http

PICTURES = [picture(number) for number in EVERY]
SHARD_SIZE = 6


class Memory:
    """Records that hold their bytes."""

    is_stream = False

    def __init__(self, folder, stack):
        self.records = [{"data": PICTURES[n], "label": n} for n in EVERY]

    def build(self, shuffle=False):
        return self.records

    def name_of(self, number):
        """What the message of a failed sample must hold."""
        return f"sample {number}"


class Files:
    """An image list."""

    is_stream = False

    def __init__(self, store, folder, stack):
        self.store = store(folder, stack)
        for number in EVERY:
            self.store.put(self.file_of(number), PICTURES[number])
        self._folder = folder

    def file_of(self, number):
        """Each has a folder, so that it is also a clip of one frame."""
        return f"{number:02}/1.png"

    def name_of(self, number):
        return f"{self.store.root}/{number:02}"

    def listed(self, line="{file} {number}"):
        lines = (line.format(file=self.file_of(n), number=n) + "\n" for n in EVERY)
        (path := self._folder / "list.txt").write_text("".join(lines))
        return str(path)

    def build(self, shuffle=False):
        return sources.ImageList(self.listed(), root=self.store.root)


class Shards:
    is_stream = True

    def __init__(self, store, folder, stack):
        self.store = store(folder, stack)
        for first in range(0, SIZE, SHARD_SIZE):
            self.store.put(self.file_of(first), self.pack(EVERY[first : first + SHARD_SIZE]))

    def file_of(self, number):
        return f"part-{number // SHARD_SIZE}.{self.extension}"

    name_of = file_of

    def build(self, shuffle=False):
        files = [f"{self.store.root}/{self.file_of(n)}" for n in range(0, SIZE, SHARD_SIZE)]
        shards = self.kind(files, shuffle=shuffle, interleave=2 if shuffle else 1)
        return sources.ShuffleBuffer(shards, 5) if shuffle else shards


class Tar(Shards):
    kind, extension = sources.TarShards, "tar"

    def pack(self, numbers):
        members = ([(f"{n}.png", PICTURES[n]), (f"{n}.cls", b"%d" % n)] for n in numbers)
        # Without the padding, so that half of the file is half of its records.
        return pack(one for pair in members for one in pair)[: 2048 * len(numbers) + 1024]


class Parquet(Shards):
    kind, extension = sources.Parquet, "parquet"

    def pack(self, numbers):
        import pyarrow.parquet

        images = [{"bytes": PICTURES[n], "path": f"{n}.png"} for n in numbers]
        table = pyarrow.table({"image": images, "label": numbers})
        pyarrow.parquet.write_table(table, file := io.BytesIO(), row_group_size=3)
        return file.getvalue()


class JSONLines(Shards):
    kind, extension = sources.JSONLines, "jsonl"

    def pack(self, numbers):
        for number in numbers:
            self.store.put(self.name_of(number), PICTURES[number])
        lines = (json.dumps({"path": self.name_of(n), "label": n}) + "\n" for n in numbers)
        return "".join(lines).encode()

    def name_of(self, number):
        return f"{number:02}.png"


class Resumable:
    def __init__(self, records):
        self.records, self.position, self.first = records, 0, 0

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = self.first = state["position"]

    def remaining(self):
        self.position, self.first = self.first, 0
        for record in self.records[self.position :]:
            self.position += 1
            yield record
        self.position = 0


class Blocking(Resumable):
    def __iter__(self):
        return self.remaining()


class Awaited(Resumable):
    async def __aiter__(self):
        for record in self.remaining():
            await anyio.lowlevel.checkpoint()
            yield record


class UsersStream(Memory):
    is_stream = True

    def __init__(self, kind, folder, stack):
        super().__init__(folder, stack)
        self._kind = kind

    def build(self, shuffle=False):
        stream = self._kind(self.records)
        return sources.ShuffleBuffer(stream, 5) if shuffle else stream


SOURCES = {
    "files": (Files, Disk),
    "urls": (Files, Http),
    "memory": (Memory,),
    "tar": (Tar, Disk),
    "tar_url": (Tar, Http),
    "parquet": (Parquet, Disk),
    "parquet_url": (Parquet, Http),
    "jsonl": (JSONLines, Disk),
    "jsonl_url": (JSONLines, Http),
    "stream": (UsersStream, Blocking),
    "async_stream": (UsersStream, Awaited),
}
