"""Tenants whose bytes can be checked, on cards so small that swapping them is cheap."""

import os
import signal
import zlib

from gpuwarden.load.cuda import Cuda
from gpuwarden.sim import SimulatedGpu
from memory import calls
from memory.calls import MIB

CONTEXT_MIB = 8
ROOM_MIB = 100  # What is left beside the agent's margin. One tenant of BIG fits, and two do not.
BIG = 60
CARD = SimulatedGpu(256 + ROOM_MIB, context_mib=CONTEXT_MIB, contents=True)


def virtual(cuda: Cuda, size: int, piece: int = 4 * MIB) -> int:
    """As PyTorch's expandable segments are made."""
    address = calls.reserve_addresses(cuda, size)
    for offset in range(0, size, piece):
        handle = calls.create_handle(cuda, piece, shareable=True)
        calls.map_handle(cuda, address + offset, piece, handle)
        calls.release_handle(cuda, handle)
    calls.set_access(cuda, address, size)
    return address


ALLOCATORS = {
    "plain": Cuda.allocate,
    "pitched": lambda cuda, size: calls.allocate_pitched(cuda, 16_000, size // 16_384)[0],
    "pool": calls.allocate_async,
    "virtual": virtual,
}


class Data:
    """Memory filled with random bytes, in pieces of 4 MiB."""

    def __init__(self, cuda: Cuda) -> None:
        self._cuda, self.sums = cuda, {}

    def add(self, mib: int, route: str = "plain", piece: int = 4) -> int:
        """Returns the last piece's address."""
        for _ in range(mib // piece):
            address, data = ALLOCATORS[route](self._cuda, piece * MIB), os.urandom(MIB // 4)
            self._cuda.write(address, data := data * 4 * piece)
            self.sums[address, len(data)] = zlib.crc32(data)
        return address

    def is_intact(self) -> bool:
        return bool(self.sums) and all(
            zlib.crc32(self._cuda.read(*place)) == total for place, total in self.sums.items()
        )


def end(remote) -> None:
    if remote.job.process.returncode is None:  # Unreaped, so the group's id is still its own.
        os.killpg(remote.job.process.pid, signal.SIGKILL)
        remote.job.process.wait()
