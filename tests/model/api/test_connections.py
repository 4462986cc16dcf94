import asyncio
import gc
import socket
import ssl
import weakref
from contextlib import ExitStack

import pytest
import uvloop
from aiohttp import web

import virtual_loop
from gpuwarden.api import connections
from gpuwarden.api.connections import IDLE_SECONDS, Connection, Connections, follow_requests
from gpuwarden.host.listener import Listener

REQUEST = b"GET / HTTP/1.1\r\nHost: x\r\n\r\n"
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)


@pytest.mark.parametrize(
    ("sent", "is_answered"), [(b"", False), (REQUEST[:-2], False), (REQUEST, True)]
)
def test_idle_and_slow_connections_are_closed_but_not_one_that_waits_for_the_agent(
    sent, is_answered
):
    async def slow(request):
        with Connection.of(request).busy():
            await asyncio.sleep(1.5 * IDLE_SECONDS)
        return web.Response(text="late")

    async def exchange():
        app = web.Application(middlewares=[follow_requests])
        app.router.add_get("/", slow)
        runner = web.AppRunner(app)
        await runner.setup()
        ours, theirs = socket.socketpair()
        ours.sendall(sent)
        reader, writer = await asyncio.open_connection(sock=ours)
        Connection(runner.server, theirs, None, on_end=lambda _: None)
        received = await asyncio.wait_for(reader.read(), 3 * IDLE_SECONDS)
        writer.close()
        await runner.cleanup()
        return received

    assert virtual_loop.run(exchange()).endswith(b"late") == is_answered


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize(
    ("sent", "settings", "tls"),
    [
        pytest.param(
            b"", {"MOST_CONNECTIONS": 0, "GRACE_SECONDS": 0.02}, None, id="dropped as oldest"
        ),
        pytest.param(b"", {"MOST_CONNECTIONS": 0, "GRACE_SECONDS": 0}, None, id="dropped at once"),
        pytest.param(b"", {"IDLE_SECONDS": 0.02}, None, id="idle"),
        pytest.param(REQUEST[:-2], {"IDLE_SECONDS": 0.02}, None, id="slow"),
        pytest.param(REQUEST, {"IDLE_SECONDS": 0.02}, None, id="answered, then idle"),
        pytest.param(b"", None, None, id="closed by the client"),
        pytest.param(REQUEST, None, None, id="answered, then closed by the client"),
        pytest.param(b"", {"IDLE_SECONDS": 0.02}, TLS, id="idle in the handshake"),
        pytest.param(REQUEST, None, TLS, id="failed handshake"),
    ],
)
def test_an_ended_connection_is_freed_without_the_collector(
    sent, settings, tls, no_collector, monkeypatch, tmp_path
):
    """Those of a flood live long enough that only a rare full collection would find them."""
    made = []

    class Watched(Connection):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            made.append(weakref.ref(self))

    for name, value in {"Connection": Watched, **(settings or {})}.items():
        monkeypatch.setattr(connections, name, value)
    monkeypatch.chdir(tmp_path)  # A socket's path must be short.

    async def answer(_request):
        return web.Response()

    async def exchange():
        app = web.Application(middlewares=[follow_requests])
        app.router.add_get("/", answer)
        runner, listener = web.AppRunner(app), Listener()
        await runner.setup()
        with ExitStack() as stack:
            bound, client = (stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(2))
            bound.bind("api")
            listener.use(bound)
            stack.callback(listener.close)
            taking = asyncio.create_task(Connections(runner.server, tls).take_from(listener))
            stack.callback(taking.cancel)
            client.connect("api")
            client.sendall(sent)
            if settings is None:
                client.shutdown(socket.SHUT_WR)
            for _ in range(500):
                await asyncio.sleep(0.01)
                if made and not made[0]():
                    break
            assert [each() for each in made] == [None]
        await runner.cleanup()

    uvloop.run(exchange())  # The agent's loop, since which cycles form depends on it.


@pytest.mark.parametrize("turns", range(6))
def test_a_connection_that_is_dropped_as_it_opens_ends_quietly(turns, caplog):
    async def answer(_request):
        return web.Response()

    async def exchange():
        async def drop_later():
            for _ in range(turns):
                await asyncio.sleep(0)
            connection.drop()

        app = web.Application(middlewares=[follow_requests])
        app.router.add_get("/", answer)
        runner, ended = web.AppRunner(app, shutdown_timeout=0.1), asyncio.Event()
        await runner.setup()
        with socket.create_server(("127.0.0.1", 0)) as bound:
            ours, theirs = socket.create_connection(bound.getsockname()), bound.accept()[0]
        with ours:
            ours.sendall(REQUEST)
            dropping = asyncio.create_task(drop_later())  # First, so it leads in each turn.
            connection = Connection(runner.server, theirs, None, on_end=lambda _: ended.set())
            await asyncio.gather(dropping, ended.wait())
            await asyncio.sleep(0.02)
        await runner.cleanup()

    uvloop.run(exchange())
    assert not caplog.records
