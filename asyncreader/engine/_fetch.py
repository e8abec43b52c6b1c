"""The read stage as a whole: local reads on threads, then URLs on the loop."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .._errors import SampleError
from .._threads import all_of, in_thread
from ..pool import stall_seconds
from ._load import Loaded, Loader
from ._messages import Failure
from ._options import Options
from ._read import Reads, timed_out

if TYPE_CHECKING:
    from ..sources._remote import Remote

logger = logging.getLogger("asyncreader")

_COPY_ON_LOOP_BYTES = 1 << 20


class Fetcher:
    def __init__(self, loader: Loader, options: Options) -> None:
        self._loader, self._options = loader, options
        self._reads = Reads(loader, options.read_concurrency, options.sample_timeout)
        self._in_flight = asyncio.Semaphore(options.read_concurrency)
        self._opening = asyncio.Lock()
        self._remote: Remote | None = None

    async def fetch(self, keys: Sequence[Any], *, urgent: bool) -> list[Loaded]:
        loaded = await self._reads.fetch(keys, urgent=urgent)
        if places := [place for place, one in enumerate(loaded) if one.url is not None]:
            async with self._opening:
                remote = self._remote = self._remote or await in_thread(self._open_remote)
            downloads = await all_of([self._download(remote, loaded[place]) for place in places])
            for place, one in zip(places, downloads, strict=True):
                loaded[place] = one
        return loaded

    async def close(self) -> None:
        await self._reads.close()
        if self._remote is not None:
            await in_thread(self._remote.close)

    def _open_remote(self) -> Remote:
        from ..sources._remote import Remote

        return Remote(self._options.storage)

    async def _download(self, remote: Remote, loaded: Loaded) -> Loaded:
        assert loaded.url is not None and isinstance(loaded.wire, dict)
        timeout, loop = self._options.sample_timeout, asyncio.get_running_loop()
        async with self._in_flight:
            stall = stall_seconds()
            warning = loop.call_later(
                stall, logger.warning, "The read stage has spent %.0f s on %s.", stall, loaded.path
            )
            try:
                async with asyncio.timeout(timeout):
                    data = await remote.read(loaded.url, self._loader.max_bytes)
            except SampleError as error:
                return Loaded(loaded.path, Failure(error.reason, "read"), [])
            except TimeoutError:
                return Loaded(loaded.path, timed_out(timeout or 0), [])
            finally:
                warning.cancel()
        if len(data) > _COPY_ON_LOOP_BYTES:
            loaded.wire["data"] = await in_thread(self._loader.pack, data, loaded.keep)
        else:
            loaded.wire["data"] = self._loader.pack(data, loaded.keep)
        return loaded
