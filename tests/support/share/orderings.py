"""Programs whose streams and threads depend on each other in ways that a fence could upset."""

import os
import threading
import time
from contextlib import suppress
from ctypes import c_size_t, c_uint64, create_string_buffer

from gpuwarden.load.cuda import CudaError
from programs import MS, US, busy, open_gpu


def legacy_beside_blocking():
    cuda, spin = open_gpu()
    stream = cuda.create_stream(blocking=True)
    print("ready")
    while True:
        for _ in range(3):
            cuda.launch(spin, 20 * US, blocks=4)
            for _ in range(30):
                cuda.launch(spin, MS, stream=stream)
        cuda.synchronize()


def many_streams():
    cuda, spin = open_gpu()
    streams = [cuda.create_stream() for _ in range(80)]
    print("ready")
    while True:
        for stream in streams:
            cuda.launch(spin, MS, stream=stream)
        cuda.synchronize()


def waits_while_another_thread_launches():
    cuda, spin = open_gpu()

    def feed():
        cuda.use_device(0)
        events = [cuda.create_event(1) for _ in range(2)]
        while True:
            for _ in range(20):
                cuda.launch(spin, MS)
            cuda.record(events[0])
            events.reverse()
            while not cuda.event_done(events[0]):
                time.sleep(0.002)

    threading.Thread(target=feed, daemon=True).start()
    print("ready")
    time.sleep(0.5)
    cuda.synchronize()
    print("returned")


def faults_and_stays():
    """As a notebook does, which hears of the fault from a copy."""
    cuda, _ = open_gpu()
    address = cuda.allocate(4096)
    cuda.launch(cuda.kernel("fault"), 5 * MS)
    with suppress(CudaError):
        cuda.call("cuMemcpyDtoH_v2", create_string_buffer(8), c_uint64(address), c_size_t(8))
    time.sleep(99)


def busy_beside_a_fault():
    if not os.fork():
        faults_and_stays()
    busy()
