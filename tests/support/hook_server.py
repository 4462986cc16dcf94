"""A webhook's receiver on 127.0.0.1."""

import json
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "T0PSECRETKEY"
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"


class Receiver(ThreadingHTTPServer):
    """It sends `answer`, and then `drip` again and again until the client hangs up."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.drip = OK, b""
        self.posts: list[tuple[str, dict]] = []
        self.hung_up, self.closing = threading.Event(), threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/hooks/{KEY}?a=b"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        assert self.headers["Content-Type"] == "application/json"
        server.posts.append((self.path, json.loads(body)))
        with suppress(OSError):
            self.wfile.write(server.answer)
            while server.drip and not server.closing.wait(0.02):
                self.wfile.write(server.drip)
        server.hung_up.set()


@contextmanager
def receiver(tls: ssl.SSLContext | None = None) -> Iterator[Receiver]:
    with Receiver() as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http", "https")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
