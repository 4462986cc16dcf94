"""A card's compute processes in one call.

pynvml's wrapper asks for their number first, and then copies each entry field by field in Python.
The list is read on every tick and glance, so on a crowded card that copy shows.
"""

import ctypes
import struct
from typing import Any, NamedTuple

import pynvml

CALL = "nvmlDeviceGetComputeRunningProcesses_v3"
ENTRY = struct.Struct("IQII")  # nvmlProcessInfo_t
SIZE_UNKNOWN = 2**64 - 1
SPARE_ROOM = 8
TRIES = 3  # Processes can arrive between one call and the next.


class Listed(NamedTuple):
    """Spelt as in pynvml, whose entries for the other lists are mixed with these."""

    pid: int
    usedGpuMemory: int | None
    gpuInstanceId: int
    computeInstanceId: int


class ComputeList:
    def __init__(self) -> None:
        self._room = SPARE_ROOM

    def read(self, handle: Any) -> list[Listed]:
        """Raises NVMLError, as pynvml would."""
        call = pynvml._nvmlGetFunctionPointer(CALL)
        for _ in range(TRIES):
            count = ctypes.c_uint(self._room)
            entries = ctypes.create_string_buffer(self._room * ENTRY.size)
            status = call(handle, ctypes.byref(count), entries)
            if status != pynvml.NVML_ERROR_INSUFFICIENT_SIZE:
                break
            if count.value > self._room:  # or a sick driver would grow it without end
                self._room = count.value + SPARE_ROOM
        if status != pynvml.NVML_SUCCESS:
            raise pynvml.NVMLError(status)
        return [
            Listed(pid, None if size == SIZE_UNKNOWN else size, *ids)
            for pid, size, *ids in ENTRY.iter_unpack(entries.raw[: count.value * ENTRY.size])
        ]
