"""Processes as /proc shows them, and signals that cannot reach a process that reused a pid.

None and False mean that something is gone, or is not ours to see. Any other error is raised.
"""

import errno
import os
import re
import select
import signal
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

_HOST_PID_NAMESPACE = 0xEFFFFFFC  # the kernel's PROC_PID_INIT_INO
_NOT_SHOWN = (FileNotFoundError, ProcessLookupError, PermissionError)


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
    pin: Pin | None = field(
        default=None, compare=False, repr=False
    )  # the process table opens and closes

    def __hash__(self) -> int:
        return self.pid

    def is_alive(self) -> bool:
        """False only if it is known to be gone, so that an error makes nobody forget it."""
        try:
            if self.pin is not None and self.pin.descriptor is not None:
                return self.pin.holds()
            return find_process(self.pid) == self
        except OSError:
            return True

    @contextmanager
    def pidfd(self) -> Iterator[int]:
        """Raises ProcessLookupError if this very process is gone. A pinned one opens nothing."""
        if self.pin is not None and self.pin.descriptor is not None:
            if not self.is_alive():
                raise ProcessLookupError(self.pid)
            yield self.pin.descriptor
            return
        descriptor = os.pidfd_open(self.pid)
        try:
            if find_process(self.pid) != self:
                raise ProcessLookupError(self.pid)
            yield descriptor
        finally:
            os.close(descriptor)

    def send_signal(self, number: int) -> None:
        with self.pidfd() as descriptor:
            signal.pidfd_send_signal(descriptor, number)

    def has_open(self, path_part: str) -> bool:
        """Anywhere in the path, since a chroot's own folder shows before it."""
        with suppress(*_NOT_SHOWN):
            return any(
                path_part in _target(link) for link in Path(f"/proc/{self.pid}/fd").iterdir()
            )
        return False

    def executable_name(self) -> str | None:
        name = _target(Path(f"/proc/{self.pid}/exe")).rpartition("/")[2]
        return os.fsencode(name).decode(errors="replace").removesuffix(" (deleted)") or None


def _target(link: Path) -> str:
    try:
        return str(link.readlink())
    except OSError as error:
        # No path that we look for is too long to show, and a process must not hide behind one.
        if isinstance(error, _NOT_SHOWN) or error.errno == errno.ENAMETOOLONG:
            return ""
        raise


def read_proc_bytes(pid: int, name: str) -> bytes | None:
    try:
        descriptor = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
        try:
            return os.read(descriptor, 1 << 16)
        finally:
            os.close(descriptor)
    except _NOT_SHOWN:
        return None


def read_proc_file(pid: int, name: str) -> str | None:
    raw = read_proc_bytes(pid, name)
    return None if raw is None else raw.decode(errors="replace")


def mount_table() -> list[tuple[Path, str]]:
    """Each mount point, which may be any bytes, and its file system's type."""

    def unescaped(text: bytes) -> str:
        return os.fsdecode(re.sub(rb"\\([0-3][0-7]{2})", lambda m: bytes([int(m[1], 8)]), text))

    rows = (line.split(b" ") for line in Path("/proc/self/mounts").read_bytes().split(b"\n")[:-1])
    return [(Path(unescaped(row[1])), unescaped(row[2])) for row in rows]


def find_process(pid: int) -> Process | None:
    """The live process with that pid, if any."""
    stat = read_proc_file(pid, "stat")
    if not stat:
        return None
    head, _, tail = stat.rpartition(") ")
    fields = tail.split(maxsplit=20)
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
    """None if it is unknown, for whatever cause."""
    try:
        pages = read_proc_file(pid, "statm")
    except OSError:
        return None
    return int(pages.split()[1]) * os.sysconf("SC_PAGE_SIZE") if pages else None


def in_host_pid_namespace() -> bool:
    return Path("/proc/self/ns/pid").stat().st_ino == _HOST_PID_NAMESPACE


def sees_cgroup_of_init() -> bool:
    """From a private cgroup namespace, the path of every process outside it climbs."""
    return ":/.." not in (read_proc_file(1, "cgroup") or "")


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
