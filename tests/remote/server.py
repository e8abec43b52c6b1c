"""An HTTP server on loopback that fails to order."""

import socket
import struct
import threading
import zlib
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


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
        fault = server.faults[name].pop(0) if server.faults[name] else None
        if callable(fault):
            fault = fault()
        if fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
            self.close_connection = True
        elif fault == "silence":
            self.wait_for_hang_up()
        elif isinstance(fault, int) or name not in server.files:
            # As S3 does, the error page quotes the request, secrets included.
            self.answer(fault or 404, f"{self.path}\n{self.headers}".encode(), {})
        else:
            self.send_file(server.files[name], fault)

    def send_file(self, body, fault):
        headers = {"ETag": f'"{zlib.crc32(body)}"', "Last-Modified": self.date_time_string(0)}
        if not self.server.tags:
            del headers["ETag"]
        if self.server.ranges and (wanted := self.headers["Range"]):
            start = int(wanted.removeprefix("bytes=").partition("-")[0])
            headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
            self.answer(206, body[start:], headers, fault)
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
    "reset", "cut" (half the body), "stall" (half, then nothing), "silence", "chunked", or a
    function that gives one of those."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.faults = defaultdict(list)
        self.ranges = self.tags = True
        self.requests = []
        self.connections = 0
        self.waiting = threading.Semaphore(0)
        self.hung_up = threading.Semaphore(0)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def process_request(self, request, client_address):
        self.connections += 1
        super().process_request(request, client_address)

    def handle_error(self, request, client_address):
        pass  # Clients hang up on purpose.
