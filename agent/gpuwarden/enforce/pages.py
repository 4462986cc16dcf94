"""Makes the memory that the agent shares with shims."""

import fcntl
import mmap
import os
import socket
from contextlib import ExitStack
from ctypes import Structure, sizeof

from gpuwarden.enforce import contract
from gpuwarden.enforce.counters_page import CountersPage
from gpuwarden.enforce.limits_page import LimitsPage
from gpuwarden.enforce.members import Members
from gpuwarden.host.procfs import Process

_F_SEAL_FUTURE_WRITE = 0x10


def shared_memory(name: str, layout: type[Structure], seals: int = 0) -> tuple[int, mmap.mmap]:
    """Its size is sealed, so that a tenant cannot make the agent's reads fault."""
    descriptor = os.memfd_create(name, os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    try:
        os.ftruncate(descriptor, sizeof(layout))
        memory = mmap.mmap(descriptor, sizeof(layout))
        fixed = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL
        fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, fixed | seals)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor, memory


class Pages:
    """A tenant's limits, which the agent writes, its counters, which shims do, and its bell."""

    def __init__(self, burst: float) -> None:
        with ExitStack() as stack:
            # The seal leaves our own mapping as the only way to write, even for a root tenant.
            limits_fd, limits = shared_memory(
                contract.LIMITS_NAME, contract.Limits, _F_SEAL_FUTURE_WRITE
            )
            stack.callback(os.close, limits_fd)
            counters_fd, counters = shared_memory(contract.COUNTERS_NAME, contract.Counters)
            stack.callback(os.close, counters_fd)
            # Unlike a datagram socket, this kind cannot be pointed at another address.
            ends = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            bell, clapper = (stack.enter_context(end).fileno() for end in ends)
            self._descriptors = stack.pop_all()
        self.for_shims = (limits_fd, counters_fd, clapper)
        self.for_scheduler = (counters_fd, bell)
        self.limits = LimitsPage(contract.Limits.from_buffer(limits), burst)
        self.members = Members(contract.Limits.from_buffer(limits))
        self.counters = CountersPage(contract.Counters.from_buffer(counters))

    def open_slot(self, number: int, process: Process) -> None:
        for gpu in self.limits.published:
            self.clear_slot(gpu, number)
        self.limits.count_slot(number)
        # Before any reading, since a program may look for itself as soon as it has a context.
        self.members.name(process, {process})

    def leave_slot(self, process: Process) -> None:
        self.members.name(process, set())

    def clear_slot(self, gpu: int, number: int) -> None:
        self.counters.clear_slot(gpu, number)
        self.limits.set_overhead(gpu, number, 0, reading=None)
        self.limits.set_off_card(gpu, number, is_off=False)
        self.limits.clear_order(gpu, number)

    def close(self) -> None:
        del self.limits, self.members, self.counters  # A mapping goes with the last view of it.
        self._descriptors.close()
