"""Reads that are long enough to be a task each: a URL, or a long local file."""

from __future__ import annotations

import aiofiles
import anyio
import numpy as np
from numpy.typing import NDArray

from ...aio.threads import in_thread
from ...base.errors import SampleError
from ...core.chunk import Chunk, Hold
from ...core.chunk_state import ChunkState
from ...core.columns import Numbers
from ...core.failure import Failure
from ...core.stalls import Stall
from ...memory import Packer
from ...storage.options import Storage
from ...storage.remote import Remote
from ...storage.urls import is_url
from .._resources import Resources
from .watchdog import Watchdog

_PIECE_BYTES = 4 << 20
_COPY_ON_LOOP_BYTES = 1 << 20


class Downloader:
    def __init__(
        self, resources: Resources, packer: Packer, watchdog: Watchdog, slots: anyio.Semaphore
    ) -> None:
        self._resources, self._packer, self._watchdog, self._slots = (
            resources,
            packer,
            watchdog,
            slots,
        )
        self._connecting = anyio.Lock(fast_acquire=True)
        self._remotes: dict[int, Remote] = {}

    async def fetch(self, chunk: Chunk) -> list[Chunk]:
        """The rows that were read, and those that failed."""
        spans = chunk.spans = (
            np.zeros((len(chunk), 2), np.int64) if chunk.spans is None else chunk.spans
        )
        hold, failures, errors = chunk.hold(()), dict[int, Failure](), list[Exception]()

        async def fetch_row(place: int, path: str, span: Numbers) -> None:
            def look(stall: Stall, now: float) -> str:
                stall.look(int(span[1]), now)
                return self._resources.name(chunk, place)

            try:
                storage = self._resources.options.storage
                remote = await self.connect(storage) if is_url(path) else None
                async with self._slots:
                    with self._watchdog.watch(look):
                        await (
                            self._download(remote, path, span, hold)
                            if remote
                            else self._read_long(path, span, hold)
                        )
                        return
                failures[place] = self._watchdog.failure
            except (SampleError, OSError) as error:
                failures[place] = Failure.of(error, "read")._replace(path=None)
            except Exception as error:
                errors.append(error)

        async with anyio.create_task_group() as rows:
            for place, path in enumerate(chunk.paths or ()):
                rows.start_soon(fetch_row, place, str(path), spans[place])
        if errors:
            return [chunk.become(ChunkState.BROKEN, error=errors.pop())]
        return chunk.without(failures) + chunk.failing(failures)

    async def connect(self, storage: Storage | None) -> Remote:
        """One client for the reader's life, and one more for each storage of a source's own."""
        async with self._connecting:
            if id(storage) not in self._remotes:
                self._remotes[id(storage)] = await in_thread(Remote, storage)
            return self._remotes[id(storage)]

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            for remote in self._remotes.values():
                await in_thread(remote.close)

    async def _download(self, remote: Remote, url: str, span: Numbers, hold: Hold) -> None:
        data = await remote.read(url, self._resources.options.max_file_bytes)

        def keep() -> None:
            span[1] = len(data)
            self._take(span, hold)[:] = np.frombuffer(data, np.uint8)

        await in_thread(keep) if len(data) > _COPY_ON_LOOP_BYTES else keep()

    async def _read_long(self, path: str, span: Numbers, hold: Hold) -> None:
        """In pieces, so that leaving stops it soon, and a slow file is told from a stuck one."""
        file = await aiofiles.open(path, "rb")
        try:
            room, span[1] = await in_thread(self._take, span, hold), 0
            while count := await file.readinto(room[span[1] :][:_PIECE_BYTES].data):
                span[1] += count
        finally:
            with anyio.move_on_after(0.1, shield=True):
                await file.close()

    def _take(self, span: Numbers, hold: Hold) -> NDArray[np.uint8]:
        """Room for the span's length. It keeps its lease while an abandoned thread fills it."""
        lease, span[0], room = self._packer.take(int(span[1]))
        hold.items.append(lease)
        return room
