"""Pulls a user's iterator: a blocking one on this thread, an async one in a task on its loop."""

from __future__ import annotations

import copy
import functools
import inspect
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import anyio

from ...aio.threads import LoopCall, start_thread
from ...base.errors import ConfigError, as_exception, explain
from ...data.context import Sample
from ...data.values import owned_record
from .._protocol import PlainRecord
from .access import Abandoned, Drained, StreamAccess
from .positions import Unsaved

_OnPulled = Callable[[Sample], object]


class Pulled(NamedTuple):
    records: list[Sample]
    state: Any  # After them; at the end, after that.
    has_ended: bool = False
    error: Exception | None = None


def state_of(source: Any) -> Any:
    """Wrapped, since None is a state too."""
    try:
        return {"state": copy.deepcopy(source.state_dict())}
    except Exception as error:
        return Unsaved(f"the state_dict() of its {type(source).__name__} raised {explain(error)}")


def taken_over(record: Any) -> Sample:
    """A copy, since the source may fill it again."""
    if type(record) is not dict and not isinstance(record, Mapping):
        raise ConfigError(
            f"The source must give dicts, but one of its items is {type(record).__name__}."
        )
    copied: Sample = owned_record(record)
    return PlainRecord(copied) if type(record) is PlainRecord else copied


def open_puller(
    iterable: Any, state: Callable[[], Any], access: StreamAccess, on_pulled: _OnPulled = bool
) -> BlockingPuller | AsyncPuller:
    is_async = hasattr(iterable, "__aiter__")
    return (AsyncPuller if is_async else BlockingPuller)(iterable, state, access, on_pulled)


class BlockingPuller:
    def __init__(
        self, iterable: Any, state: Callable[[], Any], access: StreamAccess, on_pulled: _OnPulled
    ) -> None:
        self._on_pulled = on_pulled
        self._iterator, self._state, self._access = iter(iterable), state, access

    def pull(self, count: int) -> Pulled:
        records: list[Sample] = []
        try:
            for _ in range(1 if self._access.prompt else count):
                self._access.raise_if_abandoned()
                if self._access.is_draining:
                    return Pulled(records, self._state(), error=Drained())
                self._access.is_in_users_call = True
                records.append(taken_over(next(self._iterator)))
                self._on_pulled(records[-1])
        except StopIteration:
            return Pulled(records, self._state(), has_ended=True)
        except (Abandoned, KeyboardInterrupt):
            raise
        except BaseException as error:
            return Pulled(records, None, error=as_exception(error, "The source"))
        finally:
            self._access.is_in_users_call = False
        return Pulled(records, self._state())

    def close(self) -> None:
        getattr(self._iterator, "close", bool)()


class AsyncPuller:
    """One task makes all the calls, so that a generator may keep a cancel scope open."""

    def __init__(
        self, iterable: Any, state: Callable[[], Any], access: StreamAccess, on_pulled: _OnPulled
    ) -> None:
        self._on_pulled = on_pulled
        self._state, self._access = state, access
        self._call: LoopCall[None] = LoopCall(access.loop, "The source")
        self._arrived: deque[tuple[Sample, Any]] = deque()
        self._taken = self._pulled = self._allowed = 0
        self._end: Pulled | None = None
        self._is_closing = False
        self._thread = start_thread("async-source", self._run, iterable)

    def pull(self, count: int) -> Pulled:
        access, least = self._access, 1 if self._access.prompt else count
        self._allowed = max(self._allowed, self._taken + count)
        access.changed.notify()
        access.wait(lambda: len(self._arrived) >= least or self._end or access.is_draining)
        if access.is_draining and not self._end:
            self.close()  # So that no record arrives after the last is taken.
            self._end = Pulled([], None, error=Drained())
        end = self._end  # Read first: all records have arrived before it is set.
        arrived = [self._arrived.popleft() for _ in range(len(self._arrived))]
        self._taken += len(arrived)
        records = [record for record, _ in arrived]
        return end._replace(records=records) if end else Pulled(records, arrived[-1][1])

    def close(self) -> None:
        self._is_closing = True
        self._call.cancel()
        self._thread.join()

    def _run(self, iterable: Any) -> None:
        try:
            self._call.run(functools.partial(self._serve, iterable))
        except Exception as error:
            self._end = self._end or Pulled([], None, error=error)
        self._access.changed.notify()

    async def _serve(self, iterable: Any) -> None:
        iterator, changed = aiter(iterable), self._access.changed
        try:
            while not self._is_closing:
                await changed.until(lambda: self._pulled < self._allowed)
                record = taken_over(await anext(iterator))
                self._on_pulled(record)
                self._pulled += 1
                is_awaited = self._access.prompt or self._pulled == self._allowed
                self._arrived.append((record, self._state() if is_awaited else None))
                if is_awaited:
                    changed.notify()
        except StopAsyncIteration:
            self._end = Pulled([], self._state(), has_ended=True)
        finally:
            self._call.is_cleaning_up = True
            with anyio.CancelScope(shield=True):
                if inspect.isawaitable(closing := getattr(iterator, "aclose", bool)()):
                    await closing
