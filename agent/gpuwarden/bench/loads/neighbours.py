"""Noisy neighbours. Each leans on one resource, and needs only the driver."""

import ctypes
import time
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path

from gpuwarden.bench.loads.driver import open_device
from gpuwarden.bench.loads.loops import ClosedLoop, Settings
from gpuwarden.load.cuda import Cuda
from gpuwarden.text import MIB

MULTIPROCESSOR_COUNT = 16
THREADS = 256
KERNELS_A_BURST = 4
BLOCKS_PER_MULTIPROCESSOR = 8
SIMULATED_BURST_NS = 2_000_000
PTX = Path(__file__).with_suffix(".ptx")


def blocks_to_fill(cuda: Cuda) -> int:
    count = c_int()
    cuda.call("cuDeviceGetAttribute", byref(count), MULTIPROCESSOR_COUNT, 0)
    return count.value * BLOCKS_PER_MULTIPROCESSOR


class Neighbour(ClosedLoop):
    """Works for `strength` percent of the time, in bursts of a few milliseconds."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.cuda, self._spin, self.stream = open_device()
        self.simulated: bool = settings["simulated"]
        self._idle_per_busy: float = 100 / settings["strength"] - 1

    def burst(self) -> float:
        raise NotImplementedError

    def step(self) -> float:
        began = time.monotonic()
        units = self.burst()
        # The simulator gives no time to copies, or to kernels that it does not know.
        if self.simulated:
            self.cuda.launch(self._spin, SIMULATED_BURST_NS, stream=self.stream)
        self.cuda.synchronize_stream(self.stream)
        if self._idle_per_busy:
            time.sleep((time.monotonic() - began) * self._idle_per_busy)
        return units


class WholeCard(Neighbour):
    """Its kernel has blocks for every multiprocessor."""

    kernel_name: str
    buffer_bytes: int

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._kernel = self.cuda.kernel(self.kernel_name, PTX.read_text())
        self.blocks = blocks_to_fill(self.cuda)
        self._buffer = self.cuda.allocate(self.buffer_bytes)

    def launch(self, size: int) -> None:
        for _ in range(KERNELS_A_BURST):
            self.cuda.launch(
                self._kernel,
                self._buffer,
                size,
                stream=self.stream,
                blocks=self.blocks,
                threads=THREADS,
            )


class Compute(WholeCard):
    unit = "TFLOP"
    kernel_name, buffer_bytes = "multiply", 4
    rounds, operations_a_round = 10_000, 8

    def burst(self) -> float:
        self.launch(self.rounds)
        return (
            KERNELS_A_BURST * self.blocks * THREADS * self.rounds * self.operations_a_round / 1e12
        )


class Bandwidth(WholeCard):
    unit = "GB"
    kernel_name, buffer_bytes = "sweep", 1024 * MIB  # Far more than the cache.

    def burst(self) -> float:
        self.launch(self.buffer_bytes)
        return KERNELS_A_BURST * 2 * self.buffer_bytes / 1e9


class Pcie(Neighbour):
    unit = "GB"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._size = c_size_t(4096 if self.simulated else 64 * MIB)
        self._device = c_uint64(self.cuda.allocate(self._size.value))
        self._host: object
        if self.simulated:  # It has no pinned memory.
            self._host = ctypes.create_string_buffer(self._size.value)
        else:
            self._host = pinned = c_void_p()
            self.cuda.call("cuMemAllocHost_v2", byref(pinned), self._size)

    def burst(self) -> float:
        self.cuda.call("cuMemcpyHtoD_v2", self._device, self._host, self._size)
        self.cuda.call("cuMemcpyDtoH_v2", self._host, self._device, self._size)
        return 2 * self._size.value / 1e9
