"""All output. Whatever came from a user's files is text here, never markup or terminal codes."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence

from rich import progress
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from ..base.printing import printable


class ClosedPipe(Exception):
    """Not an OSError, which typer would turn into the status that means bad samples."""


class _Console(Console):
    def on_broken_pipe(self) -> None:
        # Or the interpreter would complain when it flushes at exit.
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), self.file.fileno())
        raise ClosedPipe


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def in_bytes(count: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.{0 if count >= 100 * size else 1}f} {unit}"
    return f"{count:.0f} B"


class Terminal:
    """Results go to standard output; progress, warnings and errors to standard error."""

    def __init__(self) -> None:
        self._out = _Console(soft_wrap=True)
        self._err = _Console(soft_wrap=True, stderr=True)

    def say(self, *parts: str | tuple[str, str]) -> None:
        """One line, of texts and (text, style) pairs."""
        _print(self._out, parts)

    def complain(self, kind: str, message: str) -> None:
        _print(self._err, [(f"{kind}: ", "bold red" if kind == "error" else "yellow"), message])

    def heading(self, text: str) -> None:
        self.say()
        self.say((text, "bold"))

    def table(self, rows: Sequence[Sequence[str]], align: str, *, header: bool = False) -> None:
        """`align` has < or > for each column. Unlike rich's tables, it never cuts a name short."""
        cells = [[printable(cell) for cell in row] for row in rows]
        widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        for number, row in enumerate(cells):
            line = ""
            for cell, width, side in zip(row, widths, align, strict=True):
                gap = " " * (width - cell_len(cell))
                line += f"  {cell}{gap}" if side == "<" else f"  {gap}{cell}"
            self.say((line.rstrip(), "dim" if header and not number else ""))

    def bar(self, share: float) -> str:
        return ("#" if self._out.options.ascii_only else "━") * round(24 * share)

    def verbatim(self, text: str) -> None:
        try:
            print(text, flush=True)
        except BrokenPipeError:
            self._out.on_broken_pipe()

    @contextlib.contextmanager
    def progress(self, title: str) -> Iterator[Callable[[float | None, str], None]]:
        """Gives a function that sets the share that is done, if known, and a note beside it."""
        bar = progress.Progress(
            progress.TextColumn(title),
            progress.BarColumn(bar_width=30),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.fields[note]}", markup=False),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        task = bar.add_task(title, total=None, note="")
        # Even a disabled bar prints an empty line in some versions of rich.
        with (
            bar if sys.stderr.isatty() and bar.console.is_interactive else contextlib.nullcontext()
        ):
            yield lambda done, note: bar.update(
                task, total=None if done is None else 1, completed=done, note=note
            )

    @contextlib.contextmanager
    def showing_warnings(self) -> Iterator[None]:
        """The reader's warnings name files, so they take the same way out."""
        logger, handler = logging.getLogger("asyncreader"), _Warnings(self)
        logger.addHandler(handler)
        try:
            yield
        finally:
            logger.removeHandler(handler)


class _Warnings(logging.Handler):
    def __init__(self, terminal: Terminal) -> None:
        super().__init__(logging.WARNING)
        self._terminal = terminal
        # The commands list lost samples in their reports.
        self.addFilter(lambda record: record.name != "asyncreader.samples")

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(ClosedPipe):
            self._terminal.complain("warning", record.getMessage())


def _print(console: Console, parts: Iterable[str | tuple[str, str]]) -> None:
    line = Text()
    for part in parts:
        text, style = (part, "") if isinstance(part, str) else part
        if console.options.ascii_only:
            text = text.replace("×", "x")
        encodable = printable(text).encode(console.encoding, "backslashreplace")
        line.append(encodable.decode(console.encoding), style)
    console.print(line)
