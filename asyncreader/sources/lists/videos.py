"""Records whose files are too large to read whole."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from ...base.errors import ConfigError
from ...storage.urls import is_url


class Videos:
    """Leaves each local "path" unread, for `ops.DecodeClip` to seek in. URLs are downloaded.

    `records` is a sequence of paths or of dicts, such as an `ImageList` that names videos.
    """

    def __init__(self, records: Any) -> None:
        listed = hasattr(records, "__len__") and hasattr(records, "__getitem__")
        if not listed or isinstance(records, str | bytes | Mapping):
            raise ConfigError(
                f"Videos needs a sequence of paths or records, not {type(records).__name__}. "
                "For a list file, write Videos(ImageList(path))."
            )
        self.records = records
        if hasattr(records, "fingerprint"):
            self.fingerprint = records.fingerprint

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> dict[str, Any]:
        record = self.records[index]
        if not isinstance(record, Mapping):
            record = {"path": os.fspath(record)}
        return dict(record) if is_url(os.fspath(record["path"])) else {"data": None, **record}

    def locate(self, index: int) -> str | None:
        if hasattr(self.records, "locate"):
            return str(self.records.locate(index))
        return None
