"""One post to the webhook. No text of an exception or an answer leaves here: it may hold the URL.

It all happens in a thread that exit does not wait for, the look-up of the host's name included.
`http.client` follows no redirect, uses no proxy, and bounds the headers. The body is never read.
"""

import os
import re
import socket
import ssl
import threading
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPSConnection

from gpuwarden import __version__
from gpuwarden.config.sections import WebhookSettings
from gpuwarden.errors import BadInputError
from gpuwarden.host.worker import Worker

LONGEST_RETRY_AFTER = 300
ABOUT_THE_BODY = (400, 413, 415, 422)
_HEADERS = {"Content-Type": "application/json", "User-Agent": f"gpuwarden/{__version__}"}


@dataclass(frozen=True)
class Failure:
    cause: str
    is_final: bool = False  # The same body would fail again.
    retry_after: float = 0


class Poster:
    def __init__(self, settings: WebhookSettings) -> None:
        self._settings = settings
        self._thread = Worker("webhook")
        self._trust: ssl.SSLContext | None = None

    async def post(self, body: bytes) -> Failure | None:
        try:
            return await self._thread.call(lambda: self._post(body), self._settings.timeout_seconds)
        except Exception as error:
            return Failure(self._cause(error))

    def close(self) -> None:
        self._thread.stop()

    def _post(self, body: bytes) -> Failure | None:
        url, timeout = self._settings.read_url(), self._settings.timeout_seconds
        assert url
        if url.scheme == "https":
            self._trust = self._trust or ssl.create_default_context()
            link: HTTPConnection = HTTPSConnection(url.netloc, timeout=timeout, context=self._trust)
        else:
            link = HTTPConnection(url.netloc, timeout=timeout)
        with closing(link):
            link.connect()
            # The socket's timeout is for each read, so a server that drips would keep the thread.
            deadline = threading.Timer(timeout, _hang_up, [link.sock])
            deadline.start()  # A daemon, like the thread that makes it.
            try:
                target = (url.path or "/") + (f"?{url.query}" if url.query else "")
                link.request("POST", target, body, _HEADERS)
                with link.getresponse() as answer:
                    return _judge(answer.status, answer.getheader("Retry-After", ""))
            finally:
                deadline.cancel()

    def _cause(self, error: Exception) -> str:
        match error:
            case BadInputError():  # Ours, about url_file.
                return str(error)
            case TimeoutError():
                return f"no answer in {self._settings.timeout_seconds:g} s"
            case ssl.SSLCertVerificationError():
                return "its certificate is not trusted, or is for another name"
            case ssl.SSLError():
                return "the TLS handshake fails"
            case socket.gaierror():
                return "its name does not resolve"
            case OSError(errno=int(number)):
                return os.strerror(number)
        return type(error).__name__


def _hang_up(link: socket.socket) -> None:
    with suppress(OSError):
        # Not SSLSocket's own, which would take TLS away under the thread that uses it.
        socket.socket.shutdown(link, socket.SHUT_RDWR)


def _judge(status: int, retry_after: str) -> Failure | None:
    if 200 <= status < 300:
        return None
    if 300 <= status < 400:
        return Failure(f"it answers {status}, and redirects are not followed")
    wait = int(retry_after) if re.fullmatch("[0-9]{1,9}", retry_after) else 0
    return Failure(f"it answers {status}", status in ABOUT_THE_BODY, min(wait, LONGEST_RETRY_AFTER))
