"""Labelled images in LMDB, in the layout that text recognition sets use.

LMDB refuses to open one file twice in a process, so sources share counted environments.
"""

from __future__ import annotations

import bisect
import hashlib
import itertools
import os
import subprocess
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, overload

from ...base.errors import ConfigError, SampleError
from ...base.text import AnyPath, as_path, excerpt, size_of, unreadable
from ...data.context import Sample
from .._protocol import Read

_FILE = "data.mdb"
_FINGERPRINT_LABELS = 16
_TOUCH_EVERY_VALUE = """
import contextlib, sys, lmdb
with contextlib.suppress(ImportError):  # A crash is an answer here, and needs no core file.
    import resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
environment = lmdb.open(sys.argv[1], subdir=False, readonly=True, lock=False)
with environment.begin(buffers=True) as transaction:
    count = 0
    for count, (_, value) in enumerate(transaction.cursor(), 1):
        bytes(value[-1:])
sys.exit(count != environment.stat()["entries"])
"""

# Reentrant, since the collector may release a database in a thread that is opening another.
_lock = threading.RLock()
_environments: dict[tuple[int, ...], Any] = {}
_users: Counter[tuple[int, ...]] = Counter()


class LMDB(Sequence[Sample]):
    """The `{"data", "label"}` records of every database at or below `root`, sorted by path.

    A database is a folder with a `data.mdb`. Its key `num-samples` holds a count n, and for i
    from 1 to n, `image-%09d` holds an image file and `label-%09d` UTF-8 text. Nothing may write
    to it meanwhile.
    """

    def __init__(self, root: AnyPath) -> None:
        self.root = os.path.abspath(as_path(root, "`root`"))
        self._databases = [_Database(file) for file in _find(self.root)]
        self._starts = [0, *itertools.accumulate(each.count for each in self._databases)]
        if not len(self):
            raise ConfigError(f"{self.root} has no samples: num-samples is 0.")

    def __len__(self) -> int:
        return self._starts[-1]

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> list[Sample]: ...
    def __getitem__(self, index: int | slice) -> Sample | list[Sample]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        database, number = self._place(index)
        key = f"label-{number:09}"
        try:
            label = database.require(key).decode("utf-8-sig")
        except UnicodeError:
            raise SampleError(f"the value of {key} is not UTF-8 text", stage="read") from None
        return {"data": _Value(database, f"image-{number:09}"), "label": label}

    def __repr__(self) -> str:
        return f"<LMDB of {len(self):,} images>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.root,)

    def locate(self, index: int) -> str:
        """The database, and the number in this sample's keys."""
        database, number = self._place(index)
        return f"{database.file}:{number}"

    def fingerprint(self) -> str:
        """Follows from each database's size and a few of its labels, and not from the root."""
        digest = hashlib.sha256()
        for database in self._databases:
            numbers = range(1, database.count + 1, database.count // _FINGERPRINT_LABELS + 1)
            labels = [database.get(f"label-{number:09}") for number in numbers]
            digest.update(repr((database.count, labels)).encode())
        return digest.hexdigest()[:32]

    def _place(self, index: int) -> tuple[_Database, int]:
        index = range(len(self))[index]
        which = bisect.bisect_right(self._starts, index) - 1
        return self._databases[which], index - self._starts[which] + 1


class _Database:
    def __init__(self, file: str) -> None:
        self.file = file
        self._environment, identity = _acquire(file)
        # Not at exit, when a reader's threads may still be reading.
        weakref.finalize(self, _release, identity).atexit = False
        try:
            count = self.require("num-samples")
        except SampleError as error:
            raise ConfigError(f"{file}: {error}.") from None
        if not count.strip().isdigit() or len(count) > 18:
            raise ConfigError(f"{file}: num-samples must be digits, but is {excerpt(count)}.")
        self.count = int(count)

    def get(self, key: str) -> bytes | None:
        try:
            with self._environment.begin() as transaction:
                value: bytes | None = transaction.get(key.encode())
        except _library().Error as error:
            raise SampleError(f"the key {key} cannot be read: {error}", stage="read") from None
        return value

    def require(self, key: str) -> bytes:
        if (value := self.get(key)) is None:
            raise SampleError(f"the key {key} is missing", stage="read")
        return value


@dataclass(frozen=True)
class _Value(Read):
    database: _Database
    key: str

    def read(self) -> bytes:
        return self.database.require(self.key)


def _find(root: str) -> list[str]:
    if os.path.basename(root) == _FILE and not os.path.isdir(root):
        return [root]

    def refuse(error: OSError) -> None:
        raise unreadable(error.filename, error)

    files = []
    for folder, folders, names in os.walk(root, onerror=refuse):
        folders[:] = sorted(name for name in folders if name != "lost+found")
        if _FILE in names:
            files.append(os.path.join(folder, _FILE))
    if not files:
        raise ConfigError(f"There is no {_FILE} in {root} or below it. Links are not followed.")
    return files


def _library() -> Any:
    try:
        import lmdb
    except ImportError as error:
        raise ConfigError(
            "Reading LMDB needs the package lmdb, which is in asyncreader's `ocr` extra."
        ) from error
    return lmdb


def _acquire(file: str) -> tuple[Any, tuple[int, ...]]:
    size = size_of(file)
    status = os.stat(file)
    identity = (status.st_dev, status.st_ino, size)
    with _lock:
        _users[identity] += 1
        try:
            if identity not in _environments:
                _environments[identity] = _open(file, size)
        except BaseException:
            _release(identity)
            raise
        return _environments[identity], identity


def _release(identity: tuple[int, ...]) -> None:
    with _lock:
        _users[identity] -= 1
        if not _users[identity]:
            del _users[identity]
            if identity in _environments:
                _environments.pop(identity).close()


def _open(file: str, size: int) -> Any:
    lmdb = _library()
    try:
        environment = lmdb.open(file, subdir=False, readonly=True, lock=False, readahead=False)
    except lmdb.Error as error:
        reason = str(error).removeprefix(f"{file}: ").rstrip(".")
        raise ConfigError(f"{file} cannot be opened as LMDB: {reason}.") from None
    tree = environment.stat()
    needed = (environment.info()["last_pgno"] + 1) * tree["psize"]
    # LMDB never writes the pages that a transaction took and freed again, so a short file may be
    # whole. But touching a mapped page that the file lacks would kill the process.
    if size < needed and not _is_whole(file, size, tree):
        environment.close()
        raise ConfigError(f"{file} is cut short: it has {size:,} of its {needed:,} bytes.")
    return environment


def _is_whole(file: str, size: int, tree: dict[str, int]) -> bool:
    pages, rest = divmod(size, tree["psize"])
    if rest or pages < tree["branch_pages"] + tree["leaf_pages"] + tree["overflow_pages"]:
        return False
    command = [sys.executable, "-P", "-c", _TOUCH_EVERY_VALUE, file]
    paths = {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    return not subprocess.run(command, env=os.environ | paths, capture_output=True).returncode
