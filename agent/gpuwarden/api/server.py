"""The API's listeners: a Unix socket for root and one group, and TCP if asked for."""

import asyncio
import grp
import itertools
import logging
import os
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError

from gpuwarden.api.app import make_app, make_metrics_app
from gpuwarden.config import ApiSettings, Config
from gpuwarden.errors import BadInputError, UserError
from gpuwarden.node.node import Node
from gpuwarden.node.reload import Reloader

DEFAULT_GROUP = "gpuwarden"
LISTEN_AGAIN_AFTER = 2.0


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs malformed HTTP with a traceback that quotes it, token and all."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)


log = logging.getLogger(__name__)
log.addFilter(_is_our_fault)


def _unix_socket(path: Path, group: str | None) -> socket.socket:
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    path.chmod(0o660)  # Before listen, so nobody can connect under the wider mode.
    if group is None:
        with suppress(KeyError, PermissionError):
            os.chown(path, -1, grp.getgrnam(DEFAULT_GROUP).gr_gid)
        return listener
    try:
        os.chown(path, -1, grp.getgrnam(group).gr_gid)
    except (KeyError, PermissionError):
        listener.close()
        raise BadInputError(f"api.group: cannot use group {group!r}; does it exist?") from None
    return listener


def tls_context(settings: ApiSettings) -> ssl.SSLContext | None:
    if settings.tls_certificate is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(settings.tls_certificate, settings.tls_key, password="")
    except OSError as error:
        raise BadInputError(
            f"api.tls_certificate and api.tls_key cannot be used: {error}"
        ) from None
    return context


async def _listen(
    runner: web.AppRunner, host: str, port: int, section: str, tls: ssl.SSLContext | None = None
) -> None:
    site = web.TCPSite(runner, host, port, ssl_context=tls)
    try:
        await site.start()
    except OSError as error:
        await site.stop()
        raise UserError(
            f"cannot listen on {host}:{port} ({error.strerror}); "
            f"change {section}.host or {section}.port"
        ) from None


async def _keep_trying(listen: Callable[[], Awaitable[None]], node: Node) -> None:
    """Any user can take a port first, and must not keep the agent from starting by that."""
    for attempt in itertools.count():
        try:
            await listen()
            return
        except UserError as error:
            if not attempt:
                node.services.events.record("agent_problem", str(error))
        await asyncio.sleep(LISTEN_AGAIN_AFTER)


@asynccontextmanager
async def serving(
    node: Node, reloader: Reloader, simulation: Mapping[str, str] | None, path: Path, config: Config
) -> AsyncIterator[None]:
    api, scrapes = config.api, config.prometheus
    async with AsyncExitStack() as stack:

        async def runner(app: web.Application) -> web.AppRunner:
            made = web.AppRunner(app, access_log=None, logger=log, shutdown_timeout=1)
            await made.setup()
            stack.push_async_callback(made.cleanup)
            return made

        if api.port is not None:
            tcp = await runner(make_app(node, reloader, simulation, api.bearer_token()))
            await _listen(tcp, api.host, api.port, "api", tls_context(api))
        if scrapes.port is not None:
            tcp = await runner(make_metrics_app(node))
            listen = partial(_listen, tcp, scrapes.host, scrapes.port, "prometheus")
            stack.callback(asyncio.create_task(_keep_trying(listen, node)).cancel)
        stack.callback(path.unlink, missing_ok=True)
        local = await runner(make_app(node, reloader, simulation, None))
        await web.SockSite(local, _unix_socket(path, api.group)).start()
        yield
