"""What is legal in a data set, but probably not meant."""

from __future__ import annotations

import contextlib
import logging
import re
from collections.abc import Iterator, Sequence

from ..base.text import excerpt
from ._survey import Survey
from ._target import class_name

_FEWEST = 4  # Among fewer samples, a class for each says nothing.
_NEARLY_ALL = 0.8
_ODD_NAME = re.compile(r"^(nan|null|None|NA)$|\w[|;]\w")


@contextlib.contextmanager
def logged_warnings() -> Iterator[list[str]]:
    """Sources and dictionaries log their own doubts while they are opened."""
    messages: list[str] = []

    def keep(record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        if first := record.getMessage() not in messages:
            messages.append(record.getMessage())
        return first

    logger = logging.getLogger("asyncreader")
    logger.addFilter(keep)
    try:
        yield messages
    finally:
        logger.removeFilter(keep)


def doubts(found: Survey, names: Sequence[str], *, labelled: bool) -> Iterator[str]:
    classes = found.classes if labelled else {}
    if len(classes) == 1 < found.good:
        only = excerpt(class_name(min(classes), names))
        yield f"Every sample has the same class, {only}. Is that the right column or folder?"
    if found.good >= _FEWEST and len(classes) >= _NEARLY_ALL * found.good:
        yield (
            f"There are {len(classes):,} classes for {found.good:,} samples, so nearly each has "
            "its own. Is that the right column or folder?"
        )
    for name in filter(_ODD_NAME.search, names):
        yield f"The class {excerpt(name)} may be a missing value, or several labels."
    for finding in found.only_alpha:
        yield f"{finding.name}: {finding.reason}, which this way of decoding drops."
