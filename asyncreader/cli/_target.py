"""What a command is pointed at: a folder, a list, a COCO file, shards or a config."""

from __future__ import annotations

import dataclasses
import functools
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .. import config, ops
from .._reader import Reader
from ..base.errors import ConfigError
from ..base.text import decode_pieces, size_of, warn
from ..sources import Coco, ImageFolder, ImageList, Lines, ShuffleBuffer
from ..sources.internal import EXTENSIONS, Images, Strings, Walker
from ..storage.root import Root
from ..storage.urls import redact
from ._shards import ShardSet, names_shards

_CONFIGS = (".yaml", ".yml", ".json")
_COCO = "COCO file"
_COCO_LIST = re.compile(r'"(images|annotations)"\s*:\s*\[\s*\{')
SHARDS = "set of shards"
_IMAGES = ("list", "folder")
_APPLIES_TO = {
    **dict.fromkeys(("delimiter", "ignore_extra"), ("list",)),
    **dict.fromkeys(("mix", "views"), (*_IMAGES, SHARDS)),
    **dict.fromkeys(("size", "max_pixels", "background", "white"), (*_IMAGES, _COCO, SHARDS)),
    **dict.fromkeys(("override", "dialect"), ("config",)),
    **dict.fromkeys(("masks", "upright"), (_COCO,)),
    "root": ("list", _COCO, SHARDS),
    "data": (SHARDS,),
    "classes": (*_IMAGES, "config", _COCO, SHARDS),
    "encoding": ("list", "config", _COCO),
}
_MIXES = {"mixup": ops.Mixup, "cutmix": ops.Cutmix, "fmix": ops.FMix}
_BACKGROUNDS = {"white": 255, "grey": 128, "black": 0, "none": None}
_SIZE = 224
_BATCH_SIZE = 64
_SHUFFLE_BUFFER = 1000
_DETECTION_SIZE = 640
_DETECTION_BATCH_SIZE = 8


@dataclass(frozen=True)
class Target:
    """The fields are named as the command line's parameters are."""

    target: str
    mode: str = "train"
    classes: str | None = None
    root: str | None = None
    data: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    ignore_extra: bool = False
    size: int | None = None
    mix: str | None = None
    max_pixels: int | None = None
    background: str | None = None
    white: float | None = None
    override: Sequence[str] | None = None
    dialect: str | None = None
    masks: bool = False
    upright: bool = False
    views: bool = False

    @classmethod
    def of(cls, parameters: Mapping[str, Any]) -> Target:
        names = [field.name for field in dataclasses.fields(cls) if field.name in parameters]
        values = {name: getattr(parameters[name], "value", parameters[name]) for name in names}
        return cls(**values)

    def __post_init__(self) -> None:
        if self.mix and self.views:
            raise ConfigError("--mix takes one image of each sample, so it cannot go with --views.")
        if self.kind not in ("folder", SHARDS):
            size_of(os.path.expanduser(self.target))
        if self.kind == "list" and self.target.lower().rpartition(".")[2] in EXTENSIONS:
            raise ConfigError(f"{self.target} is an image. Give its folder, a list or a config.")
        for name, kinds in _APPLIES_TO.items():
            if getattr(self, name) and self.kind not in kinds:
                raise ConfigError(
                    f"--{name.replace('_', '-')} is for a {' or a '.join(kinds)}, but "
                    f"{redact(self.target)} is taken for a {self.kind}."
                )

    @functools.cached_property
    def kind(self) -> str:
        if names_shards(self.target):
            return SHARDS
        if os.path.isdir(os.path.expanduser(self.target)):
            return "folder"
        if self.target.lower().endswith(".json") and not self.dialect and self._lists_images():
            return _COCO
        return "config" if self.target.lower().endswith(_CONFIGS) else "list"

    @functools.cached_property
    def shards(self) -> ShardSet:
        return ShardSet(self.target, self.root, self.data)

    @property
    def lacks_images(self) -> bool:
        """Then its records are taken as they are."""
        return self.kind == SHARDS and not self.shards.has_images

    def _lists_images(self) -> bool:
        text = ""
        for piece in decode_pieces(os.path.expanduser(self.target), self.encoding):
            if _COCO_LIST.search(text := text[-1000:] + piece):
                return True
        return False

    def reader(self, **options: Any) -> Reader:
        """Options that are None are left to the config, or to the defaults."""
        options = {name: value for name, value in options.items() if value is not None}
        options["shard"] = False  # A command is one process, also inside a launcher's job.
        if self.kind == "config":
            loaded = config.load(self.target, self.override, encoding=self.encoding)
            return config.from_config(loaded, self.mode, dialect=self.dialect, **options)
        if self.lacks_images and (self.mix or self.views or self.size):
            raise ConfigError(
                f"--mix, --views and --size need images, and the first records of "
                f"{redact(self.target)} have none. --data names the member or column that has."
            )
        source = self._source()
        if self.mix and isinstance(source, Images) and source.labels is None:
            raise ConfigError(f"--mix needs labels, and {self.target} has none.")
        implied: dict[str, Any] = {
            "batch_size": _DETECTION_BATCH_SIZE if self.kind == _COCO else _BATCH_SIZE,
            "shuffle": self.mode == "train" and self.kind != SHARDS,
            "on_error": "skip",
            "max_errors": math.inf if self.kind == SHARDS else len(source),
            "mix": [_MIXES[self.mix](1.0)] if self.mix else [],
        }
        return Reader(source, self._recipe(), **implied | options)

    def decoder(self, *, strict: bool = False) -> ops.Decode:
        """Configs decode as their upstream does, which drops alpha."""
        limit: dict[str, Any] = {"max_pixels": self.max_pixels} if self.max_pixels else {}
        background = None if self.kind == "config" else _BACKGROUNDS[self.background or "white"]
        white: Any = "guess" if self.kind == "config" else self.white
        return ops.Decode(strict=strict, background=background, white=white, **limit)

    def class_names(self, source: object) -> Sequence[str]:
        return getattr(source, "classes", None) or self._given_classes() or ()

    def _given_classes(self) -> list[str] | None:
        return None if self.classes is None else [name.strip() for name in Lines(self.classes)]

    def _source(self) -> Any:
        if self.kind == SHARDS:
            shards = self.shards.source(shuffle=self.mode == "train")
            return ShuffleBuffer(shards, _SHUFFLE_BUFFER) if self.mode == "train" else shards
        if self.kind == _COCO:
            options: dict[str, Any] = {"masks": self.masks, "upright": self.upright}
            return Coco(
                self.target,
                self.root,
                classes=self._given_classes(),
                encoding=self.encoding,
                **options,
            )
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
        size = self.size or (_DETECTION_SIZE if self.kind == _COCO else _SIZE)
        geometry: list[Any]
        if self.lacks_images:
            return []
        if self.views:
            return [self.decoder(), _views(size)]
        if self.kind == _COCO:
            jitter = [ops.ScaleJitter(size, scale=(0.5, 1.5)), ops.RandomCropOrPad(size, fill=114)]
            moves = [*jitter, ops.RandomFlip()] if self.mode == "train" else [ops.Letterbox(size)]
            geometry = [ops.Joint(moves)]
        elif self.mode == "train":
            geometry = [ops.RandomResizedCrop(size), ops.RandomFlip()]
        else:
            geometry = [ops.Resize(short=round(size * 256 / 224)), ops.CenterCrop(size)]
        return [self.decoder(), *geometry, ops.Normalize(), ops.ToCHW()]


def _views(size: int) -> ops.Views:
    """Two large views and eight small ones, much as DINO draws them."""

    def chain(side: int, scale: tuple[float, float], solarize: float) -> list[Any]:
        return [
            ops.RandomResizedCrop(side, scale=scale, interpolation="bicubic"),
            ops.RandomFlip(),
            ops.ColorJitter(brightness=0.4, contrast=0.4, saturation=0.2, hue=0.1, p=0.8),
            ops.RandomGrayscale(0.2),
            ops.GaussianBlur(p=0.5),
            ops.RandomSolarize(p=solarize),
            ops.Normalize(),
            ops.ToCHW(),
        ]

    large, small = chain(size, (0.4, 1), 0.1), chain(max(1, size * 3 // 7), (0.05, 0.4), 0)
    return ops.Views({"global": (2, large), "local": (8, small)})


def _folder(path: str, classes: Sequence[str] | None) -> Images:
    """Images that lie both in and beside subfolders cannot be labelled, but can be looked at."""
    try:
        return ImageFolder(path, classes=classes)
    except ConfigError:
        root = Root(os.path.expanduser(path))
        walker = Walker(root.prefix)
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
