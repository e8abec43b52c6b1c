"""One long object on a server, read in pieces from any offset."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable
from typing import Protocol

from .replies import Download

_JUMP_BYTES = 1 << 20  # A shorter way is read through, which is quicker than a new request.


class RemoteFile(Protocol):
    """All its bytes are of one version of the object. Use it on its `Remote`'s event loop."""

    @property
    def size(self) -> int | None:
        """Known after the first read, unless the server sends it encoded or in chunks."""

    async def read(self, offset: int) -> bytes | memoryview:
        """The bytes from `offset` that are at hand, and none at the end. They may be kept.

        Raises a `SampleError`. A read that has failed or was cancelled may be made again.
        """

    async def close(self) -> None: ...


class DownloadedFile:
    """Jumps by range requests where the server allows, and otherwise reads its way there."""

    def __init__(
        self, pieces: Callable[[Download], AsyncGenerator[bytes, None]], download: Download
    ) -> None:
        self._open, self._download = pieces, download
        self._pieces: AsyncGenerator[bytes, None] | None = None
        self._start, self._piece = 0, b""
        self._in_use = asyncio.Lock()  # A read that was cancelled may not have ended yet.

    @property
    def size(self) -> int | None:
        return self._download.plain_size

    async def read(self, offset: int) -> bytes | memoryview:
        async with self._in_use:
            while not 0 <= (skip := offset - self._start) < len(self._piece):
                if self.size is not None and offset >= self.size:
                    await self._hang_up()
                    return b""
                if not await self._advance(offset):
                    return b""
            return memoryview(self._piece)[skip:] if skip else self._piece

    async def close(self) -> None:
        async with self._in_use:
            await self._hang_up()

    async def _advance(self, offset: int) -> bool:
        """Takes the next piece on the way to `offset`. False at the end."""
        end, jumps = self._start + len(self._piece), self._download.can_jump
        if self._pieces is None or offset < end or (jumps and offset > end + _JUMP_BYTES):
            await self._hang_up()
            end = offset if jumps else 0
            self._download = self._download.again_from(end)
            self._pieces = self._open(self._download)
        self._start, self._piece = end, b""
        try:
            self._piece = await anext(self._pieces, b"")
        except BaseException:
            self._pieces = None  # It has ended, which must not pass for the end of the file.
            raise
        return bool(self._piece)

    async def _hang_up(self) -> None:
        pieces, self._pieces = self._pieces, None
        if pieces is not None:
            await pieces.aclose()
