"""One server's HTTP connections: bounded in number, and closed when they are idle or slow."""

import asyncio
import logging
import socket
import ssl
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from gpuwarden.api.messages import Problem
from gpuwarden.api.rations import TOO_MANY, ration_of
from gpuwarden.host import descriptors
from gpuwarden.host.listener import Listener

MOST_CONNECTIONS = 128
# For a request's head to arrive, or its answer to be read. A body has less.
IDLE_SECONDS = 15.0
# For a newcomer to send its request, before a later one may take its place.
GRACE_SECONDS = 0.1
# Parts of the connections. What users cannot take is kept for operators.
FOR_ONE_USER, FOR_ALL_USERS = 0.25, 0.75

_PROBLEM = Problem(title="Too Many Requests", status=429, detail=TOO_MANY).model_dump_json()
_REFUSAL = (
    "HTTP/1.1 429 Too Many Requests\r\nContent-Type: application/problem+json\r\n"
    f"Retry-After: 1\r\nConnection: close\r\nContent-Length: {len(_PROBLEM)}\r\n\r\n{_PROBLEM}"
).encode()


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs malformed HTTP with a traceback that quotes it, token and all."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)


log = logging.getLogger(__name__)
log.addFilter(_is_our_fault)


class Connection(web.RequestHandler):
    def __init__(
        self,
        server: web.Server,
        raw: socket.socket,
        tls: ssl.SSLContext | None,
        on_end: Callable[["Connection"], None],
        user: int | None = None,
    ) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(server, loop=loop, access_log=None, logger=log)  # type: ignore[arg-type]
        self.raw, self.is_tls = raw, tls is not None
        self.user = user  # the uid of a caller on the Unix socket who is not an operator
        self.opened_at = time.monotonic()
        self.is_busy = self.is_half_closed = self.is_owed_an_answer = False
        self._wire: asyncio.Transport | None = None  # aiohttp forgets its own while it drains
        self._lost = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._on_end = on_end
        self._life: asyncio.Task[None] | None = asyncio.create_task(self._live(tls))
        self._life.add_done_callback(self._end)
        self.restart_timer()

    @classmethod
    def of(cls, request: web.Request) -> "Connection":
        assert isinstance(request.protocol, cls)
        return request.protocol

    @property
    def is_open(self) -> bool:
        return self._wire is not None and not self._wire.is_closing() and not self._lost.is_set()

    @contextmanager
    def busy(self) -> Iterator[None]:
        """While it is the client that waits for the agent, the connection is never dropped."""
        self.is_busy = True
        try:
            yield
        finally:
            self.is_busy = False

    def restart_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._life:
            self._timer = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._time_out)

    def drop(self) -> None:
        if self._wire and not self._lost.is_set():
            self._wire.abort()
        self._lost.set()
        # Only a handshake can hang. If cancelled otherwise, uvloop serves on a closed transport.
        if self._life and self.is_tls:
            self._life.cancel()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._wire = self.transport
        if self._wire and self._lost.is_set():
            self._wire.abort()

    def data_received(self, data: bytes) -> None:
        self.is_owed_an_answer |= bool(data)
        super().data_received(data)

    def eof_received(self) -> bool:  # type: ignore[override]
        """True keeps it open, for a client that has only finished sending."""
        self.is_half_closed = True
        return self.is_owed_an_answer and not self.is_tls

    def connection_lost(self, exc: BaseException | None) -> None:
        self._lost.set()
        super().connection_lost(exc)

    async def _live(self, tls: ssl.SSLContext | None) -> None:
        with suppress(OSError):  # A failed handshake.
            loop = asyncio.get_running_loop()
            await loop.connect_accepted_socket(lambda: self, self.raw, ssl=tls)
            await self._lost.wait()

    def _time_out(self) -> None:
        if self.is_busy:
            self.restart_timer()
        else:
            self.drop()

    def _end(self, _life: object) -> None:
        # A cancelled task's traceback holds `self`, so keeping the task would make a cycle.
        self._life = None
        if self._wire is None:  # It was never made, and only this parts it from aiohttp's parser.
            self.connection_lost(None)
        self.restart_timer()
        self.raw.close()
        self._on_end(self)


@web.middleware
async def follow_requests(request: web.Request, handler: Handler) -> web.StreamResponse:
    connection = Connection.of(request)
    connection.restart_timer()
    try:
        response = await handler(request)
    finally:
        connection.is_owed_an_answer = False
        connection.restart_timer()
    if connection.is_half_closed:
        response.force_close()
    return response


def _most_connections() -> float:
    if descriptors.reserve.is_released:
        return 1
    return min(descriptors.limit() * descriptors.FOR_A_SERVER, MOST_CONNECTIONS)


class Connections:
    def __init__(
        self,
        server: web.Server,
        tls: ssl.SSLContext | None,
        user_of: Callable[[socket.socket], int | None] = lambda _: None,
    ) -> None:
        self._server, self._tls, self._user_of = server, tls, user_of
        self._held = Counter[int]()  # by user
        self._open: dict[Connection, None] = {}  # oldest first

    async def take_from(self, listener: Listener) -> None:
        """When it is full the oldest gives way, so that idle ones cannot shut a caller out."""
        while True:
            while len(self._open) > _most_connections():
                if not self._drop_oldest():
                    await asyncio.sleep(GRACE_SECONDS / 4)
            try:
                raw = await listener.accept(self._admits)
            except OSError:
                self._drop_oldest()
                continue
            user = self._user_of(raw)
            self._open[Connection(self._server, raw, self._tls, self._forget, user)] = None
            if user is not None:
                self._held[user] += 1

    def close(self) -> None:
        for connection in self._open:
            connection.drop()

    def _admits(self, raw: socket.socket) -> bool:
        """A user never makes the listener wait, since others are in line behind them."""
        user = self._user_of(raw)
        if user is None or (ration_of(user).allows_request() and self._has_room_for(user)):
            return True
        with suppress(OSError):
            raw.send(_REFUSAL, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
        return False

    def _has_room_for(self, user: int) -> bool:
        most = _most_connections()
        if self._held[user] >= most * FOR_ONE_USER:
            return self._drop_oldest_of(user)
        if self._held.total() < most * FOR_ALL_USERS:
            return True
        greedier = (other for other, held in self._held.most_common() if held > self._held[user])
        return any(map(self._drop_oldest_of, greedier))

    def _forget(self, connection: Connection) -> None:
        if connection in self._open:
            del self._open[connection]
            if connection.user is not None:
                self._held -= Counter([connection.user])

    def _drop_oldest(self) -> bool:
        users = [user for user, _ in self._held.most_common()]
        return any(map(self._drop_oldest_of, [*users, None]))

    def _drop_oldest_of(self, user: int | None) -> bool:
        oldest = next((c for c in self._open if c.user == user and not c.is_busy), None)
        if oldest is None or time.monotonic() < oldest.opened_at + GRACE_SECONDS:
            return False
        oldest.drop()
        self._forget(oldest)
        return True
