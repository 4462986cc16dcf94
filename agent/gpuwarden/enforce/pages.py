"""The memory that a tenant's shims share with the agent. Mirrors native/include/contract.h."""

import fcntl
import mmap
import os
import struct
from uuid import UUID

from gpuwarden.control.model import Ledger, Turn

CONTRACT_VERSION = 1
WELCOME = struct.pack("II", 0x44575047, CONTRACT_VERSION)
MAX_GPUS = 32

# Sizes and offsets, in 64-bit words.
_HEADER = 16
_GPU_LIMITS = 16
_GPU_LEDGER = 16 + 2048
_LIMITED, _BURST, _QUEUE = range(3)
_TURN, _PERIOD = 2, 3

_WHOLE = 1_000_000
_FRACTION_BITS = 20
_STRICT = 1 << 60
_NANOSECONDS = 1e9
_F_SEAL_FUTURE_WRITE = 0x10


def _shared_memory(name: str, words: int, seals: int) -> tuple[int, mmap.mmap]:
    """Its size is sealed, so that a tenant cannot make the agent's reads fault."""
    descriptor = os.memfd_create(name, os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    try:
        os.ftruncate(descriptor, words * 8)
        memory = mmap.mmap(descriptor, words * 8)
        fixed = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL
        fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, fixed | seals)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor, memory


def _pack_turn(rate: float, turn: Turn) -> int:
    fractions = (max(rate, 1 / _WHOLE), turn.start, turn.length)
    word = sum(round(part * _WHOLE) << (_FRACTION_BITS * i) for i, part in enumerate(fractions))
    return word | _STRICT if turn.strict else word


class Pages:
    def __init__(self, burst: float, queue: float) -> None:
        # The seal leaves our own mapping as the only way to write, even for a root tenant.
        limits_fd, self._limits = _shared_memory(
            "gpuwarden-limits", _HEADER + MAX_GPUS * _GPU_LIMITS, _F_SEAL_FUTURE_WRITE
        )
        try:
            ledger_fd, self._ledger = _shared_memory("gpuwarden-ledger", MAX_GPUS * _GPU_LEDGER, 0)
        except OSError:
            os.close(limits_fd)
            raise
        self.descriptors = (limits_fd, ledger_fd)
        self._words = memoryview(self._limits).cast("Q")
        self._words[_BURST] = round(burst * _NANOSECONDS)
        self._words[_QUEUE] = round(queue * _NANOSECONDS)
        self._named: set[int] = set()
        self._limited: set[int] = set()

    def publish(self, slot: int, uuid: str, rate: float | None, turn: Turn, period: float) -> None:
        base = _HEADER + slot * _GPU_LIMITS
        if slot not in self._named:
            self._limits[base * 8 : base * 8 + 16] = UUID(uuid.removeprefix("GPU-")).bytes
            self._named.add(slot)
        self._words[base + _PERIOD] = round(period * _NANOSECONDS)
        self._words[base + _TURN] = 0 if rate is None else _pack_turn(rate, turn)
        if rate is None:
            self._limited.discard(slot)
        else:
            self._limited.add(slot)
        self._words[_LIMITED] = bool(self._limited)

    def ledger(self, slot: int) -> Ledger:
        counters = struct.unpack_from("4Q", self._ledger, slot * _GPU_LEDGER * 8)
        return Ledger(*(counter / _NANOSECONDS for counter in counters))

    def close(self) -> None:
        self._words.release()
        self._limits.close()
        self._ledger.close()
        for descriptor in self.descriptors:
            os.close(descriptor)
