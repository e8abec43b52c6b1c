"""A new list without the bad samples."""

from __future__ import annotations

import codecs
import contextlib
import csv
import os
from collections.abc import Collection, Iterator
from typing import IO

from .._reader import Reader
from ..base.errors import ConfigError
from ..sources import ImageList, Lines
from ..sources.internal import Images

# Codecs that name a byte order keep the mark as a character, so it is written back as it was.
_WIDE = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_MARKS = ("\ufeff", codecs.BOM_UTF8.decode("latin-1"))


class Cleaner:
    """Made before the check, so that a long one does not end in a refusal."""

    def __init__(self, reader: Reader, path: str, encoding: str | None) -> None:
        self._source, self._path, self._encoding = reader._source, path, encoding
        is_folder = isinstance(reader.source, Images) and not isinstance(reader.source, ImageList)
        self._list = None if is_folder else self._only_list()
        with self._new_file("utf-8"):
            pass
        os.remove(path)

    def write(self, bad: Collection[int]) -> None:
        if self._list is None:
            self._list_folder(self._source.given, bad)
            return
        dropped = {self._line(index)[1] for index in bad}
        codec = self._codec(self._list)
        with self._new_file(codec) as new, open(self._list, encoding=codec, newline="") as old:
            for number, line in enumerate(old, 1):
                if number not in dropped:
                    new.write(line)
                elif number == 1:
                    new.write("".join(filter(line.startswith, _MARKS)))

    def _line(self, index: int) -> tuple[str, int]:
        path, _, number = (self._source.locate(index) or "").rpartition(":")
        return (path, int(number)) if number.isdecimal() else ("", 0)

    def _only_list(self) -> str:
        paths = {self._line(index)[0] for index in (0, (self._source.size or 1) - 1)}
        if not all(map(self._is_list, paths)):
            raise ConfigError("--clean needs samples that are the lines of a list; these are not.")
        if len(paths) > 1:
            raise ConfigError(
                f"--clean takes one list, but the config names {' and '.join(sorted(paths))}. "
                "Choose one at a time with -o."
            )
        return paths.pop()

    def _is_list(self, path: str) -> bool:
        if isinstance(self._source.given, ImageList):
            return True
        try:
            # Any bytes pass as Latin-1, except the zeros of a database.
            return not path.endswith(".json") and bool(Lines(path, encoding="latin-1"))
        except ConfigError:
            return False

    def _codec(self, path: str) -> str:
        """One that finds the line ends, and gives every other byte back as it was."""
        with open(path, "rb") as file:
            start = file.read(4)
        for mark, codec in _WIDE:
            if start.startswith(mark):
                return codec
        named = "utf-8" if start.startswith(codecs.BOM_UTF8) else self._encoding or "utf-8"
        return "latin-1" if "a\n".encode(named).endswith(b"a\n") else named

    def _list_folder(self, folder: Images, bad: Collection[int]) -> None:
        start = len(os.path.join(folder.root, ""))
        with self._new_file("utf-8") as new:
            writer = csv.writer(new, delimiter=" ", lineterminator="\n")
            for index in range(len(folder)):
                if index not in bad:
                    path, *label = folder[index].values()
                    writer.writerow([_listed(path[start:]), *label])

    @contextlib.contextmanager
    def _new_file(self, codec: str) -> Iterator[IO[str]]:
        created = False
        try:
            with open(self._path, "x", encoding=codec, newline="") as file:
                created = True
                yield file
        except FileExistsError:
            raise ConfigError(f"{self._path} exists already. Give --clean a new name.") from None
        except BaseException:
            if created:  # Half a list would pass for a whole one.
                os.remove(self._path)
            raise


def _listed(name: str) -> str:
    name = name.replace(os.sep, "/")
    if any(c in "\r\n\\\ufeff" or "\ud800" <= c <= "\udfff" for c in name):
        raise ConfigError(f"A list cannot name {name!r}. Rename that file.")
    # Or it might be taken for a comment or a quotation, or lose its leading space.
    return name if name[0].isalnum() else f"./{name}"
