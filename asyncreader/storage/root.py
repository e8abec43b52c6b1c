"""Joins listed names to the folder or URL that they start from."""

import os
from pathlib import Path
from urllib.parse import quote

from .urls import is_url

_WEB = ("http://", "https://")


class Root:
    """The folder or URL that listed names start from."""

    def __init__(self, root: str) -> None:
        self.remote = is_url(root)
        self.escapes = root.lower().startswith(_WEB)
        self._query = ""
        if self.escapes:
            # A signed URL's query belongs after each file's name.
            root, mark, query = root.partition("?")
            self._query = mark + query
        # Not `abspath`, which would resolve `..` without regard to links.
        self.name = root if self.remote else str(Path(root).absolute())
        self.prefix = self.name.rstrip("/") + "/" if self.remote else os.path.join(self.name, "")

    def join(self, name: str) -> str:
        if is_url(name):
            return name
        if not self.remote:
            return name if os.path.isabs(name) else self.prefix + name
        name = name.removeprefix("./").lstrip("/")
        return self.prefix + (quote(name) + self._query if self.escapes else name)
