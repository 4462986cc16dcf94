"""Processes as /proc shows them, and signals that cannot reach a process that reused a pid."""

import os
import select
import signal
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

_HOST_PID_NAMESPACE = 0xEFFFFFFC  # the kernel's PROC_PID_INIT_INO


class Pin:
    """A pidfd, which tells that a process still lives for far less than reading /proc costs."""

    def __init__(self, pid: int) -> None:
        self.descriptor: int | None = os.pidfd_open(pid)
        self._poll = select.poll()
        self._poll.register(self.descriptor, select.POLLIN)

    def holds(self) -> bool:
        return self.descriptor is not None and not self._poll.poll(0)

    def close(self) -> None:
        descriptor, self.descriptor = self.descriptor, None
        if descriptor is not None:
            os.close(descriptor)


@dataclass(frozen=True, slots=True)
class Process:
    """One process. Two are equal only if they began with the same pid at the same time."""

    pid: int
    start_ticks: int
    name: str = field(default="", compare=False)
    parent: int = field(default=0, compare=False)
    has_terminal: bool = field(default=False, compare=False)
    in_own_job: bool = field(default=False, compare=False)  # its group is not its session's first
    pin: Pin | None = field(default=None, compare=False, repr=False)  # the census opens and closes

    def __hash__(self) -> int:
        return self.pid

    def is_alive(self) -> bool:
        return (self.pin is not None and self.pin.holds()) or find_process(self.pid) == self

    @contextmanager
    def pidfd(self) -> Iterator[int]:
        """Raises ProcessLookupError if this very process is gone."""
        descriptor = os.pidfd_open(self.pid)
        try:
            if not self.is_alive():
                raise ProcessLookupError(self.pid)
            yield descriptor
        finally:
            os.close(descriptor)

    def send_signal(self, number: int) -> None:
        with self.pidfd() as descriptor:
            signal.pidfd_send_signal(descriptor, number)

    def has_open(self, path_part: str) -> bool:
        """Anywhere in the path, since a chroot's own folder shows before it."""
        with suppress(OSError):
            for link in Path(f"/proc/{self.pid}/fd").iterdir():
                with suppress(OSError):
                    if path_part in str(link.readlink()):
                        return True
        return False

    def executable_name(self) -> str | None:
        try:
            return Path(f"/proc/{self.pid}/exe").readlink().name.removesuffix(" (deleted)")
        except OSError:
            return None


def read_proc_file(pid: int, name: str) -> str | None:
    try:
        descriptor = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
        try:
            return os.read(descriptor, 1 << 16).decode(errors="replace")
        finally:
            os.close(descriptor)
    except OSError:
        return None


def find_process(pid: int) -> Process | None:
    """The live process with that pid, if any."""
    stat = read_proc_file(pid, "stat")
    if not stat:
        return None
    head, _, tail = stat.rpartition(") ")
    fields = tail.split()
    state, parent, group, session, terminal = fields[:5]
    threads, started = fields[17], fields[19]
    # A process whose first thread has exited shows as a zombie while its other threads run on.
    if state in "ZX" and int(threads) <= 1:
        return None
    name = head.partition("(")[2]
    return Process(pid, int(started), name, int(parent), terminal != "0", group != session)


def ancestry(process: Process) -> Iterator[Process]:
    """The process, its parent, and so on up."""
    current: Process | None = process
    while current is not None:
        yield current
        parent = find_process(current.parent)
        current = parent if parent and parent.start_ticks <= current.start_ticks else None


def peer_of(connection: socket.socket) -> tuple[Process | None, int]:
    """The process and user at the other end of a Unix socket, as the kernel knows them."""
    credentials = struct.Struct("iII")
    raw = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size)
    pid, uid, _ = credentials.unpack(raw)
    return find_process(pid), uid


def resident_bytes(pid: int) -> int | None:
    pages = read_proc_file(pid, "statm")
    return int(pages.split()[1]) * os.sysconf("SC_PAGE_SIZE") if pages else None


def in_host_pid_namespace() -> bool:
    return Path("/proc/self/ns/pid").stat().st_ino == _HOST_PID_NAMESPACE


def sees_cgroup_of_init() -> bool:
    """From a private cgroup namespace, the path of every process outside it climbs."""
    return ":/.." not in (read_proc_file(1, "cgroup") or "")


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
