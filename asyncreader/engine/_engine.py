"""Opens what the stages of a Reader or a Batcher need, and takes it all down again."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import AsyncIterator, Callable
from typing import Any

import anyio

from .. import native
from .._options import Options
from ..aio.threads import Notifier, in_thread
from ..base import host
from ..base.errors import ConfigError
from ..core.chunk import Chunk
from ..core.grouping import Group
from ..feed.internal import open_device
from ..memory import Arena
from ..pool import Job, Pool, Session, Supervisor
from ..sources.internal import Source
from ..worker import Program, RecordPacker
from ._assembler import Assembler
from ._cache import Cache
from ._mix import MixStage
from ._pipeline import Inbox, Outlet, run_stages
from ._resources import Resources
from ._stats import Meter
from ._transformer import Transformer
from ._work import WorkStage
from .reading.stage import Producers

_TRIM_SECONDS = 2.0


class Engine:
    def __init__(
        self, producers: Producers, transformer: Transformer, assembler: Assembler
    ) -> None:
        self.resources, self.producers, self.transformer = (
            producers.resources,
            producers,
            transformer,
        )
        self.mix = MixStage(assembler, self.settle)

    async def settle(self, chunks: Group) -> Group:
        """A short pipeline, for a later stage that needs some rows read or transformed (again)."""

        async def give(outlet: Outlet[Chunk]) -> None:
            for chunk in chunks:
                await outlet.send(chunk)

        async def collect(inbox: Inbox[Chunk]) -> Group:
            return [chunk async for chunk in inbox]

        work = WorkStage(self.producers, self.transformer, Notifier())
        return await run_stages(give, self.producers.stage, work, last=collect)


@contextlib.asynccontextmanager
async def open_engine(
    source: Source, options: Options, meter: Meter, pool: Pool, supervisor: Supervisor | None
) -> AsyncIterator[Engine]:
    """With no `supervisor`, the pool is the reader's own, and runs inside this block."""
    async with contextlib.AsyncExitStack() as stack:
        arena, device = Arena(shared=host.POSIX), None
        stack.push_async_callback(_to_the_end, arena.close)
        if options.device is not None:
            device = await _to_the_end(open_device, options)
            stack.push_async_callback(_to_the_end, device.close)

        async def join(pool: Pool, supervisor: Supervisor | None, program: Program) -> Session:
            pickled = None if pool._threaded else await in_thread(program.pickled, source, options)
            shipped = await in_thread(pool._ship, pickled or program)
            supervisor = supervisor or await stack.enter_async_context(pool._supervise())
            # By arrival, no job may wait in a worker behind a slow one.
            session = supervisor.session(
                shipped, arena.memory, meter.worker_lost, not options.by_arrival
            )
            joined = stack.enter_context(session)
            if pickled is not None and pickled.may_be_refused:
                await _check_settings(joined)
            return joined

        await in_thread(native.library)  # If it is missing, the host says so, and no worker.
        program, finisher = await in_thread(Program.of, source, options, device, pool.shares_memory)
        session = finishing = await join(pool, supervisor, program)
        if not pool.shares_memory:
            local = dataclasses.replace(program, finisher=finisher)
            finishing = await join(Pool._of_threads(), None, local)
        meter.workers, cache = session.workers, None
        if options.cache_bytes and source.size:
            cache = Cache(arena, source.size, options.cache_bytes, 2 * session.workers)
        resources = Resources(source, options, meter, arena, cache, source.field_types)
        packing = RecordPacker(
            options.max_file_bytes, options.allow_paths, session.shares_memory, session.pickles
        )
        producers, transformer = Producers(resources, packing), Transformer(resources, session)
        stack.push_async_callback(producers.downloader.close)
        stack.push_async_callback(producers.async_steps.close)
        tasks = await stack.enter_async_context(anyio.create_task_group())
        stack.callback(tasks.cancel_scope.cancel)
        tasks.start_soon(producers.watchdog.run)
        if device is None:  # Or each pause would unpin pages that the next batch pins again.
            tasks.start_soon(_trim, arena)
        yield Engine(
            producers,
            transformer,
            Assembler(resources, transformer.forecast, finisher, finishing, device),
        )


async def _check_settings(session: Session) -> None:
    """Only a worker knows what its modules begin with."""
    refusals = await session.run(Job(session, None, 0, [], lambda _: "loading settings", None))
    if isinstance(refusals, list) and refusals:
        raise ConfigError(
            *(f"{refusal}." for refusal in refusals),
            "Make such a value where its module is imported or on first use, or pass workers=0.",
        )


async def _to_the_end(function: Callable[..., Any], *args: Any) -> Any:
    """For what takes or gives back resources, which cancelling must not lose."""
    with anyio.CancelScope(shield=True):
        return await in_thread(function, *args)


async def _trim(arena: Arena) -> None:
    while True:
        await anyio.sleep(_TRIM_SECONDS)
        if arena.has_idle():
            await in_thread(arena.trim)
