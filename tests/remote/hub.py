"""The two routes of Hugging Face's hub that are used, with a second server as its CDN."""

import json
from urllib.parse import parse_qsl, quote, unquote


class MockHub:
    """`files` are by revision and path. With a `token`, the repository is private."""

    def __init__(self, server, cdn, repository="datasets/owner/name"):
        self.server, self.cdn, self.files = server, cdn, {"main": {}}
        self.token, self.page_size, self.next_pages_at = None, 3, server.url
        self._tree = f"/api/{repository}/tree/"
        self._resolve = f"/{repository.removeprefix('models/')}/resolve/"
        server.guard = self._answer

    def _answer(self, request):
        target, headers = request
        route, _, query = target.partition("?")
        known = route.startswith((self._tree, self._resolve))
        if not known or (self.token and headers["Authorization"] != f"Bearer {self.token}"):
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        rest = route.removeprefix(self._tree).removeprefix(self._resolve)
        revision, _, path = map(unquote, rest.partition("/"))
        if (files := self.files.get(revision)) is None:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if route.startswith(self._tree):
            return self._list(route, files, path, dict(parse_qsl(query)))
        if path not in files:
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        self.cdn.files[path] = files[path]
        return 302, {"Location": f"{self.cdn.url}/{quote(path)}?Signature=dummy"}, b""

    def _list(self, route, files, folder, query):
        prefix, kinds = folder and f"{folder}/", {}
        deep = query["recursive"].lower() == "true"
        for path in (path for path in files if path.startswith(prefix)):
            names = path[len(prefix) :].split("/")
            for depth in range(1, len(names) + 1 if deep else 2):
                kind = "file" if depth == len(names) else "directory"
                kinds[prefix + "/".join(names[:depth])] = kind
        if folder and not kinds:
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        entries = [{"type": k, "oid": "0", "size": 1, "path": p} for p, k in sorted(kinds.items())]
        end = int(query.get("cursor", 0)) + self.page_size
        link = f'<{self.next_pages_at}{route}?recursive={deep}&cursor={end}>; rel="next"'
        page = json.dumps(entries[end - self.page_size : end]).encode()
        return 200, {"Link": link} if end < len(entries) else {}, page
