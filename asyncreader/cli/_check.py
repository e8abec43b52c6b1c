"""`check`: the report, for people or as JSON."""

from __future__ import annotations

import itertools
import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..base.errors import ConfigError
from ..sources import Coco
from ._clean import Cleaner
from ._doubts import doubts, logged_warnings
from ._objects import odd_boxes
from ._shard_survey import survey_shards
from ._survey import Survey, survey
from ._target import SHARDS, Target, class_name
from ._terminal import Terminal, counted, in_bytes

_ROWS = 12  # Of a table that --json gives whole.


def check(
    terminal: Terminal,
    target: Target,
    *,
    as_json: bool,
    clean: str | None,
    workers: int | None,
    timeout: float | None,
) -> int:
    if target.kind == SHARDS:
        if clean is not None:
            raise ConfigError("--clean writes a list, so it is not for shards.")
        return _check_shards(terminal, target, as_json, workers, timeout)
    # The config's order is not used, so it should not be refused for having no full batch.
    with logged_warnings() as warnings:
        reader = target.reader(drop_last=False, rank=0, world_size=1)
    cleaner = None if clean is None else Cleaner(reader, clean, target.encoding)
    names = target.class_names(reader.source)
    with terminal.progress("Checking") as show:
        found = survey(
            reader,
            target.decoder(strict=True),
            show,
            with_transforms=target.kind == "config",
            workers=workers,
            timeout=timeout,
        )
    has_boxes = isinstance(reader.source, Coco)
    warnings += doubts(found, names, labelled=target.mode != "infer" and not has_boxes)
    warnings += odd_boxes(reader.source) if has_boxes else ()
    report = _report(found, names) | {"warnings": warnings, "cleaned": clean}
    try:  # The list comes first, since a closed pipe ends the printing.
        if cleaner is not None:
            cleaner.write({finding.sample for finding in found.bad})
    except Exception:
        _show(terminal, found, report | {"cleaned": None}, as_json)
        raise
    _show(terminal, found, report, as_json)
    return 1 if found.bad else 0


def _check_shards(
    terminal: Terminal, target: Target, as_json: bool, workers: int | None, timeout: float | None
) -> int:
    names, decode = target.class_names(None), target.decoder(strict=True)
    with terminal.progress("Checking") as show:
        found = survey_shards(target.shards, decode, show, workers=workers, timeout=timeout)
    warnings = list(doubts(found, names, labelled=target.mode != "infer"))
    _show(terminal, found, _report(found, names) | {"warnings": warnings, "cleaned": None}, as_json)
    return 1 if found.bad or found.broken else 0


def _report(found: Survey, names: Sequence[str]) -> dict[str, Any]:
    heights: Counter[int] = Counter()
    widths: Counter[int] = Counter()
    for (height, width), count in found.sizes.items():
        heights[height] += count
        widths[width] += count
    commonest = sorted(found.sizes.items(), key=lambda item: (-item[1], item[0]))[:3]
    sizes = found.sizes and {
        "height": _spread(heights),
        "width": _spread(widths),
        "bytes": _spread(found.file_bytes),
        "total_bytes": sum(size * count for size, count in found.file_bytes.items()),
        "commonest": [{"height": h, "width": w, "count": count} for (h, w), count in commonest],
    }
    return {
        "samples": found.samples,
        "good": found.good,
        "bad": [finding._asdict() for finding in found.bad],
        "unlisted": found.unlisted,
        "broken_shards": [{"path": path, "reason": reason} for path, reason in found.broken],
        "rejected": [finding._asdict() for finding in found.rejected],
        "sizes": sizes or None,
        "formats": dict(sorted(found.formats.items(), key=lambda item: (-item[1], item[0]))),
        "classes": [
            {"label": label, "name": class_name(label, names), "count": found.classes[label]}
            for label in sorted({*found.classes, *range(len(names))})
        ],
    }


def _spread(counts: Counter[int]) -> dict[str, int]:
    values, total = sorted(counts), counts.total()
    reached = itertools.accumulate(counts[value] for value in values)
    median = next(value for value, upto in zip(values, reached, strict=True) if 2 * upto >= total)
    return {"min": values[0], "median": median, "max": values[-1]}


def _show(terminal: Terminal, found: Survey, report: dict[str, Any], as_json: bool) -> None:
    if as_json:
        terminal.verbatim(json.dumps(report, indent=2))
        return
    terminal.say(f"Checked {counted(found.samples, 'sample')}.")
    if found.bad:
        terminal.heading("Bad")
    for finding in found.bad:
        terminal.say(f"  {finding.name}: ", (finding.reason, "red"))
    if found.unlisted:
        terminal.say(f"  and {found.unlisted:,} more, in long runs of bad records")
    if found.broken:
        terminal.heading("Shards that cannot be read to their end")
    for path, reason in found.broken:
        terminal.say(f"  {path}: ", (reason, "red"))
    if found.rejected:
        heading = "Rejected by the config's transforms, which is not an error"
        _show_some(terminal, heading, [f"{each.name}: {each.reason}" for each in found.rejected])
    if report["sizes"]:
        _show_images(terminal, report["sizes"], report["formats"])
    if report["classes"]:
        _show_classes(terminal, report["classes"])
    if report["warnings"]:
        _show_some(terminal, "Legal, but probably not meant", report["warnings"])
    terminal.say()
    rejected = f", {len(found.rejected):,} rejected" if found.rejected else ""
    broken = f", {counted(len(found.broken), 'broken shard')}" if found.broken else ""
    summary = f"{found.good:,} good, {found.bad_count:,} bad{rejected}{broken}."
    terminal.say((summary, "bold red" if found.bad or found.broken else "bold green"))
    if report["cleaned"]:
        terminal.say(f"Wrote {report['cleaned']}, a list without the bad samples.")


def _show_some(terminal: Terminal, heading: str, lines: list[str]) -> None:
    terminal.heading(heading)
    for line in lines[:_ROWS]:
        terminal.say(f"  {line}")
    if len(lines) > _ROWS:
        terminal.say((f"  and {len(lines) - _ROWS:,} more, which --json lists", "dim"))


def _show_images(terminal: Terminal, sizes: dict[str, Any], formats: dict[str, int]) -> None:
    terminal.heading("Sizes")
    rows = [[side, *map("{:,}".format, sizes[side].values())] for side in ("height", "width")]
    files = ["file", *map(in_bytes, sizes["bytes"].values())]
    terminal.table([["", "least", "median", "most"], *rows, files], "<>>>", header=True)
    common = ("{height} × {width} ({count:,})".format(**size) for size in sizes["commonest"])
    terminal.say(f"  {in_bytes(sizes['total_bytes'])} in all. Commonest: {', '.join(common)}.")
    terminal.heading("Formats")
    terminal.table([[name, f"{count:,}"] for name, count in formats.items()], "<>")


def _show_classes(terminal: Terminal, classes: list[dict[str, Any]]) -> None:
    ranked = sorted(classes, key=lambda each: -each["count"])
    most, least = ranked[0]["count"], ranked[-1]["count"]
    each = counted(most, "sample") if most == least else f"{least:,} to {most:,} samples"
    terminal.heading(f"{counted(len(classes), 'class', 'classes')} of {each}")
    if most == least and len(classes) > _ROWS:
        return
    rows = [
        [each["name"], f"{each['count']:,}", terminal.bar(each["count"] / (most or 1))]
        for each in ranked
    ]
    if len(rows) > _ROWS:
        half = _ROWS // 2
        rows[half:-half] = [["...", "", f"{len(rows) - _ROWS:,} more, which --json lists"]]
    terminal.table(rows, "<><")
