"""The exceptions that callers catch."""

from __future__ import annotations

from typing import Any

from .printing import NAME_LENGTH, indented, one_line


class ReaderError(Exception):
    """The base of every error that asyncreader raises.

    Each argument is a line of its message, in which control characters are spelt out.
    """

    def __str__(self) -> str:
        return "\n".join(one_line(str(line)) for line in self.args)


class ConfigError(ReaderError, ValueError):
    """Something found while building: an option, a list, a config or a transform."""


class SampleError(ReaderError):
    """One sample could not be read, transformed or batched.

    `stage` is "read", "transform", "batch" or "mix". `origin` is the list line that named the
    sample, and `traceback` is the worker's, as text.
    """

    def __init__(
        self,
        reason: str,
        *,
        path: str | None = None,
        index: int | None = None,
        stage: str = "transform",
        origin: str | None = None,
        traceback: str | None = None,
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.path = path
        self.index = index
        self.stage = stage
        self.origin = origin
        self.traceback = traceback
        if traceback:
            self.add_note(in_the_worker(traceback))

    def __str__(self) -> str:
        if self.path is None and self.index is None:
            return one_line(str(self.reason))
        return f"{name_sample(self.path, self.index, self.origin)}: {one_line(str(self.reason))}"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.reason,), self.__dict__


class NothingLeft(ReaderError):
    """Every sample of a whole pass failed or was rejected."""


class QueueFull(ReaderError):
    """A Batcher has refused a record at once. It may have room in `retry_after` seconds."""

    def __init__(self, *lines: str, retry_after: float = 1.0) -> None:
        super().__init__(*lines)
        self.retry_after = retry_after


def name_sample(path: str | None, index: int | None, origin: str | None = None) -> str:
    """How every message refers to a sample: `a.jpg (sample 3, list.txt:4)`."""
    number = None if index is None else f"sample {index}"
    parts = [one_line(str(part), NAME_LENGTH) for part in (path, number, origin) if part]
    first, *rest = parts or ["a sample"]
    return f"{first} ({', '.join(rest)})" if rest else first


def in_the_worker(traceback: str) -> str:
    """The note on an error that a worker raised."""
    return f"In the worker:\n{indented(traceback)}"


def explain(error: BaseException) -> str:
    """An exception in one line. Our own messages need no class name in front."""
    try:
        text = str(error)
    except BaseException:  # Its __str__ is user code too.
        text = ""
    if isinstance(error, ReaderError) and text:
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def as_exception(error: BaseException, who: str) -> Exception:
    """What can be raised in a caller without ending its loop, its iteration or its task."""
    if isinstance(error, Exception) and not isinstance(error, StopIteration | StopAsyncIteration):
        return error
    plain = ReaderError(f"{who} raised {explain(error)}.")
    plain.__cause__ = error
    return plain


def first_error(error: BaseException) -> BaseException:
    """Callers get a plain exception, not a task group's."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
