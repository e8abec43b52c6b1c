"""Keeps a validation split from numbering its classes otherwise than the training split does."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence

from ...base.errors import ConfigError
from ...base.text import excerpt

_HELD_OUT = re.compile(
    r"((?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
    r"(?i:val|valid|validate|validation|minival|eval|evaluation|dev|test|testing|holdout)"
    r"(?=(set|data|list|images|imgs)?(?![a-z]))"
)
_TRAINING = ("train", "training", "trainval", "Train", "Training", "TRAIN", "TRAINING")
_LEVELS = 3  # Of a path's end, as in valid/labels/instances.json.


def check_numbering(
    path: str, classes: Sequence[str], classes_of: Callable[[str], Sequence[str] | None]
) -> None:
    """`classes` were numbered from what `path` holds. `classes_of` does so for another path."""
    for training in filter(os.path.exists, _training_paths(path)):
        try:
            theirs = list(classes_of(training) or ())
        except ConfigError:
            continue  # It is refused when it is opened itself.
        numbers = {name: number for number, name in enumerate(theirs)}
        for number, name in enumerate(classes):
            if name in numbers and theirs[number : number + 1] != [name]:
                raise ConfigError(
                    f"{path} has other classes than {training}, so {excerpt(name)} would be "
                    f"{number} here and {numbers[name]} there. Pass the training source's classes "
                    "as `classes`, or list this one's own there to number them apart."
                )
        return


def _training_paths(path: str) -> Iterator[str]:
    """With "train" for "val" and the like, in the last parts of the path: in ever more of them."""
    parts = os.path.abspath(path).split(os.sep)
    for level in range(1, min(_LEVELS + 1, len(parts))):
        if _HELD_OUT.search(parts[-level]):
            for word in _TRAINING:
                changed = (_HELD_OUT.sub(word, part) for part in parts[-level:])
                yield os.sep.join([*parts[:-level], *changed])
