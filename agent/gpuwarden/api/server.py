"""The API's listeners: a Unix socket for root and one group, and TCP if asked for."""

import asyncio
import errno
import grp
import os
import socket
import ssl
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from pathlib import Path

from aiohttp import web

from gpuwarden.api.app import make_app, make_metrics_app
from gpuwarden.api.connections import Connections
from gpuwarden.api.route import Agent
from gpuwarden.config import Config
from gpuwarden.errors import BadInputError
from gpuwarden.host.listener import Listener

DEFAULT_GROUP = "gpuwarden"
LISTEN_AGAIN_AFTER = 2.0


def _listen_unix(listener: Listener, path: Path, group: str | None) -> None:
    with ExitStack() as on_failure:
        bound = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        path.unlink(missing_ok=True)
        bound.bind(str(path))
        path.chmod(0o660)  # Before listen, so nobody can connect under the wider mode.
        try:
            os.chown(path, -1, grp.getgrnam(DEFAULT_GROUP if group is None else group).gr_gid)
        except (KeyError, PermissionError):
            if group is not None:
                raise BadInputError(
                    f"api.group: cannot use group {group!r}; does it exist?"
                ) from None
        listener.use(bound)
        on_failure.pop_all()


async def _bind_tcp(host: str, port: int) -> list[socket.socket]:
    """Each of the host's addresses that this machine has."""
    found = await asyncio.get_running_loop().getaddrinfo(
        host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
    )
    bound: list[socket.socket] = []
    with ExitStack() as on_failure:
        for family, address in {(each[0], each[4]) for each in found}:
            try:
                bound.append(on_failure.enter_context(socket.create_server(address, family=family)))
            except OSError as error:
                if error.errno not in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
                    raise
        if not bound:
            raise OSError(errno.EADDRNOTAVAIL, os.strerror(errno.EADDRNOTAVAIL))
        on_failure.pop_all()
    return bound


@asynccontextmanager
async def serving(
    agent: Agent,
    path: Path,
    config: Config,
) -> AsyncIterator[Callable[[], None]]:
    """Gives what makes the Unix socket afresh."""
    api, scrapes, problems = config.api, config.prometheus, agent.node.services.problems
    # Listeners stop first, and then the requests in hand are given time to finish.
    async with AsyncExitStack() as servers, AsyncExitStack() as listeners:

        async def server(app: web.Application, tls: ssl.SSLContext | None = None) -> Connections:
            runner = web.AppRunner(app, shutdown_timeout=1)
            await runner.setup()
            assert runner.server
            connections = Connections(runner.server, tls)
            servers.callback(connections.close)
            servers.push_async_callback(runner.cleanup)
            return connections

        def start(job: Coroutine[None, None, None]) -> None:
            listeners.callback(asyncio.create_task(job).cancel)

        def take(connections: Connections, listener: Listener) -> None:
            listeners.callback(listener.close)
            start(connections.take_from(listener))

        async def opens(connections: Connections, host: str, port: int, section: str) -> bool:
            try:
                sockets = await _bind_tcp(host, port)
            except OSError as error:
                problems.report(
                    f"{section}.port",
                    f"cannot listen on {host}:{port} ({error.strerror}); "
                    f"change {section}.host or {section}.port",
                )
                return False
            problems.clear(f"{section}.port")
            for bound in sockets:
                listener = Listener()
                listener.use(bound)
                take(connections, listener)
            return True

        async def keep_trying(connections: Connections, host: str, port: int, section: str) -> None:
            while True:
                await asyncio.sleep(LISTEN_AGAIN_AFTER)
                if await opens(connections, host, port, section):
                    return

        async def listen(connections: Connections, host: str, port: int, section: str) -> None:
            """Any user can take a port first, and must not keep the agent from starting by that."""
            if not await opens(connections, host, port, section):
                start(keep_trying(connections, host, port, section))

        if api.port is not None:
            app = make_app(agent, api.bearer_token())
            await listen(await server(app, api.tls_context()), api.host, api.port, "api")
        if scrapes.port is not None:
            metrics = await server(make_metrics_app(agent.node, agent.feed))
            await listen(metrics, scrapes.host, scrapes.port, "prometheus")
        local = Listener()
        take(await server(make_app(agent, None)), local)
        listeners.callback(remove_socket, path)
        _listen_unix(local, path, api.group)
        yield lambda: _listen_unix(local, path, api.group)


def remove_socket(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
