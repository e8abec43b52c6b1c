"""A program that brings its settings into the worker with it."""

from __future__ import annotations

import functools
import importlib
import pickle
from dataclasses import dataclass
from typing import Any, NamedTuple

from ._snapshot import MISSING, Differs, Snapshot, Unsent, merged

RESULT = "()"  # Ends the path to the object that a cached function returns.


class SettingPath(NamedTuple):
    """Where a value is: a module's global, a class's attribute, or a function's defaults."""

    module: str
    path: tuple[str, ...]


_in_force: dict[SettingPath, Snapshot] = {}
"""In this worker. Readers that share a pool may have been entered with different values."""


@dataclass
class WithSettings:
    """The job `None` asks why some settings could not be taken, if any could not."""

    pickled_program: bytes
    settings: dict[SettingPath, Snapshot]
    optional: set[
        SettingPath
    ]  # Never refused: the code makes them on first use, or may not need them.

    @property
    def may_be_refused(self) -> bool:
        needed = self.settings.keys() - self.optional
        return any(isinstance(self.settings[place], Unsent) for place in needed)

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
        holders = {place: _holder(place) for place in self.settings}
        refusals = []
        for place, wanted in self.settings.items():
            if holders[place] is not None and _in_force.get(place) != wanted:
                differences = _take(holders[place], place, wanted)
                if differences and place not in self.optional:
                    refusals += differences
                    _in_force.pop(place, None)
                    continue
            _in_force[place] = wanted  # The same object, so that comparing it again is quick.
        return refusals


def _holder(place: SettingPath) -> Any:
    """None if a worker does not have it, and so cannot use its default either."""
    try:
        return functools.reduce(getattr, place.path[:-1], importlib.import_module(place.module))
    except Exception:
        return None


def _take(holder: Any, place: SettingPath, wanted: Snapshot) -> list[str]:
    """Returns what still differs."""
    name, differences = place.path[-1], list[str]()
    whole_name = ".".join([place.module, *place.path])
    if name == RESULT:
        try:
            fields = result if isinstance(result := holder(), dict) else vars(result)
        except Exception:  # Code that needs it will meet this again, and report it.
            return []
        fields.update(merged(dict(fields), wanted, whole_name, differences))
        return differences
    own = getattr(holder, name, MISSING)
    if (new := merged(own, wanted, whole_name, differences)) is not own:
        setattr(holder, name, new)
    return differences
