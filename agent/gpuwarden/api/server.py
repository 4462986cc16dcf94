"""The API's listeners: a Unix socket, and TCP if asked for."""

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
from gpuwarden.api.doors import SocketDoor, TokenDoor
from gpuwarden.api.route import Agent
from gpuwarden.config import Config
from gpuwarden.errors import BadInputError
from gpuwarden.host.listener import Listener
from gpuwarden.model.event import Event
from gpuwarden.node.caller import Role

DEFAULT_GROUP = "gpuwarden"
LISTEN_AGAIN_AFTER = 2.0


def _set_mode(path: Path, door: SocketDoor) -> None:
    path.chmod(0o666 if door.is_open_to_users else 0o660)


def _listen_unix(listener: Listener, path: Path, group: str | None, door: SocketDoor) -> None:
    with ExitStack() as on_failure:
        bound = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        path.unlink(missing_ok=True)
        bound.bind(str(path))
        _set_mode(path, door)  # Before listen, so nobody can connect under another mode.
        try:
            os.chown(path, -1, grp.getgrnam(DEFAULT_GROUP if group is None else group).gr_gid)
        except (KeyError, PermissionError):
            if group is not None:
                raise BadInputError(
                    f"api.group: cannot use group {group!r}; does it exist?"
                ) from None
        door.group = path.stat().st_gid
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

        async def server(
            app: web.Application,
            tls: ssl.SSLContext | None = None,
            user_of: Callable[[socket.socket], int | None] = lambda _: None,
        ) -> Connections:
            runner = web.AppRunner(app, shutdown_timeout=1)
            await runner.setup()
            assert runner.server
            connections = Connections(runner.server, tls, user_of)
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
            full, read = api.bearer_tokens()
            tokens: dict[Role, str | None] = {"operator": full, "reader": read}
            app = make_app(agent, TokenDoor({role: t for role, t in tokens.items() if t}))
            await listen(await server(app, api.tls_context()), api.host, api.port, "api")
        if scrapes.port is not None:
            metrics = await server(make_metrics_app(agent.node, agent.feed))
            await listen(metrics, scrapes.host, scrapes.port, "prometheus")
        local, door = Listener(), SocketDoor(agent.node.services)

        def follow_reload(event: Event) -> None:
            if event.kind == "reloaded":
                with suppress(OSError):  # A socket that is missing is made afresh.
                    _set_mode(path, door)

        take(await server(make_app(agent, door), user_of=door.user_of), local)
        listeners.callback(remove_socket, path)
        _listen_unix(local, path, api.group, door)
        agent.node.services.events.follow(follow_reload)
        yield lambda: _listen_unix(local, path, api.group, door)


def remove_socket(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
