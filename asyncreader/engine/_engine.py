"""An open reader: builds its parts, runs one pass at a time, and takes everything down."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator, Sequence
from typing import Any

import cloudpickle

from .. import _host
from .._context import Transform
from .._errors import ConfigError, ReaderError, explain
from .._threads import in_thread
from ..feed._stage import DeviceStage
from ..memory import Arena, Packer
from ..ops._plan import fuse, split_head, split_tail
from ..order import Cursor, Order
from ..pool import Pool, Session, Supervisor
from ._cache import Cache
from ._fetch import Fetcher
from ._finish import Finisher, TailUnlessBytes
from ._load import Loader
from ._options import Options
from ._outbox import Outbox
from ._parts import Parts
from ._pass import Pass
from ._program import Program
from ._source import Source
from ._stats import Meter

_TRIM_SECONDS = 2.0


class Engine:
    def __init__(self, parts: Parts) -> None:
        self.parts = parts
        self.loop = asyncio.get_running_loop()
        self.closed = False
        self._passes: set[asyncio.Task[None]] = set()
        self._current: tuple[asyncio.Task[None], Outbox] | None = None

    def start(
        self,
        order: Order | None,
        epoch: int,
        start: Cursor,
        outbox: Outbox,
        home: asyncio.AbstractEventLoop | None,
    ) -> None:
        """`home` is the loop that an async source belongs to."""
        if self.closed:
            outbox.abandon(closed_error())
            return
        self.stop()
        task = asyncio.create_task(self._run(list(self._passes), order, epoch, start, outbox, home))
        self._passes.add(task)
        task.add_done_callback(self._passes.discard)
        self._current = task, outbox

    def stop(self) -> None:
        """Withdraw the current pass's work."""
        if self._current is not None:
            (task, outbox), self._current = self._current, None
            outbox.abandon(closed_error())
            task.cancel()

    async def close(self) -> None:
        self.closed = True
        self.stop()
        await asyncio.gather(*self._passes, return_exceptions=True)

    async def _run(self, earlier: list[asyncio.Task[None]], *arguments: Any) -> None:
        if earlier:  # A stream must be closed before it is opened again.
            await asyncio.wait(earlier)
            earlier.clear()  # A cancelled task's traceback holds its pass's memory.
        await Pass(self.parts, *arguments).run()


def closed_error() -> ReaderError:
    return ReaderError("This pass was cut short: its reader or pool has been closed.")


@contextlib.asynccontextmanager
async def open_engine(
    source: Source, options: Options, meter: Meter, pool: Pool, supervisor: Supervisor | None
) -> AsyncIterator[Engine]:
    """With no `supervisor`, the pool is the reader's own, and runs inside this block."""
    async with contextlib.AsyncExitStack() as stack:
        arena = Arena(shared=_host.POSIX)
        stack.push_async_callback(in_thread, arena.close)
        device = None
        if options.device is not None:
            device = await _open_device(stack, options, arena)
            if device.reads_files and (options.cache_bytes or source.in_workers):
                raise ConfigError(
                    "Cuda(decode=True) decodes the files that the reader reads, so it cannot be "
                    "used with cache= or sources.Dataset."
                )
        program, finisher = _plan(source, options, device, pool.shares_memory)
        shipped = await in_thread(_ship, pool, program, source, options)
        session = await _join(stack, pool, supervisor, shipped, arena, options, meter)
        finishing = session
        if not pool.shares_memory:
            local = dataclasses.replace(program, finisher=finisher)
            finishing = await _join(stack, Pool._of_threads(), None, local, arena, options, meter)
        packer = Packer(arena) if pool.shares_memory else None
        loader = Loader(source, packer, options.max_file_bytes, pickles=not pool._threaded)
        fetcher = Fetcher(loader, options)
        stack.push_async_callback(fetcher.close)
        meter.workers = workers = max(1, pool.workers)
        cache = None
        if options.cache_bytes and source.size:
            cache = Cache(arena, source.size, options.cache_bytes, 2 * workers)
        engine = Engine(
            Parts(
                source=source,
                options=options,
                meter=meter,
                arena=arena,
                fetcher=fetcher,
                workers=workers,
                shares_memory=pool.shares_memory,
                session=session,
                finishing=finishing,
                finisher=finisher,
                cache=cache,
                device=device,
            )
        )
        stack.callback(asyncio.create_task(_trim(arena)).cancel)
        stack.push_async_callback(engine.close)
        yield engine


async def _join(
    stack: contextlib.AsyncExitStack,
    pool: Pool,
    supervisor: Supervisor | None,
    program: Any,
    arena: Arena,
    options: Options,
    meter: Meter,
) -> Session:
    supervisor = supervisor or await stack.enter_async_context(pool._supervise())
    session = supervisor.session(program, arena.memory, pipelined=not options.by_sample)
    joined = await stack.enter_async_context(session)
    joined.on_worker_lost = meter.worker_lost
    return joined


async def _open_device(
    stack: contextlib.AsyncExitStack, options: Options, arena: Arena
) -> DeviceStage:
    def open_stage() -> DeviceStage:
        from ..feed.cuda import open_stage

        return open_stage(
            options.device, options.transforms, options.collate, options.mix, arena, options.fuse
        )

    opening = asyncio.ensure_future(in_thread(open_stage))

    async def close() -> None:
        # Even if start-up was cancelled, what it has taken must be given back.
        with contextlib.suppress(Exception):
            await opening
        if opening.exception() is None:
            await in_thread(opening.result().close)

    stack.push_async_callback(close)
    return await asyncio.shield(opening)


async def _trim(arena: Arena) -> None:
    while True:
        await asyncio.sleep(_TRIM_SECONDS)
        if arena.has_idle():
            await in_thread(arena.trim)


def _plan(
    source: Source, options: Options, device: DeviceStage | None, shares_memory: bool
) -> tuple[Program, Finisher]:
    work = options if device is None else device
    transforms, tail = list(work.transforms), None
    if not shares_memory and work.collate is None:
        head, tail = split_tail(transforms)
        if tail is not None and tail.normalize is not None:  # uint8 is a quarter of the traffic.
            transforms = [*head, TailUnlessBytes(tail)]
        else:
            tail = None

    def chain(listed: Sequence[Transform]) -> list[Transform]:
        return fuse(listed) if options.fuse else list(listed)

    head, rest = split_head(transforms) if options.cache_bytes else ([], [])
    finisher = Finisher(options.seed, tail, work.collate, work.mix)
    program = Program(
        seed=options.seed,
        source_size=None if source.in_workers else source.size,
        chain=chain([*source.head, *transforms]),
        head=chain(head),
        rest=chain(rest),
        fallback=chain([*source.head, *device.fallback]) if device else [],
        finisher=finisher if shares_memory else None,
    )
    return program, finisher


def _ship(pool: Pool, program: Program, source: Source, options: Options) -> Any:
    try:
        return pool._ship(program)
    except Exception as error:
        suspects: dict[str, object] = {}
        suspects |= {f"transforms[{n}], {op!r},": op for n, op in enumerate(options.transforms)}
        suspects |= {f"mix[{n}], {op!r},": op for n, op in enumerate(options.mix)}
        others = {"collate": options.collate, "The data set": source.head}
        name = next(
            (n for n, part in (suspects | others).items() if not _pickles(part)), "The work"
        )
        raise ConfigError(
            f"{name} cannot be pickled for the workers: {explain(error)}. Create such things "
            "inside it on first use, or pass workers=0."
        ) from error


def _pickles(part: object) -> bool:
    try:
        cloudpickle.dumps(part)
    except Exception:
        return False
    return True
