"""Keeps remote shards on disk, in blocks, for every process of a host.

A block's name follows from the URL and from the version that the server reports when the shard is
opened, so a shard that has changed has other blocks. A block carries a checksum, so one that a
power cut has damaged is fetched again. Writers take turns under a lock that dies with its holder.
"""

from __future__ import annotations

import contextlib
import hashlib
import logging
import os
import re
import shutil
import time
import zlib
from collections.abc import Awaitable, Callable
from pathlib import Path

import filelock

from ..aio.threads import in_thread
from ..base.errors import ConfigError
from .remote_file import RemoteFile
from .replies import Download
from .urls import redact

logger = logging.getLogger("asyncreader")

_BLOCK_BYTES = 4 << 20
_CHECKSUM_BYTES = 4
_SPARE_BYTES = 1 << 30  # Of the disk. A checkpoint needs them more.
_LOCK_SECONDS = 2.0
_PAUSE_SECONDS = 60.0  # Without writing, after the cache was found full or failing.
_BLOCK_NAME = re.compile(r"[0-9a-f]{32}-\d+")
# A signature is new in each run. The rest of a query may choose the object.
_SIGNATURE = re.compile(
    r"(?<=[?&])(x-(amz|goog)-[\w-]+|awsaccesskeyid|expires|key-pair-id|policy|signature|sig)=[^&]*",
    re.IGNORECASE,
)


class BlockCache:
    """The folder of blocks. Its methods block, may run on any thread, and survive a failing disk.

    When it is full, it drops the blocks that nobody has used since it was opened, oldest first, and
    then takes no more. Epochs go round all the data, so dropping the least recently used block of
    this run would drop each one just before it is wanted.
    """

    def __init__(self, folder: str, budget: int) -> None:
        self._folder, self._budget = Path(folder, "asyncreader-blocks"), budget
        try:
            self._make_folder()
        except OSError as error:
            raise ConfigError(f"The cache {folder} cannot be made: {error.strerror}.") from None
        self._opened = time.time_ns()
        self._unused: list[tuple[int, str]] | None = None  # Last use and name, the oldest last.
        self._paused_until = 0.0
        self._warned: set[str] = set()

    def load(self, name: str, size: int) -> memoryview | None:
        try:
            content = memoryview((self._folder / name).read_bytes())
        except OSError:
            return None
        block = content[:size]
        if content[size:] != _checksum(name, block):
            return None
        self._mark_used(name)
        return block

    def store(self, name: str, block: bytearray) -> None:
        if time.monotonic() < self._paused_until:
            return
        checksum = _checksum(name, block)
        try:
            self._make_folder()  # People clear caches that are in use.
            with filelock.FileLock(self._folder / "lock", timeout=_LOCK_SECONDS):
                if self._reserve(name, len(block) + _CHECKSUM_BYTES):
                    self._write(name, block, checksum)
                    return
        except OSError as error:  # The lock's time-out is one too.
            reason = error.strerror or "another process holds its lock"
            self.warn_once("The cache %s cannot be written to: %s.", self._folder.parent, reason)
        self._paused_until = time.monotonic() + _PAUSE_SECONDS

    def warn_once(self, message: str, *arguments: object) -> None:
        if message not in self._warned:
            self._warned.add(message)
            logger.warning(message, *arguments)

    def _make_folder(self) -> None:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)  # The data may be private.

    def _reserve(self, name: str, size: int) -> bool:
        """Makes room for a block. The tally on disk may be too high after a kill, never too low."""
        used = self._read_tally()
        (self._folder / "incoming").unlink(missing_ok=True)
        if self._unused is None or used is None:
            used = self._survey()
        used -= self._remove(name)
        spare = shutil.disk_usage(self._folder).free - _SPARE_BYTES
        room = min(self._budget, used + spare)
        while used + size > room and self._unused:
            last_use, oldest = self._unused.pop()
            with contextlib.suppress(FileNotFoundError):
                if (self._folder / oldest).stat().st_mtime_ns == last_use:
                    used -= self._remove(oldest)
        fits = used + size <= room
        if not fits:
            self._unused = None  # Count afresh after the pause.
            if room < self._budget:
                self.warn_once("The disk of the cache %s is nearly full.", self._folder.parent)
        (self._folder / "tally").write_text(f"{used + size * fits}\n")
        return fits

    def _read_tally(self) -> int | None:
        with contextlib.suppress(FileNotFoundError):
            if re.fullmatch(rb"\d{1,20}\r?\n", text := (self._folder / "tally").read_bytes()):
                return int(text)
        return None

    def _survey(self) -> int:
        """The bytes that the blocks take."""
        with os.scandir(self._folder) as entries:
            found = {e.name: e.stat() for e in entries if _BLOCK_NAME.fullmatch(e.name)}
        uses = ((status.st_mtime_ns, name) for name, status in found.items())
        self._unused = sorted((use for use in uses if use[0] < self._opened), reverse=True)
        return sum(status.st_size for status in found.values())

    def _remove(self, name: str) -> int:
        try:
            size = (self._folder / name).stat().st_size
            (self._folder / name).unlink()
        except FileNotFoundError:
            return 0
        return size

    def _write(self, name: str, block: bytearray, checksum: bytes) -> None:
        incoming = self._folder / "incoming"
        try:
            with incoming.open("wb") as file:
                file.writelines([block, checksum])
            incoming.replace(self._folder / name)
        finally:
            incoming.unlink(missing_ok=True)
        self._mark_used(name)

    def _mark_used(self, name: str) -> None:
        now = time.time_ns()  # The file system's own clock may lag, or be another machine's.
        with contextlib.suppress(OSError):
            os.utime(self._folder / name, ns=(now, now))


def _checksum(name: str, block: bytearray | memoryview) -> bytes:
    return zlib.crc32(block, zlib.crc32(name.encode())).to_bytes(_CHECKSUM_BYTES)


class CachedFile:
    """A `RemoteFile` that fetches only the blocks which the cache lacks.

    `identify` asks the server for the object's version, and `download` opens that version.
    """

    def __init__(
        self,
        cache: BlockCache,
        url: str,
        identify: Callable[[], Awaitable[Download]],
        download: Callable[[Download], RemoteFile],
    ) -> None:
        self._cache, self._url, self._identify, self._download = cache, url, identify, download
        self._file: RemoteFile | None = None
        self._key: str | None = None
        self._start, self._block = 0, memoryview(b"")

    @property
    def size(self) -> int | None:
        return None if self._file is None else self._file.size

    async def read(self, offset: int) -> bytes | memoryview:
        file = self._file = self._file or await self._open()
        if self._key is None or file.size is None or offset >= file.size:
            return await file.read(offset)
        if not 0 <= offset - self._start < len(self._block):
            start = offset - offset % _BLOCK_BYTES
            name, size = f"{self._key}-{start}", min(_BLOCK_BYTES, file.size - start)
            block = await in_thread(self._cache.load, name, size)
            if block is None:
                fetched = await _read_exactly(file, start, size)
                await in_thread(self._cache.store, name, fetched)
                block = memoryview(fetched)
            self._start, self._block = start, block.toreadonly()
        return self._block[offset - self._start :]

    async def close(self) -> None:
        self._block = memoryview(b"")
        if self._file is not None:
            await self._file.close()

    async def _open(self) -> RemoteFile:
        download = await self._identify()
        if download.can_jump:
            identity = ascii((_SIGNATURE.sub("", self._url), *(download.version or ())))
            self._key = hashlib.blake2b(identity.encode(), digest_size=16).hexdigest()
            return self._download(download)
        if download.version is not None:
            self._cache.warn_once(
                "%s is not cached, nor any shard like it. That needs a strong ETag, a size and no "
                "Content-Encoding from its server.",
                redact(self._url),
            )
        return self._download(Download())


async def _read_exactly(file: RemoteFile, start: int, size: int) -> bytearray:
    block = bytearray()
    while len(block) < size and (piece := await file.read(start + len(block))):
        block += memoryview(piece)[: size - len(block)]
    return block
