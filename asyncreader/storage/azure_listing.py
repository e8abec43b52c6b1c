"""Lists an Azure container with a shared access signature, which must not follow a redirect."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import AsyncIterator
from urllib.parse import quote, unquote, urlencode
from xml.etree import ElementTree

from .bucket_listing import folders_of
from .failures import Cause, RequestFailed
from .http import HttpClient
from .replies import whole_body
from .retries import Retry

_MAX_PAGE_BYTES = 64 << 20  # A page has five thousand entries.


class AzureListing:
    """As `BucketListing`. `container` is a URL, `sas` a query, and `retry` is for each page."""

    def __init__(self, http: HttpClient, container: str, sas: str, retry: Retry) -> None:
        self._http, self._container, self._sas, self._retry = http, container, sas, retry

    async def folder(self, prefix: str, start: str = "") -> set[str]:
        entries = self._entries({"prefix": prefix + start, "delimiter": "/"})
        return {path[len(prefix) :] async for path, _ in entries} - {"", "/"}

    async def tree(self, prefix: str) -> set[str]:
        is_empty = {path: empty async for path, empty in self._entries({"prefix": prefix})}
        markers = {path for path in folders_of(is_empty) if is_empty.get(path)}
        return {path[len(prefix) :] for path in is_empty.keys() - markers if not path.endswith("/")}

    async def _entries(self, query: dict[str, str]) -> AsyncIterator[tuple[str, bool]]:
        """Each path, and whether it is an empty file. A folder's ends in "/"."""
        marker, seen = "", set()
        while marker not in seen:
            seen.add(marker)
            page = await self._retry(functools.partial(self._page, query | {"marker": marker}))
            for entry in page.iterfind("Blobs/*[Name]"):
                path = entry.findtext("Name", "")
                if entry.find("Name[@Encoded='true']") is not None:  # XML cannot hold it.
                    path = unquote(path)
                if entry.findtext("Properties/ResourceType") == "directory":
                    path = path.removesuffix("/") + "/"
                if path.startswith(query["prefix"]):
                    yield path, entry.findtext("Properties/Content-Length") == "0"
            if not (marker := page.findtext("NextMarker", "")):
                return
        raise Cause.ENDLESS_LISTING.failure()

    async def _page(self, query: dict[str, str]) -> ElementTree.Element:
        given = urlencode({key: value for key, value in query.items() if value}, quote_via=quote)
        parts = filter(None, ["restype=container&comp=list", given, self._sas])
        reply = await self._http.get(f"{self._container}?{'&'.join(parts)}", 0)
        with contextlib.closing(reply):
            body = await whole_body(reply, _MAX_PAGE_BYTES)
        with contextlib.suppress(ElementTree.ParseError):
            if (page := ElementTree.fromstring(body)).tag == "EnumerationResults":
                return page
        raise RequestFailed("the reply is not a list of blobs: check the endpoint")
