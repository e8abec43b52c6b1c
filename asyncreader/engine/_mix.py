"""The mix stage: makes a batch of each group, several at once, and passes them on in order."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Awaitable, Callable

import anyio

from ..base.errors import SampleError
from ..core.chunk import Hold
from ..core.grouping import Group
from ..core.misfits import has_other_size, refuse_misfits
from ..data.batch import Batch
from ._assembler import Assembler, Redo
from ._pipeline import Inbox, Outlet, put


class Assembly:
    """What becomes of a group: a batch of its good rows, an error, or neither."""

    def __init__(self, chunks: Group) -> None:
        self.chunks = chunks
        self.hold = chunks[0].step.holds.add(1)  # Of the batch, and of memory taken for it.
        self.error: Exception | None = None
        self.done = anyio.Event()

    async def completed(self) -> Assembly:
        if not self.done.is_set():  # Waiting takes a turn of the loop even if it is.
            await self.done.wait()
        return self

    def take_batch(self) -> Batch | None:
        """Releases all else."""
        batch = next((item for item in self.hold.items if isinstance(item, Batch)), None)
        self.hold.release(1)
        for chunk in self.chunks:
            chunk.release()
        return batch


class MixStage:
    """`settle` takes chunks through the read and work stages once more."""

    def __init__(self, assembler: Assembler, settle: Callable[[Group], Awaitable[Group]]) -> None:
        self.assembler, self._settle = assembler, settle

    async def __call__(self, inbox: Inbox[Group], outlet: Outlet[Assembly]) -> None:
        async with anyio.create_task_group() as tasks:
            async for group in inbox:
                if not self.complete_at_once(assembly := Assembly(group)):
                    tasks.start_soon(self.complete, assembly)
                await put(outlet, assembly)

    def complete_at_once(self, assembly: Assembly) -> bool:
        """For the usual batch, which a task would cost more than all else that is left to do."""
        with contextlib.suppress(Exception):  # `complete` meets it again, and reports it.
            chunks = assembly.chunks
            if (
                all(c.is_good for c in chunks)
                and (batch := self.assembler.at_once(chunks)) is not None
            ):
                assembly.hold.items = [batch]
                assembly.done.set()
        return assembly.done.is_set()

    async def _assemble(self, good: Group, hold: Hold, deaths: int) -> Batch:
        seed = self.assembler.finisher.seed
        pads = self.assembler.finisher.collate is not None
        if pads and has_other_size(good) and (again := refuse_misfits(good, seed)):
            raise Redo(again)
        try:
            return await self.assembler.assemble(good, hold, deaths)
        except SampleError as error:
            if error.stage == "batch" and (again := refuse_misfits(good, seed)):
                raise Redo(again) from None
            raise

    async def complete(self, assembly: Assembly) -> Assembly:
        deaths = 0
        while True:
            chunks, assembly.hold.items = assembly.chunks, []
            assembly.error = next((chunk.error for chunk in chunks if chunk.error), None)
            try:
                if assembly.error is None and (good := [c for c in chunks if c.is_good]):
                    assembly.hold.items = [await self._assemble(good, assembly.hold, deaths)]
            except Redo as redo:
                deaths += redo.after_death
                assembly.chunks = [c for c in chunks if not c.is_good] + await self._settle(
                    redo.chunks
                )
                continue
            except Exception as error:
                assembly.error = error
            except BaseException as cancelled:
                # Its traceback lasts until the next collection, and would keep device memory.
                traceback.clear_frames(cancelled.__traceback__)
                raise
            assembly.done.set()
            return assembly
