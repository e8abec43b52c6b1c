"""An HTTP server on loopback that fails to order."""

import contextlib
import socket
import struct
import threading
import time
import zlib
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote
from xml.sax.saxutils import escape


def credentials(request):
    """The scope and the session token of a request to S3, signed in its URL or in its headers."""
    target, headers = request
    query = dict(parse_qsl(target.partition("?")[2]))
    in_header = (headers["Authorization"] or "").partition("Credential=")[2].partition(",")[0]
    token = query.get("X-Amz-Security-Token", headers["x-amz-security-token"])
    return query.get("X-Amz-Credential", in_header), token


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        server = self.server
        target = self.requestline.split()[1]  # self.path has lost a doubled first slash.
        name = unquote(target.partition("?")[0])[1:]
        server.requests.append((target, self.headers))
        server.times.append(time.monotonic())
        fault = server.faults[name].pop(0) if server.faults[name] else None
        if callable(fault):
            fault = fault()
        if fault is None:
            fault = server.guard((target, self.headers))
        if fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
            self.close_connection = True
        elif fault == "silence":
            self.wait_for_hang_up()
        elif isinstance(fault, tuple):
            status, headers, body = fault
            self.answer(status, body, dict(headers))
        elif isinstance(fault, bytes):
            self.wfile.write(fault)
            self.close_connection = True
        elif fault is None and "list-type=2" in target:
            self.send_listing(name.rstrip("/"), dict(parse_qsl(target.partition("?")[2])))
        elif isinstance(fault, int) or name not in server.files:
            # As S3 does, the error page quotes the request, secrets included.
            self.answer(fault or 404, f"{self.path}\n{self.headers}".encode(), {})
        else:
            self.send_file(server.files[name], fault)

    def send_listing(self, bucket, query):
        """A page of S3's ListObjectsV2."""
        prefix, rows = query.get("prefix", ""), {}
        for key in self.server.order(n.removeprefix(f"{bucket}/") for n in self.server.files):
            if key.startswith(prefix) and key > query.get("start-after", ""):
                folder, slash, _ = key[len(prefix) :].partition("/")
                if slash and "delimiter" in query:
                    row = f"<CommonPrefixes><Prefix>{escape(prefix + folder)}/</Prefix>"
                    rows[row + "</CommonPrefixes>"] = None
                else:
                    facts = f"<Size>{len(self.server.files[f'{bucket}/{key}'])}</Size>"
                    facts += "<LastModified>2020-01-01T00:00:00Z</LastModified>"
                    rows[f"<Contents><Key>{escape(key)}</Key>{facts}</Contents>"] = None
        end = int(query.get("continuation-token", 0)) + 1000
        more = f"<NextContinuationToken>{end}</NextContinuationToken>" if end < len(rows) else ""
        page = "".join(list(rows)[end - 1000 : end])
        self.answer(200, f"<ListBucketResult>{page}{more}</ListBucketResult>".encode(), {})

    def send_file(self, body, fault):
        headers = {"ETag": f'"{zlib.crc32(body)}"', "Last-Modified": self.date_time_string(0)}
        headers = (headers if self.server.tags else {}) | self.server.headers
        if self.server.ranges and (wanted := self.headers["Range"]):
            first, _, last = wanted.removeprefix("bytes=").partition("-")
            start = int(first)
            part = body[start : int(last) + 1 if last else None][: self.server.longest_range]
            headers["Content-Range"] = f"bytes {start}-{start + len(part) - 1}/{len(body)}"
            self.answer(*((206, part, headers) if part else (416, b"", {})), fault)
        else:
            self.answer(200, body, headers, fault)

    def answer(self, status, body, headers, fault=None):
        self.send_response(status)
        if fault == "chunked":
            headers["Transfer-Encoding"] = "chunked"
            body = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
        else:
            headers["Content-Length"] = len(body)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        if fault in ("cut", "stall"):
            self.wfile.write(body[: len(body) // 2])
            self.close_connection = True
            if fault == "stall":
                self.wait_for_hang_up()
        else:
            self.wfile.write(body)

    def wait_for_hang_up(self):
        self.close_connection = True
        self.server.waiting.release()
        try:
            self.connection.recv(1)
        finally:
            self.server.hung_up.release()


class Server(ThreadingHTTPServer):
    """Serves `files`. Each request for a name first takes the next of its `faults`: a status,
    "reset", "cut" (half the body), "stall" (half, then nothing), "silence", "chunked", a
    (status, headers, body), the bytes of a whole reply, or a function that gives one of those.
    With none left, `guard` may give one for the request."""

    request_queue_size = 256

    def __init__(self, tls=None, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.files = {}
        self.faults = defaultdict(list)
        self.ranges = self.tags = True
        self.longest_range = None
        self.headers = {}
        self.order = sorted
        self.guard = lambda request: None
        self.requests = []
        self.times = []
        self.sockets = []
        self.connections = 0
        self.waiting = threading.Semaphore(0)
        self.hung_up = threading.Semaphore(0)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        self.hang_up()

    def hang_up(self):
        for connection in self.sockets:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def process_request(self, request, client_address):
        self.connections += 1
        self.sockets.append(request)
        super().process_request(request, client_address)

    def handle_error(self, request, client_address):
        pass  # Clients hang up on purpose.
