"""Tenants shaped like real programs, each of which counts the work that it completes.

    counter = Counter(tmp_path / "tune")
    rig.run("--cores 30", loads.run, "tune", counter.path).line()
    settling.measure(lambda: [counter.seconds()], 2)  # percent of the card

They launch fewer and longer kernels than the real ones, and sleep where those compute.
"""

import ctypes
import mmap
import os
import random
import time
from ctypes import c_size_t, c_uint64, c_void_p
from pathlib import Path

from gpuwarden.load.loads import LOADS as BUILT_IN
from programs import MIB, MS, US, open_gpu
from sim.green import green_context, green_stream

COPY_NS = (1024 * MIB) // 1400  # at the simulator's 1,400 GB/s
FILL_NS = COPY_NS // 2


class Counter:
    """Completed work, in a file, so that it can be read while the tenant is stopped."""

    def __init__(self, path: Path | str) -> None:
        self.path = str(path)
        with Path(path).open("a+b") as file:
            os.truncate(file.fileno(), 8)
            self.nanoseconds = c_uint64.from_buffer(mmap.mmap(file.fileno(), 8))

    def seconds(self) -> float:
        return self.nanoseconds.value / 1e9


class Host:
    """Stands for computing on the CPU. Time spent held in the driver is not made up."""

    def __init__(self) -> None:
        self._overslept_ns = 0

    def compute(self, nanoseconds: int) -> None:
        began, owed = time.monotonic_ns(), nanoseconds - self._overslept_ns
        if owed > 0:
            time.sleep(owed / 1e9)
        # Bounded, or a paused tenant would make up its pause.
        self._overslept_ns = min(time.monotonic_ns() - began - owed, MS)


def launch_layers(cuda, spin, stream, layers: int, kernels_ns: list[int]) -> int:
    """A kernel's grid grows with its length, as a real one's does."""
    for length in kernels_ns * layers:
        cuda.launch(spin, length, stream=stream, blocks=length // US)
    return layers * sum(kernels_ns)


def tune(cuda, spin, stream):
    """Fine-tuning on batches of changing length: steps of 20 to 80 ms, with one wait each."""
    lengths, host = random.Random(0), Host()
    yield 0
    while True:
        scale = lengths.randint(4, 16) * US
        host.compute(300 * US)
        work = launch_layers(cuda, spin, stream, 24, [10 * scale, 50 * scale, 150 * scale])
        cuda.synchronize_stream(stream)
        yield work


def vision(cuda, spin, stream):
    """Steps of 48 ms, each on a batch that is copied from pinned memory."""
    pinned = mmap.mmap(-1, 16 * MIB)
    host, size = c_void_p(ctypes.addressof(c_uint64.from_buffer(pinned))), c_size_t(len(pinned))
    cuda.call("cuMemHostRegister_v2", host, size, 0)
    batch = c_uint64(cuda.allocate(len(pinned)))
    yield 0
    while True:
        cuda.call("cuMemcpyHtoDAsync_v2", batch, host, size, c_void_p(stream))
        work = launch_layers(cuda, spin, stream, 24, [200 * US, 600 * US, 1200 * US])
        cuda.synchronize_stream(stream)
        yield work


def decoder(cuda, spin, stream):
    """Eager generation, bound by launches: a token takes 20 ms, and 11 of them on the card."""
    host = Host()
    yield 0
    while True:
        work = 0
        for _ in range(28):
            host.compute(620 * US)
            work += launch_layers(cuda, spin, stream, 1, [130 * US, 260 * US])
        for _ in range(4):  # Choosing the token, and whether to stop, reads results back.
            cuda.synchronize_stream(stream)
            host.compute(300 * US)
            work += launch_layers(cuda, spin, stream, 1, [20 * US])
        cuda.synchronize_stream(stream)
        yield work


def bursty(cuda, spin, stream):
    """150 ms of kernels, then 150 ms of rest."""
    yield 0
    while True:
        work = launch_layers(cuda, spin, stream, 150, [MS])
        cuda.synchronize_stream(stream)
        yield work
        time.sleep(0.15)


def copy(cuda, _, stream):
    """Copies of 1 GiB within the card, and no launch."""
    size = 1024 * MIB
    source, target = (c_uint64(cuda.allocate(size)) for _ in range(2))
    yield 0
    while True:
        for _ in range(40):
            cuda.call("cuMemcpyDtoDAsync_v2", target, source, c_size_t(size), c_void_p(stream))
        cuda.synchronize_stream(stream)
        yield 40 * COPY_NS


def fill(cuda, _, stream):
    """Memsets of 1 GiB, and no launch."""
    size = 1024 * MIB
    target = c_uint64(cuda.allocate(size))
    yield 0
    while True:
        for _ in range(20):
            cuda.call("cuMemsetD8Async", target, 0, c_size_t(size), c_void_p(stream))
        cuda.synchronize_stream(stream)
        yield 20 * FILL_NS


def green(cuda, spin, _):
    """Kernels on a stream of a green context, which is never the current one."""
    stream = green_stream(cuda, green_context(cuda))
    yield 0
    while True:
        work = launch_layers(cuda, spin, stream, 10, [MS])
        cuda.synchronize_stream(stream)
        yield work


def uneven(cuda, spin, stream):
    """One kernel with one grid, whose length depends on its argument."""
    lengths = ([US] * 30 + [15 * MS]) * 4
    yield 0
    while True:
        for length in lengths:
            cuda.launch(spin, length, stream=stream)
        cuda.synchronize_stream(stream)
        yield sum(lengths)


# Each yields once when it is set up, and then the nanoseconds of work completed since.
SHAPED = (tune, vision, decoder, bursty, copy, fill, green, uneven)
LOADS = BUILT_IN | {load.__name__: load for load in SHAPED}


def run(name: str, counter_path: str | None = None) -> None:
    """Say "ready", and run a load for ever."""
    completed = Counter(counter_path).nanoseconds if counter_path else c_uint64()
    cuda, spin = open_gpu()
    steps = LOADS[name](cuda, spin, cuda.create_stream())
    next(steps)
    print("ready")
    for work in steps:
        completed.value += work
