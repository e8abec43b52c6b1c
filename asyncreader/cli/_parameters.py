"""The parameters that several commands share."""

import enum
from typing import Annotated, Any

import typer


class Modes(enum.StrEnum):
    train = "train"
    valid = "valid"
    test = "test"
    infer = "infer"


class Mixes(enum.StrEnum):
    mixup = "mixup"
    cutmix = "cutmix"
    fmix = "fmix"


class Backgrounds(enum.StrEnum):
    white = "white"
    grey = "grey"
    black = "black"
    none = "none"


def option(text: str, metavar: str | None = None, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, **settings)


def _of_images(text: str, metavar: str | None = None, *names: str, **settings: Any) -> Any:
    return option(
        text, metavar, *names, rich_help_panel="Lists, folders, COCO files and shards", **settings
    )


Source = Annotated[
    str,
    typer.Argument(
        metavar="TARGET",
        help="A list of images, a folder of them, a COCO file, a config (.yaml, .yml or .json), "
        "or shards (.tar, .parquet or .jsonl) as a folder, a pattern or a URL.",
        show_default=False,
    ),
]
Mode = Annotated[
    Modes,
    option(
        "train, valid, test or infer: the config's section. For other targets, train "
        "shuffles, crops and flips at random, and the other modes do not.",
        "MODE",
        "--mode",
    ),
]
Override = Annotated[
    list[str] | None,
    option(
        "Change a value of the config, as in -o Train.loader.num_workers=2. May be repeated.",
        "KEY=VALUE",
        *("--override", "-o"),
        rich_help_panel="Configs",
    ),
]
Dialect = Annotated[
    str | None,
    option("The config's dialect, if its keys do not tell.", "NAME", rich_help_panel="Configs"),
]
Root = Annotated[
    str | None,
    _of_images("Where a file's names start from; by default, its own folder.", "FOLDER_OR_URL"),
]
Data = Annotated[
    str | None, _of_images("The member of a tar shard, or the Parquet column, to decode.", "NAME")
]
Delimiter = Annotated[
    str | None, _of_images("What parts a name from its label; by default, detected.", "TEXT")
]
IgnoreExtra = Annotated[
    bool, _of_images("Pass over a list's fields after the label.", None, "--ignore-extra")
]
Background = Annotated[
    Backgrounds | None,
    _of_images("Under transparent pixels: white (the default), grey, black or none.", "COLOUR"),
]
White = Annotated[float | None, _of_images("White, in images of more than 8 bits.", "VALUE")]
MaxPixels = Annotated[
    int | None, _of_images("The largest image to decode; by default, 150 million.", "N", min=1)
]
Size = Annotated[
    int | None, _of_images("The crop's side; by default, 224, or 640 for COCO.", "PIXELS", min=1)
]
Views = Annotated[bool, _of_images("Take two large views and eight small ones.", None, "--views")]
Masks = Annotated[bool, _of_images("Read a COCO file's masks too.", None, "--masks")]
Upright = Annotated[
    bool, _of_images("A COCO file's images were annotated as viewers turn them.", None, "--upright")
]
Mix = Annotated[Mixes | None, _of_images("Mix each batch: mixup, cutmix or fmix.", "NAME")]
Encoding = Annotated[
    str | None, option("Of the target, if it is not UTF-8: gbk, cp1252, ...", "NAME")
]
Classes = Annotated[str | None, option("The classes' names, one a line, in order.", "FILE")]
Workers = Annotated[
    int | None, option("Worker processes; 0 is one thread.", "N", "--workers", "-w", min=0)
]
BatchSize = Annotated[int | None, option("Samples in a batch.", "N", "--batch-size", "-b", min=1)]
Seed = Annotated[int | None, option("For the order and the random transforms.", "N", min=0)]
Seconds = Annotated[float | None, option("Stop this long after the first batch.", "S", min=0)]
StepMs = Annotated[
    float,
    option("Hold each batch this long, as a training step would.", "MS", min=0, max=3_600_000),
]
