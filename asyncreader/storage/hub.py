"""`hf://` URLs: the files of a repository on Hugging Face's hub, by its HTTP API."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from ..aio.threads import in_thread
from .failures import Cause, RequestFailed
from .http import HttpClient, origin_of
from .options import is_true
from .replies import Reply, whole_body
from .retries import Retry

_MAX_PAGE_BYTES = 64 << 20  # A page has a thousand entries.
_URL = re.compile(
    r"hf://(?:(datasets|spaces|models)/|(?!(?:datasets|spaces|models|buckets|kernels)/))"
    r"(\w[\w.-]*/\w[\w.-]*)"
    r"(?:@(refs/convert/[\w.-]+|refs/pr/\d+|[^/]+))?"  # The only revisions with a bare slash.
    r"(?:/(.*))?",
    re.IGNORECASE | re.DOTALL,
)


class _Location(NamedTuple):
    """`revision` is escaped."""

    kind: str
    repository: str
    revision: str
    path: str


class Hub:
    """Each request raises `RequestFailed`. The token goes to the endpoint's origin alone."""

    def __init__(self, http: HttpClient) -> None:
        self._http = http
        self._endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        self._token: str | None = None

    async def get(self, url: str, offset: int, stop: int | None = None) -> Reply:
        kind, repository, revision, path = _locate(url)
        home = repository if kind == "models" else f"{kind}/{repository}"
        address = f"{self._endpoint}/{home}/resolve/{revision}/{quote(path)}"
        return await self._request(address, offset, stop)

    async def list(self, folder: str, deep: bool, retry: Retry) -> set[str]:
        """As `Remote.list`, or with `deep` as `Remote.tree`.

        `retry` is applied to each page, since a long listing may well meet the hub's rate limit.
        """
        names: set[str] = set()
        seen: set[str] = set()
        address = None
        while True:
            found, address = await retry(functools.partial(self._page, folder, deep, address, seen))
            names |= found
            if address is None:
                return names
            seen.add(address)

    async def _page(
        self, folder: str, deep: bool, address: str | None, seen: set[str]
    ) -> tuple[set[str], str | None]:
        kind, repository, revision, path = _locate(folder)
        first = f"{self._endpoint}/api/{kind}/{repository}/tree/{revision}"
        first += f"/{quote(path, safe='')}" if path else ""
        try:
            reply = await self._request(address or f"{first}?recursive={str(deep).lower()}", 0)
        except RequestFailed as failure:
            if address is None and failure.code == "EntryNotFound":
                return set(), None
            raise
        with contextlib.closing(reply):
            body = await whole_body(reply, _MAX_PAGE_BYTES)
        if reply.next_page in seen:
            raise Cause.ENDLESS_LISTING.failure()
        prefix = f"{path}/" if path else ""
        try:
            names = {
                entry["path"][len(prefix) :] + ("" if entry["type"] == "file" else "/")
                for entry in json.loads(bytes(body))
                if entry["path"].startswith(prefix) and (entry["type"] == "file" or not deep)
            }
        except (ValueError, TypeError, KeyError, AttributeError):
            raise RequestFailed("the reply is not a list of files: check HF_ENDPOINT") from None
        return names, reply.next_page

    async def _request(self, address: str, offset: int, stop: int | None = None) -> Reply:
        if is_true(os.environ.get("HF_HUB_OFFLINE")):
            raise RequestFailed("HF_HUB_OFFLINE is set")
        if self._token is None:
            self._token = await in_thread(_find_token)
        token = self._token if origin_of(address) == origin_of(self._endpoint) else ""
        try:
            return await self._http.get(address, offset, stop, token=token)
        except RequestFailed as failure:
            if failure.status in (401, 403) and not failure.redirected:
                failure.reason += (
                    ": check the name, and that your token gives access to it"
                    if token
                    else ": check the name, and set HF_TOKEN if it is private or gated"
                )
            raise


def _locate(url: str) -> _Location:
    parts = _URL.fullmatch(url)
    if parts is None:
        raise RequestFailed("the URL must have the form hf://datasets/owner/name[@revision]/path")
    revision, path = unquote(parts[3] or "main"), parts[4] or ""
    if {".", ".."} & {revision, *path.split("/")}:  # They would lead out of the repository.
        raise RequestFailed("the path has a segment of dots")
    return _Location((parts[1] or "models").lower(), parts[2], quote(revision, safe=""), path)


def _find_token() -> str:
    """Where huggingface_hub looks, and `hf auth login` saves it. Empty if there is none."""
    variable = os.environ.get
    if is_true(variable("HF_HUB_DISABLE_IMPLICIT_TOKEN")):
        return ""
    if token := (variable("HF_TOKEN") or variable("HUGGING_FACE_HUB_TOKEN") or "").strip():
        return token
    home = variable("HF_HOME", os.path.join(variable("XDG_CACHE_HOME", "~/.cache"), "huggingface"))
    path = os.path.expandvars(os.path.expanduser(variable("HF_TOKEN_PATH", f"{home}/token")))
    try:
        return Path(path).read_text("utf-8-sig", "replace").strip()
    except OSError:
        return ""
