"""A folder of images, with a subfolder for each class."""

from __future__ import annotations

import os
from array import array
from collections.abc import Iterable, Iterator, Sequence

from ...base.errors import ConfigError
from ...base.text import AnyPath, as_path, unreadable
from ...storage.root import Root
from .compact import Strings
from .formats import PassedOver
from .images import EXTENSIONS, Images, class_numbers
from .splits import check_numbering

# What archivers, file servers and Windows leave behind, beside names that start with a dot.
_LITTER = frozenset(
    ("__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found")
)
_USUAL = tuple(f".{extension}" for extension in EXTENSIONS)
# People convert these and keep the originals, so one counts only if it has no such copy beside it.
_RARE = (".heic", ".heif", ".tga", ".qoi", ".j2k", ".pcx", ".dib", ".apng")


class ImageFolder(Images):
    """The images below `root`, labelled by their top folder, in torchvision's order.

    Classes are numbered in the order of `classes`, or else sorted: as numbers, if all are named
    in digits. Images directly in `root` have no labels.
    """

    def __init__(
        self,
        root: AnyPath,
        *,
        classes: Sequence[str] | None = None,
        extensions: Sequence[str] | None = None,
    ) -> None:
        base = Root(as_path(root, "`root`"))
        if base.remote:
            raise ConfigError("ImageFolder needs a local folder. For a URL, use an ImageList.")
        if not os.path.isdir(base.name):
            problem = "is not a folder" if os.path.exists(base.name) else "does not exist"
            raise ConfigError(f"{base.name} {problem}.")
        walker = Walker(base.prefix, [extensions] if isinstance(extensions, str) else extensions)

        top = frozenset([os.path.realpath(base.name)])
        loose, folders = walker.scan("", top)
        # An empty folder keeps its number, so that a split which lacks a class agrees with others.
        numbers = class_numbers(_class_order(folders) if classes is None else classes)
        names, labels = Strings(), array("q")
        for folder in sorted(folders):
            for _, files in sorted(walker.walk(folder, top | {folders[folder]})):
                if folder not in numbers:
                    raise ConfigError(f"{base.prefix}{folder} is not in `classes`.")
                names.extend(files)
                labels.extend(array("q", [numbers[folder]]) * len(files))

        walker.warn()
        if loose and names:
            raise ConfigError(
                f"{base.name} has images both in class folders and outside them, such as "
                f"{loose[0]!r}, which would have no label. Move those, or use an ImageList."
            )
        if not (loose or names):
            raise ConfigError(f"{base.name} holds no images ({', '.join(walker.suffixes)}).")
        if classes is None and not loose:
            check_numbering(base.name, list(numbers), _class_folders)
        names.extend(loose)
        found = None if loose else list(numbers)
        super().__init__(base, names, None if loose else labels, found, all_relative=True)


def _class_folders(path: str) -> list[str]:
    walker = Walker(os.path.join(path, ""))
    return _class_order(walker.scan("", frozenset([os.path.realpath(path)]))[1])


def _class_order(folders: Iterable[str]) -> list[str]:
    names = sorted(folders)
    return sorted(names, key=int) if all(map(str.isdecimal, names)) else names


class Walker:
    """Follows links, except those that lead back up to a folder on the way here."""

    def __init__(self, prefix: str, extensions: Sequence[str] | None = None) -> None:
        self._prefix = prefix
        self._by_default = extensions is None
        given = _USUAL + _RARE if extensions is None else extensions
        self.suffixes = tuple("." + extension.lower().lstrip(".") for extension in given)
        self._passed_over = PassedOver()

    def warn(self) -> None:
        advice = "Only files that have one of the `extensions`, and no dot in front, are taken."
        self._passed_over.warn(self._prefix, advice)

    def scan(self, folder: str, above: frozenset[str]) -> tuple[list[str], dict[str, str]]:
        """A folder's images, sorted, and its subfolders with their real paths."""
        files, folders = [], {}
        start = os.path.join(folder, "")
        try:
            with os.scandir(self._prefix + folder) as entries:
                for entry in entries:
                    lower = entry.name.lower()
                    if lower.startswith(".") or lower in _LITTER:
                        if not (lower.startswith("._") or _is_folder(entry)):
                            self._passed_over.add(entry.path)
                    elif _is_folder(entry):
                        real = os.path.realpath(entry.path)
                        inside = os.path.join(real, "")
                        if not any(os.path.join(path, "").startswith(inside) for path in above):
                            folders[start + entry.name] = real
                    elif lower.endswith(self.suffixes):
                        # A broken link stays, so that it is reported as a failed sample.
                        files.append(start + entry.name)
                    else:
                        self._passed_over.add(entry.path)
        except OSError as error:
            raise unreadable(self._prefix + folder, error) from None
        return sorted(_without_converted(files) if self._by_default else files), folders

    def walk(self, folder: str, above: frozenset[str]) -> Iterator[tuple[str, list[str]]]:
        pending = [(folder, above)]
        while pending:
            folder, above = pending.pop()
            files, folders = self.scan(folder, above)
            if files:
                yield folder, files
            pending += [(name, above | {real}) for name, real in folders.items()]


def _without_converted(files: list[str]) -> list[str]:
    if not (rare := {name for name in files if name.lower().endswith(_RARE)}):
        return files
    copies = {os.path.splitext(name)[0] for name in files if name not in rare}
    return [name for name in files if name not in rare or os.path.splitext(name)[0] not in copies]


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link to itself.
        return False
