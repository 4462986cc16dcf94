"""Words of host memory that a stream waits on and writes."""

import ctypes
import mmap
import os
import platform
import struct
from ctypes import byref, c_size_t, c_uint64, c_void_p
from pathlib import Path

WAIT, WRITE = 1, 2
GEQ, EQ = 0, 1
_PORTABLE_DEVICE_MAP = 3
_FUTEX_WAKE = 1
_SYS_FUTEX = {"x86_64": 202, "aarch64": 98}[platform.machine()]


class Words:
    """The second page of a file, or else a page of private memory."""

    def __init__(self, path: str | None = None) -> None:
        if path is None:
            self._page = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE)
        else:
            with Path(path).open("r+b") as file:
                os.truncate(file.fileno(), 2 * mmap.PAGESIZE)
                self._page = mmap.mmap(file.fileno(), mmap.PAGESIZE, offset=mmap.PAGESIZE)
        self.values = (ctypes.c_uint32 * 8).from_buffer(self._page)
        self.host = c_void_p(ctypes.addressof(self.values))

    def register(self, cuda) -> int:
        """Return the device's address of the first word."""
        device = c_uint64()
        cuda.call("cuMemHostRegister_v2", self.host, c_size_t(mmap.PAGESIZE), _PORTABLE_DEVICE_MAP)
        cuda.call("cuMemHostGetDevicePointer_v2", byref(device), self.host, 0)
        return device.value

    def wake(self) -> int:
        """Wake whoever sleeps on the first word, and return how many did."""
        return ctypes.CDLL(None).syscall(_SYS_FUTEX, self.host, _FUTEX_WAKE, 1 << 30)


def batch(cuda, *operations: tuple[int, int, int, int], stream: int = 0) -> None:
    """Queue operations, each a type, an address, a value and flags."""
    packed = b"".join(struct.pack("iQQI20x", *operation) for operation in operations)
    cuda.call("cuStreamBatchMemOp_v2", c_void_p(stream), len(operations), packed, 0)
