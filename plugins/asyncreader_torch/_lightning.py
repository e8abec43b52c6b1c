"""Keeps a loader's position in step with the training loop of Lightning.

Lightning tells a loader nothing but `iter`, `next` and its state, which is not enough: it fetches
ahead, ends epochs early, and withholds the state at an epoch's end. So the loader looks for that
loop among its callers, and reads the loop's own counts.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from typing import Any

_PACKAGES = "lightning.pytorch", "pytorch_lightning"


class LightningLink:
    """One loader's. `batches` is what makes its passes."""

    def __init__(self) -> None:
        self._loop: Callable[[], Any] = lambda: None
        self._before_latest: dict[str, Any] | None = None  # The state before the latest batch.
        self._fetched = 0  # In the latest pass.

    def __reduce__(self) -> tuple[Any, ...]:
        return LightningLink, ()

    def on_iter(self, loader: Any, batches: Any, arguments: Any) -> Callable[[bool], None] | None:
        """If that loop is the caller, gives what is to be called before each batch."""
        if (loop := _calling_loop(loader)) is None:
            return None
        fetcher, was_linked, self._loop = (
            loop._data_fetcher,
            self._loop() is loop,
            weakref.ref(loop),
        )
        if not was_linked:
            _resume(loop, loader)
        elif self._fetched == 1 and self._is_ahead(fetcher):  # No batch of it was trained on.
            batches.load_state_dict(arguments, self._before_latest)
        self._before_latest, self._fetched = None, 0
        _keep_up(batches, loop.epoch_progress.current.processed)

        def before_batch(is_first: bool) -> None:
            if (loop := self._loop()) is None:
                return
            if is_first:  # By now a resumed loop has counted the epoch that it had finished.
                _keep_up(batches, loop.epoch_progress.current.processed)
            self._fetched += 1
            if getattr(loop._data_fetcher, "length", 0) is None:  # Then it fetches ahead.
                self._before_latest = batches.state_dict(arguments)

        return before_batch

    def state_dict(self, batches: Any, arguments: Any) -> dict[str, Any]:
        """Of the first batch that has not been trained on."""
        if (loop := self._loop()) is not None and loop._data_fetcher is not None:
            if _has_ended_epoch(loop):
                _keep_up(batches, loop.epoch_progress.current.started)
            elif self._is_ahead(loop._data_fetcher):
                return dict(self._before_latest or {})
        state: dict[str, Any] = batches.state_dict(arguments)
        return state

    def _is_ahead(self, fetcher: Any) -> bool:
        return self._before_latest is not None and bool(getattr(fetcher, "batches", None))


def _calling_loop(loader: Any) -> Any:
    if not any(package in sys.modules for package in _PACKAGES):
        return None
    frame: Any = sys._getframe()
    fetcher = None
    while frame := frame.f_back:
        module = str(frame.f_globals.get("__name__"))
        if module.endswith(".loops.fetchers"):
            fetcher = frame.f_locals.get("self")
        elif module.endswith(".loops.fit_loop") and module.startswith(_PACKAGES):
            loop = frame.f_locals.get("self")
            if fetcher is None or fetcher is not getattr(loop, "_data_fetcher", None):
                return None
            return loop if any(one is loader for one in loop._combined_loader.flattened) else None
    return None


def _resume(loop: Any, loader: Any) -> None:
    """At an epoch's end, Lightning keeps the state back, or takes the epoch for unfinished."""
    epochs, saved = (
        loop.epoch_progress.current,
        getattr(loop, "_combined_loader_states_to_load", []),
    )
    stateful = [one for one in loop._combined_loader.flattened if hasattr(one, "state_dict")]
    for one, state in zip(stateful, saved, strict=False):
        if one is loader and state.get("epoch") == epochs.processed:
            loader.load_state_dict(state)
    if loop.restarting and epochs.processed == epochs.started and _has_ended_epoch(loop):
        # Under max_steps, its own setter makes any value true.
        super(type(loop), type(loop)).restarting.fset(loop, False)


def _has_ended_epoch(loop: Any) -> bool:
    progress = loop.epoch_loop.batch_progress
    is_full = 0 < loop.max_batches <= progress.current.ready
    return bool(progress.is_last_batch or is_full)


def _keep_up(batches: Any, epoch: int) -> None:
    if batches.reader.current_epoch < epoch:
        batches.set_epoch(epoch)
