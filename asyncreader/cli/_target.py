"""What a command is pointed at: a folder, a list or a config."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .. import config, ops
from .._errors import ConfigError
from .._reader import Reader
from .._text import size_of, warn
from ..sources import ImageFolder, ImageList, Lines
from ..sources.internal import EXTENSIONS, Images, Root, Strings, Walker

_CONFIGS = (".yaml", ".yml", ".json")
_IMAGES = ("list", "folder")
_APPLIES_TO = {
    **dict.fromkeys(("root", "delimiter", "ignore_extra"), ("list",)),
    **dict.fromkeys(("size", "mix", "max_pixels"), _IMAGES),
    **dict.fromkeys(("override", "dialect"), ("config",)),
    "encoding": ("list", "config"),
}
_MIXES = {"mixup": ops.Mixup, "cutmix": ops.Cutmix, "fmix": ops.FMix}
_SIZE = 224
_BATCH_SIZE = 64


@dataclass(frozen=True)
class Target:
    """The fields are named as the command line's parameters are."""

    target: str
    mode: str = "train"
    classes: str | None = None
    root: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    ignore_extra: bool = False
    size: int | None = None
    mix: str | None = None
    max_pixels: int | None = None
    override: Sequence[str] | None = None
    dialect: str | None = None

    @classmethod
    def of(cls, parameters: Mapping[str, Any]) -> Target:
        names = [field.name for field in dataclasses.fields(cls) if field.name in parameters]
        values = {name: getattr(parameters[name], "value", parameters[name]) for name in names}
        return cls(**values)

    def __post_init__(self) -> None:
        if self.kind != "folder":
            size_of(os.path.expanduser(self.target))
        if self.kind == "list" and self.target.lower().rpartition(".")[2] in EXTENSIONS:
            raise ConfigError(f"{self.target} is an image. Give its folder, a list or a config.")
        for name, kinds in _APPLIES_TO.items():
            if getattr(self, name) and self.kind not in kinds:
                raise ConfigError(
                    f"--{name.replace('_', '-')} is for a {' or a '.join(kinds)}, but "
                    f"{self.target} is taken for a {self.kind}."
                )

    @property
    def kind(self) -> str:
        if os.path.isdir(os.path.expanduser(self.target)):
            return "folder"
        return "config" if self.target.lower().endswith(_CONFIGS) else "list"

    def reader(self, **options: Any) -> Reader:
        """Options that are None are left to the config, or to the defaults."""
        options = {name: value for name, value in options.items() if value is not None}
        if self.kind == "config":
            loaded = config.load(self.target, self.override, encoding=self.encoding)
            return config.from_config(loaded, self.mode, dialect=self.dialect, **options)
        source = self._source()
        if self.mix and source.labels is None:
            raise ConfigError(f"--mix needs labels, and {self.target} has none.")
        implied: dict[str, Any] = {
            "batch_size": _BATCH_SIZE,
            "shuffle": self.mode == "train",
            "on_error": "skip",
            "max_errors": len(source),
            "mix": [_MIXES[self.mix](1.0)] if self.mix else [],
        }
        return Reader(source, self._recipe(), **implied | options)

    def decoder(self, *, strict: bool = False) -> ops.Decode:
        given: dict[str, Any] = {"strict": strict, "max_pixels": self.max_pixels}
        return ops.Decode(**{name: value for name, value in given.items() if value})

    def class_names(self, reader: Reader) -> Sequence[str]:
        return getattr(reader.source, "classes", None) or self._given_classes() or ()

    def _given_classes(self) -> list[str] | None:
        return None if self.classes is None else [name.strip() for name in Lines(self.classes)]

    def _source(self) -> Images:
        if self.kind == "folder":
            return _folder(self.target, self._given_classes())
        return ImageList(
            self.target,
            self.root,
            delimiter=self.delimiter and self.delimiter.replace("\\t", "\t"),
            encoding=self.encoding,
            classes=self._given_classes(),
            ignore_extra=self.ignore_extra,
        )

    def _recipe(self) -> list[Any]:
        size = self.size or _SIZE
        if self.mode == "train":
            geometry = [ops.RandomResizedCrop(size), ops.RandomFlip()]
        else:
            geometry = [ops.Resize(short=round(size * 256 / 224)), ops.CenterCrop(size)]
        return [self.decoder(), *geometry, ops.Normalize(), ops.ToCHW()]


def _folder(path: str, classes: Sequence[str] | None) -> Images:
    """Images that lie both in and beside subfolders cannot be labelled, but can be looked at."""
    try:
        return ImageFolder(path, classes=classes)
    except ConfigError:
        root = Root(os.path.expanduser(path))
        walker = Walker(root.prefix, tuple(f".{extension}" for extension in EXTENSIONS))
        groups = sorted(walker.walk("", frozenset([os.path.realpath(root.name)])))
        if len(groups) < 2 or groups[0][0]:
            raise
    warn(
        f"{path} has images outside its subfolders, such as {groups[0][1][0]!r}, so ImageFolder "
        "would refuse it. All images are taken here, without labels."
    )
    names = Strings()
    for _, files in groups:
        names.extend(files)
    return Images(root, names, None, None, all_relative=True)


def class_name(label: int, names: Sequence[str]) -> str:
    return names[label] if 0 <= label < len(names) else str(label)
