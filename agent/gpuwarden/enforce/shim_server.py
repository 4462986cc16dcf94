"""The socket that shims connect to. All that one can say is that it wants memory read early."""

import asyncio
import errno
import logging
import os
import socket
import time
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Protocol

from gpuwarden.enforce.contract import CONTRACT_VERSION, COUNTERS_NAME, MAGIC, MAX_GPUS, Welcome
from gpuwarden.enforce.ledger import Ledger
from gpuwarden.enforce.ledgers import Ledgers
from gpuwarden.enforce.pages import Pages
from gpuwarden.enforce.scheduler import Scheduler
from gpuwarden.enforce.slot_table import SlotTable
from gpuwarden.host import descriptors, selinux
from gpuwarden.host.listener import Listener
from gpuwarden.host.paths import MOUNT_POINT
from gpuwarden.host.procfs import Process, peer_of
from gpuwarden.host.rates import Bucket
from gpuwarden.host.trouble import Trouble

log = logging.getLogger(__name__)

# A shim whose tenant asks more often is not heard for a while. Regular readings still answer it.
REQUESTS_A_SECOND = 200
MUTED_SECONDS = 1.0
# A shim waits 3 s for its welcome, and the first of a container's must wait for its runtime.
LIMITS_PATIENCE = 2.5
MOST_WAITING = 2048
MOST_REMEMBERED = 4096


class Host(Protocol):
    def tenant_of_shim(self, process: Process) -> str: ...

    def limits_known(self, tenant_id: str) -> asyncio.Event | None:
        """What to wait for, if they are not yet."""

    def fill_pages(self, tenant_id: str, pages: Pages) -> None:
        """Write a tenant's first limits, before any of its shims sees the pages."""


@dataclass
class _Link:
    connection: socket.socket
    tenant_id: str
    ledger: SlotTable[Ledger] | None = None
    unmute: asyncio.TimerHandle | None = None


@dataclass
class Requests:
    """The tenants that want one GPU's memory read early."""

    tenants: set[str] = field(default_factory=set)
    arrived: asyncio.Event = field(default_factory=asyncio.Event)


def link_socket(path: Path, also_in: Path) -> None:
    (also_in / MOUNT_POINT).mkdir(exist_ok=True)
    (also_in / path.name).unlink(missing_ok=True)
    (also_in / path.name).hardlink_to(path)
    selinux.share_with_containers(also_in, path)


def _require_room(descriptor: int) -> None:
    if not descriptors.may_keep(descriptor, descriptors.SHIMS_BELOW):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))


class ShimServer:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._links: dict[Process, _Link] = {}
        self._waiting: set[asyncio.Task[None]] = set()
        self._request_limits: dict[str, Bucket] = {}
        self._listener = Listener()
        self._had_counters: dict[Process, bool] = {}  # when each was last looked at, oldest first
        self.trouble = Trouble()
        self.slot_tables: dict[str, SlotTable[Pages]] = {}
        self.ledgers = Ledgers(self._follow_ledgers_soon)
        self._following: asyncio.Handle | None = None
        self.requests: dict[int, Requests] = {}  # by GPU index

    def listen(self, path: Path, also_in: Path) -> None:
        """Called again, it takes a new socket. Shims that are connected stay so."""
        bound = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        try:
            path.unlink(missing_ok=True)
            bound.bind(str(path))
            path.chmod(0o666)  # Tenants run as any user.
            self._listener.use(bound)
        except OSError:
            bound.close()
            raise
        link_socket(path, also_in)

    async def serve(self, host: Host) -> None:
        while True:
            try:
                connection = await self._listener.accept()
            except OSError as error:
                self._note_refusal(error)
            else:
                self._receive(connection, host, may_wait=True)

    def is_gated(self, process: Process, tenant_id: str) -> bool:
        link = self._links.get(process)
        return link is not None and link.tenant_id == tenant_id

    def nudge(self, tenant_id: str) -> None:
        """A shim whose socket is full has a nudge to read already."""
        for process in self.slot_tables[tenant_id].assigned:
            if link := self._links.get(process):
                with suppress(OSError):
                    link.connection.send(b"\0", socket.MSG_NOSIGNAL)

    def swapped(self, process: Process, tenant_id: str, gpu: int) -> tuple[int, bool] | None:
        """Its slot's figure, and whether memory is moving. None while it has no slot."""
        slot_table = self.slot_tables.get(tenant_id)
        number = slot_table.assigned.get(process) if slot_table else None
        if slot_table is None or number is None:
            return None
        return slot_table.pages.counters.swapped(gpu, number)

    def is_on(self, process: Process, tenant_id: str, gpu: int) -> bool:
        """Whether its slot shows a context or memory on that GPU."""
        slot_table = self.slot_tables.get(tenant_id)
        if slot_table is None or (number := slot_table.assigned.get(process)) is None:
            return False
        slot = slot_table.pages.counters.process_slot(gpu, number)
        return slot.has_context or bool(slot.pending or slot.settled or slot.managed)

    def follow(self, process: Process, tenant_id: str) -> None:
        """Only with its tenant of this moment: a shim that is cut off miscounts its own memory."""
        if process in self._links and not self.is_gated(process, tenant_id):
            person = self.ledgers.person_of.get(self._links[process].tenant_id)
            self._hang_up(process)  # It has moved. It will call again, and get the right pages.
            if person != self.ledgers.person_of.get(tenant_id):
                self.ledgers.replace(person)

    def has_shim(self, process: Process, tenant_id: str) -> bool:
        """Also true of one that an earlier agent answered, and that has yet to call this one.

        While /proc cannot be read the last answer stands. With none, it raises OSError.
        """
        if self.is_gated(process, tenant_id):
            return True
        try:
            found = process.has_open(f"/memfd:{COUNTERS_NAME} (deleted)")
        except OSError:
            if process not in self._had_counters:
                raise
            return self._had_counters[process]
        self._remember(process, has_counters=found)
        return found

    def may_have_shim(self, process: Process, tenant_id: str) -> bool:
        try:
            return self.has_shim(process, tenant_id)
        except OSError:
            return True

    def forget(self, tenant_id: str) -> None:
        if slot_table := self.slot_tables.get(tenant_id):
            for process in list(slot_table.assigned):
                self._hang_up(process)
            self._scheduler.drop_tenant(tenant_id)
            self.ledgers.forget(tenant_id)
            slot_table.pages.close()
            del self.slot_tables[tenant_id], self._request_limits[tenant_id]

    def close(self) -> None:
        for wait in self._waiting:
            wait.cancel()
        for tenant_id in list(self.slot_tables):
            self.forget(tenant_id)
        self._listener.close()

    def _remember(self, process: Process, *, has_counters: bool) -> None:
        self._had_counters.pop(process, None)
        self._had_counters[process] = has_counters
        # Two for each that comes, so that the dead cannot pile up.
        for oldest in list(islice(self._had_counters, 2)):
            had = self._had_counters.pop(oldest)
            if len(self._had_counters) < MOST_REMEMBERED and oldest.is_alive():
                self._had_counters[oldest] = had

    def _note_refusal(self, error: OSError) -> None:
        log.debug("a shim was turned away: %s", error)
        if descriptors.is_shortage(error):
            self.trouble.note(
                f"shims are turned away ({error.strerror}), so their processes are limited as if "
                f"they had none; raise the agent's limit of {descriptors.limit()} open files"
            )

    def _receive(self, connection: socket.socket, host: Host, *, may_wait: bool) -> None:
        try:
            _require_room(connection.fileno())
            process, _uid = peer_of(connection)
            if process is None:
                raise ProcessLookupError("its process is gone, or is in another PID namespace")
            tenant_id = host.tenant_of_shim(process)
            known = host.limits_known(tenant_id)
            if known and may_wait and len(self._waiting) < MOST_WAITING:
                wait = asyncio.create_task(self._receive_later(connection, host, known))
                self._waiting.add(wait)
                wait.add_done_callback(self._waiting.discard)
            else:
                self._welcome(connection, process, tenant_id, host)
        except OSError as error:
            self._note_refusal(error)
            connection.close()

    async def _receive_later(
        self, connection: socket.socket, host: Host, known: asyncio.Event
    ) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(LIMITS_PATIENCE):
                await known.wait()
        self._receive(connection, host, may_wait=False)

    def _welcome(
        self, connection: socket.socket, process: Process, tenant_id: str, host: Host
    ) -> None:
        self.follow(process, tenant_id)
        self._hang_up(process)
        if tenant_id not in self.slot_tables:
            self.slot_tables[tenant_id] = SlotTable(self._new_pages())
            self._request_limits[tenant_id] = Bucket(REQUESTS_A_SECOND, burst=REQUESTS_A_SECOND)
            self._scheduler.add_tenant(tenant_id, self.slot_tables[tenant_id].pages)
            host.fill_pages(tenant_id, self.slot_tables[tenant_id].pages)
        slot_table = self.slot_tables[tenant_id]
        if len(slot_table.assigned) >= descriptors.limit() * descriptors.FOR_A_TENANT:
            raise OSError(errno.EMFILE, "one tenant has too many")
        link = _Link(connection, tenant_id)
        slot_table.assign(process)
        try:
            connection.setblocking(False)
            self._send_pages(process, link)
        except OSError:
            self._vacate(process, link)
            raise
        self._links[process] = link
        self._listen_to(process)

    def _send_pages(self, process: Process, link: _Link) -> None:
        slot_table = self.slot_tables[link.tenant_id]
        welcome = Welcome(MAGIC, CONTRACT_VERSION, slot_table.assigned[process])
        pages = [*slot_table.pages.for_shims]
        if ledger := self.ledgers.of(link.tenant_id):
            welcome.account = ledger.assign(process)
            pages.append(ledger.pages.descriptor)
        link.ledger = ledger
        socket.send_fds(link.connection, [bytes(welcome)], pages)

    def _follow_ledgers_soon(self) -> None:
        """Once, however many tenants a reload changes."""
        if self._following is None:
            self._following = asyncio.get_running_loop().call_soon(self._follow_ledgers)

    def _follow_ledgers(self) -> None:
        self._following = None
        for process, link in list(self._links.items()):
            try:
                if link.ledger is not self.ledgers.of(link.tenant_id):
                    self._send_pages(process, link)
            except OSError:
                self._hang_up(process)  # It will call again.

    def _vacate(self, process: Process, link: _Link) -> None:
        self.slot_tables[link.tenant_id].vacate(process)
        if link.ledger:
            link.ledger.vacate(process)

    def _new_pages(self) -> Pages:
        pages = Pages(self._scheduler.burst)
        try:
            _require_room(max(pages.for_shims))
        except OSError:
            pages.close()
            raise
        return pages

    def _listen_to(self, process: Process) -> None:
        descriptor = self._links[process].connection.fileno()
        asyncio.get_running_loop().add_reader(descriptor, self._hear, process)

    def _hear(self, process: Process) -> None:
        link, now = self._links[process], time.monotonic()
        try:
            message = link.connection.recv(2)
        except BlockingIOError:
            return
        except OSError:
            message = b""
        if len(message) != 1 or message[0] >= MAX_GPUS:  # It has gone, or is not a shim.
            self._hang_up(process)
            return
        limit = self._request_limits[link.tenant_id]
        if limit.delay(now):
            loop = asyncio.get_running_loop()
            loop.remove_reader(link.connection.fileno())
            link.unmute = loop.call_later(MUTED_SECONDS, self._listen_to, process)
        else:
            limit.spend(now)
        if requests := self.requests.get(message[0]):
            requests.tenants.add(link.tenant_id)
            requests.arrived.set()

    def _hang_up(self, process: Process) -> None:
        if link := self._links.pop(process, None):
            if link.unmute:
                link.unmute.cancel()
            asyncio.get_running_loop().remove_reader(link.connection.fileno())
            link.connection.close()
            self._vacate(process, link)
