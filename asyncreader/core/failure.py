"""Why a sample has no result."""

from __future__ import annotations

import errno
import traceback
from dataclasses import dataclass
from typing import NamedTuple

from ..base.errors import SampleError, explain

_TRANSIENT = {errno.EIO, errno.EAGAIN, errno.EBUSY, errno.EINTR, errno.ESTALE}
_TRANSIENT |= {errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS}
_TRANSIENT |= {errno.EHOSTUNREACH, errno.ENETUNREACH, errno.ENETDOWN, errno.ENOTCONN}


class Failure(NamedTuple):
    reason: str
    stage: str
    path: str | None = None  # If the fault lies with another file than the sample's own.
    traceback: str | None = None
    rejected: bool = False  # A transform chose to leave it out.
    transient: bool = False  # Reading it again may work.

    @property
    def is_unreadable_file(self) -> bool:
        """As when the root is wrong. A damaged record fails at the same stage, but was found."""
        return self.stage == "read" and self.reason.startswith("cannot be read: ")

    @classmethod
    def of(cls, error: BaseException, stage: str) -> Failure:
        if stage == "read" and isinstance(error, OSError):
            again = error.errno in _TRANSIENT or isinstance(error, ConnectionError | TimeoutError)
            return cls(
                f"cannot be read: {error.strerror or explain(error)}", stage, transient=again
            )
        trace = "".join(traceback.format_exception(error))
        if not isinstance(error, SampleError) or not hasattr(error, "reason"):
            return cls(explain(error), stage, None, trace)
        stage = "read" if error.stage == "read" else stage
        path = None if error.path is None else str(error.path)
        return cls(str(error.reason), stage, path, None if stage == "read" else trace)

    @classmethod
    def rejection(cls, reason: str | None) -> Failure:
        because = "" if reason is None else f": {reason}"
        return cls(f"a transform rejected it{because}", "transform", rejected=True)


@dataclass(slots=True)
class Loss:
    """A planned sample that is not delivered. Its row may have gone to a replacement."""

    index: int
    path: str | None
    failure: Failure
