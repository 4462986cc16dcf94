"""The socket that shims connect to. The agent reads nothing from it, so it cannot be misled."""

import asyncio
import logging
import socket
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gpuwarden.enforce.pages import WELCOME, Pages
from gpuwarden.procfs import Process, peer_of

log = logging.getLogger(__name__)

MOST_SHIMS_A_TENANT = 1024
# Accepting in spells bounds the time that a flood of connections can take from control.
ACCEPTS_A_SPELL = 32
REST_BETWEEN_SPELLS = 0.01


@dataclass(frozen=True)
class _Link:
    connection: socket.socket
    tenant_id: str


class Gates:
    def __init__(self, burst: float, queue: float) -> None:
        self._burst, self._queue = burst, queue
        self._links: dict[Process, _Link] = {}
        self._link_counts: Counter[str] = Counter()
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        self.pages: dict[str, Pages] = {}

    def listen(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        self._listener.bind(str(path))
        path.chmod(0o666)  # Tenants run as any user.
        self._listener.listen(socket.SOMAXCONN)

    async def serve(
        self, tenant_of: Callable[[Process], str], fill: Callable[[str, Pages], None]
    ) -> None:
        """`fill` writes a tenant's first limits, before any of its shims sees the pages."""
        loop = asyncio.get_running_loop()
        waiting = asyncio.Event()
        while True:
            waiting.clear()
            loop.add_reader(self._listener.fileno(), waiting.set)
            try:
                await waiting.wait()
            finally:
                loop.remove_reader(self._listener.fileno())
            for _ in range(ACCEPTS_A_SPELL):
                try:
                    connection, _address = self._listener.accept()
                except OSError:
                    break
                try:
                    self._welcome(connection, tenant_of, fill)
                except OSError as error:
                    log.debug("a shim was turned away: %s", error)
                    connection.close()
            await asyncio.sleep(REST_BETWEEN_SPELLS)

    def is_gated(self, process: Process, tenant_id: str) -> bool:
        link = self._links.get(process)
        if link is not None and link.tenant_id != tenant_id:
            self._hang_up(process)  # It has moved. It will call again, and get the right pages.
            return False
        return link is not None

    def forget(self, tenant_id: str) -> None:
        for process in [p for p, link in self._links.items() if link.tenant_id == tenant_id]:
            self._hang_up(process)
        del self._link_counts[tenant_id]
        if pages := self.pages.pop(tenant_id, None):
            pages.close()

    def close(self) -> None:
        for tenant_id in list(self.pages):
            self.forget(tenant_id)
        self._listener.close()

    def _welcome(
        self,
        connection: socket.socket,
        tenant_of: Callable[[Process], str],
        fill: Callable[[str, Pages], None],
    ) -> None:
        process, _uid = peer_of(connection)
        if process is None:
            raise ProcessLookupError("its process is gone, or is in another PID namespace")
        self._hang_up(process)
        tenant_id = tenant_of(process)
        if self._link_counts[tenant_id] >= MOST_SHIMS_A_TENANT:
            raise ConnectionRefusedError("its tenant has too many")
        if tenant_id not in self.pages:
            self.pages[tenant_id] = Pages(self._burst, self._queue)
            fill(tenant_id, self.pages[tenant_id])
        connection.setblocking(False)
        socket.send_fds(connection, [WELCOME], self.pages[tenant_id].descriptors)
        self._links[process] = _Link(connection, tenant_id)
        self._link_counts[tenant_id] += 1
        # A shim never writes, so anything to read means that it has gone or is not a shim.
        asyncio.get_running_loop().add_reader(connection.fileno(), self._hang_up, process)

    def _hang_up(self, process: Process) -> None:
        if link := self._links.pop(process, None):
            asyncio.get_running_loop().remove_reader(link.connection.fileno())
            link.connection.close()
            self._link_counts[link.tenant_id] -= 1
