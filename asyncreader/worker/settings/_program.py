"""A program that brings its settings into the worker with it."""

from __future__ import annotations

import functools
import importlib
import pickle
from dataclasses import dataclass
from typing import Any, NamedTuple

from ._snapshot import MISSING, Differs, Snapshot, Unsent, merged


class Setting(NamedTuple):
    """Where a value is: a module's global, a class's attribute, or a function's defaults."""

    module: str
    path: tuple[str, ...]


_in_force: dict[Setting, Snapshot] = {}
"""In this worker. Readers that share a pool may have been entered with different values."""


@dataclass
class WithSettings:
    """The job `None` asks why some settings could not be taken, if any could not."""

    pickled_program: bytes
    settings: dict[Setting, Snapshot]
    lazy: set[Setting]  # The transforms' own code assigns these, as on first use.

    @property
    def may_be_refused(self) -> bool:
        return any(isinstance(value, Unsent) for value in self.settings.values())

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._refusals = self._apply()  # First, since unpickling runs users' code too.
        self._program = pickle.loads(vars(self).pop("pickled_program"))

    def __call__(self, job: Any, context: Any) -> Any:
        if job is None:
            return self._refusals
        if refusals := self._refusals or self._apply():
            raise Differs("; ".join(refusals))
        return self._program(job, context)

    def _apply(self) -> list[str]:
        if self.settings.items() <= _in_force.items():
            return []
        # All imports come first, so that each module begins as it did in the host.
        holders = {setting: _holder(setting) for setting in self.settings}
        refusals = []
        for setting, wanted in self.settings.items():
            try:
                if holders[setting] is not None and _in_force.get(setting) != wanted:
                    _take(holders[setting], setting, wanted)
            except Differs as differs:
                if setting not in self.lazy:
                    refusals.append(str(differs))
                    continue
            _in_force[setting] = wanted  # The same object, so that comparing it again is quick.
        return refusals


def _holder(setting: Setting) -> Any:
    """None if a worker does not have it, and so cannot use its default either."""
    try:
        return functools.reduce(getattr, setting.path[:-1], importlib.import_module(setting.module))
    except Exception:
        return None


def _take(holder: Any, setting: Setting, wanted: Snapshot) -> None:
    name = setting.path[-1]
    own = getattr(holder, name, MISSING)
    if (new := merged(own, wanted, ".".join([setting.module, *setting.path]))) is not own:
        setattr(holder, name, new)
