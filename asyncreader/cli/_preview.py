"""`preview`: the first rows that a reader delivers, as a contact sheet."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .._reader import Reader
from ..base import host
from ..base.errors import ConfigError, ReaderError
from ..base.text import excerpt
from ..data.context import Context, Sample, Transform
from ..data.ragged import Ragged
from ..sources.internal import path_of
from ..worker import apply
from ._objects import objects_caption
from ._pixels import Viewer
from ._run import report_failures
from ._sheet import Card, contact_sheet, lacks_glyphs, load_font
from ._target import Target, class_name
from ._terminal import Terminal, counted, in_bytes

_TEXT = "label as text"
_LEAST_SHARE = 0.005
_MOST_CLASSES = 3
_MOST_WORKERS = 2  # More would take longer to start than the batch takes.


def preview(
    terminal: Terminal,
    target: Target,
    *,
    output: str,
    count: int,
    batch_size: int | None,
    seed: int | None,
    font: str | None,
) -> int:
    if not output.lower().endswith(".png"):
        raise ConfigError(f"The sheet is a PNG, so --output must end in .png, unlike {output}.")
    typeface = load_font(font)
    if target.kind != "config":
        batch_size = batch_size or count
    workers = min(_MOST_WORKERS, host.default_workers())
    reader = target.reader(
        batch_size=batch_size, seed=seed, drop_last=False, prefetch=1, workers=workers
    )
    names, transforms = target.class_names(reader.source), reader._options.transforms
    if reader._options.collate is None and not reader._options.forms_batches:
        reader._wrap_transforms(_KeepText)
    with terminal.progress("Loading"), reader:
        rows = list(itertools.islice(_rows(reader), count))
    if not rows:
        report_failures(terminal, reader)
        raise ReaderError("No sample was delivered, so there is nothing to show.")

    if target.lacks_images:
        _print_records(terminal, [row for _, row in rows])
        report_failures(terminal, reader)
        return 1 if reader.failures.count else 0

    viewer = Viewer(transforms, [row for _, row in rows])
    cards = []
    for _, row in rows:
        objects = viewer.split(row)[1]
        found = [objects_caption(objects, names)] if objects.keys() >= {"boxes", "labels"} else []
        cards.append(Card(viewer.strips(row, names), caption(row, names) + found))
    if not all(card.strips for card in cards):
        fields = ", ".join(name for name in rows[0][1] if name != _TEXT)
        raise ReaderError(f"None of the batch's fields ({fields}) is an image, a clip or a map.")
    contact_sheet(cards, typeface).save(output, "PNG")

    terminal.table(
        [
            [str(number), _whence(reader, index, row), " + ".join(card.caption)]
            for number, ((index, row), card) in enumerate(zip(rows, cards, strict=True), 1)
        ],
        "><<",
    )
    terminal.say()
    for note in viewer.notes:
        terminal.say(note)
    if lacks_glyphs(typeface, "".join(line for card in cards for line in card.caption)):
        terminal.say("The font lacks some characters of the labels. Name another with --font.")
    terminal.say((f"Wrote {output}", "bold"), f": {counted(len(rows), 'sample')}, in that order.")
    report_failures(terminal, reader)
    return 1 if reader.failures.count else 0


def _print_records(terminal: Terminal, rows: Sequence[Sample]) -> None:
    for number, row in enumerate(rows, 1):
        terminal.say((f"Record {number}", "bold"))
        fields = {name: value for name, value in row.items() if name != _TEXT}
        terminal.table([[name, _shown(value)] for name, value in fields.items()], "<<")
    terminal.say()
    terminal.say("These records hold no image, so no sheet was drawn.")


def _shown(value: Any) -> str:
    if isinstance(value, bytes | memoryview):
        return in_bytes(len(value))
    return excerpt(value.tolist() if isinstance(value, np.ndarray | np.generic) else value)


class _KeepText:
    """Runs a chain, and keeps the label as it last was before it was encoded to numbers."""

    def __init__(self, chain: Sequence[Transform]) -> None:
        self._chain = chain

    def __call__(self, sample: Sample, ctx: Context) -> Sample | None:
        text = _text(sample, sample.get(_TEXT, ""))
        for op in self._chain:
            if (result := apply([op], sample, ctx)) is None:
                return None
            sample, text = result, _text(result, text)
        return {**sample, _TEXT: text}


def _text(sample: Sample, earlier: str) -> str:
    if "polys" in sample:  # The label is a page of JSON.
        return ""
    return label if isinstance(label := sample.get("label"), str) else earlier


def _rows(reader: Reader) -> Iterator[tuple[int, dict[str, Any]]]:
    for batch in reader:
        size = len(batch.indices)
        columns = {
            name: column
            for name, column in batch.items()
            if (isinstance(column, list | Ragged) and len(column) == size)
            or getattr(column, "shape", ())[:1] == (size,)
        }
        for place in np.flatnonzero(batch.valid):
            yield int(batch.indices[place]), {name: each[place] for name, each in columns.items()}


def _whence(reader: Reader, index: int, row: Sample) -> str:
    source = reader._source
    path = path_of(row if source.size is None else source.record(index))
    return path or source.locate(index) or f"sample {index}"


def caption(row: Mapping[str, Any], names: Sequence[str]) -> list[str]:
    """A line for each class in the row's label, with its share if they are mixed."""
    label = row.get("label")
    if text := row.get(_TEXT) or ("polys" not in row and isinstance(label, str) and label):
        return [str(text)]
    if not isinstance(label, np.ndarray | np.number) or not label.size:
        return []
    if label.size == 1 and label.dtype.kind == "f":
        return [f"{label.item():g}"]
    shares = _shares(label)
    if "label_b" in row and "lam" in row:
        weight, other = float(np.ravel(row["lam"])[0]), _shares(row["label_b"])
        shares = {
            each: weight * shares.get(each, 0) + (1 - weight) * other.get(each, 0)
            for each in shares | other
        }
    ranked = sorted(
        (item for item in shares.items() if item[1] >= _LEAST_SHARE), key=lambda x: -x[1]
    )
    if all(share > 1 - _LEAST_SHARE for _, share in ranked):
        return [", ".join(class_name(each, names) for each, _ in ranked)]
    return [f"{class_name(each, names)} ({share:.0%})" for each, share in ranked[:_MOST_CLASSES]]


def _shares(label: Any) -> dict[int, float]:
    """From class numbers, soft targets, or a row of zeros and ones."""
    values = np.atleast_2d(label)[0].ravel()
    if values.dtype.kind in "iu" and (values.size == 1 or values.max() > 1):
        return dict.fromkeys(values.tolist(), 1.0)
    return {int(each): float(values[each]) for each in np.flatnonzero(values > 0)}
