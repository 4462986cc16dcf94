"""Tenants that launch in unusual ways."""

import ctypes
import os
import subprocess
import threading
import time

from gpuwarden.load.cuda import Cuda
from programs import MS, US, busy, open_gpu, python_call


def launch_by(api: str, per_thread: bool) -> None:
    cuda, spin = open_gpu(per_thread=per_thread)
    stream = cuda.create_stream()
    cuda.begin_capture(stream)
    cuda.launch(spin, MS, stream=stream)
    graph = cuda.instantiate(cuda.end_capture(stream))
    print("ready")
    while True:
        for _ in range(20):
            if api == "graph":
                cuda.launch_graph(graph)
            else:
                cuda.launch(spin, MS, api=api)
        cuda.synchronize()


def launch_by_lookup(getter: str, version: int, flags: int) -> None:
    """As the CUDA runtime does: ask for the getter itself, and then through it for the launch."""
    cuda, spin = open_gpu()
    signature = [ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_uint64, ctypes.c_void_p]
    address = ctypes.cast(getattr(cuda.library, getter), ctypes.c_void_p)
    for name in (b"cuGetProcAddress", b"cuLaunchKernel"):
        get = ctypes.CFUNCTYPE(ctypes.c_int, *signature)(address.value)
        assert get(name, ctypes.byref(address), version, flags, None) == 0
    pointer, shape = ctypes.c_void_p, [ctypes.c_uint] * 7
    launch = ctypes.CFUNCTYPE(ctypes.c_int, pointer, *shape, *[pointer] * 3)(address.value)
    nanoseconds = ctypes.c_uint64(MS)
    parameters = (pointer * 1)(ctypes.addressof(nanoseconds))
    print("ready")
    while True:
        for _ in range(20):
            assert launch(spin, 1, 1, 1, 1, 1, 1, 0, None, parameters, None) == 0
        cuda.synchronize()


def many_threads(count: int, contexts: bool, per_thread: bool) -> None:
    cuda = Cuda(per_thread=per_thread)
    shared = cuda.use_device()

    def work() -> None:
        cuda.set_context(cuda.create_context() if contexts else shared)
        spin, stream = cuda.kernel(), 0 if per_thread else cuda.create_stream()
        while True:
            for _ in range(10):
                cuda.launch(spin, 700 * US, stream=stream)
            cuda.synchronize_stream(stream)

    threading.excepthook = lambda _: os._exit(1)
    for _ in range(count):
        threading.Thread(target=work).start()
    print("ready")
    threading.Event().wait()


def short_lived_streams() -> None:
    cuda, spin = open_gpu()
    print("ready")
    while True:
        streams = [cuda.create_stream() for _ in range(100)]
        for stream in streams:
            cuda.launch(spin, 2 * MS, stream=stream)
            cuda.synchronize_stream(stream)
        for stream in streams:
            cuda.destroy_stream(stream)


def resets_its_context() -> None:
    cuda = Cuda()
    print("ready")
    while True:
        cuda.use_device()
        spin = cuda.kernel()
        for _ in range(100):
            cuda.launch(spin, MS)
        cuda.synchronize()
        cuda.reset_device()


def many_processes(count: int) -> None:
    children = [subprocess.Popen(python_call(busy), stdout=subprocess.PIPE) for _ in range(count)]
    for child in children:
        child.stdout.readline()
        child.stdout.readline()
    print("ready")
    time.sleep(600)


def bursts(kernel_ns: int, rest: float) -> None:
    """Print how long each burst took."""
    cuda, spin = open_gpu()
    while True:
        began = time.monotonic()
        for _ in range(8):
            cuda.launch(spin, kernel_ns)
        cuda.synchronize()
        print(time.monotonic() - began)
        time.sleep(rest)


def launches_tiny_kernels() -> None:
    cuda, spin = open_gpu()
    print("ready")
    while True:
        for _ in range(2000):
            cuda.launch(spin, 100)
        cuda.synchronize()


def short_kernels_on_two_cards() -> None:
    """Long runs on the default stream, so that only the thread's context tells the cards apart."""
    cuda = Cuda()
    cards = [(cuda.use_device(number), cuda.kernel()) for number in (0, 1)]
    print("ready")
    while True:
        for context, spin in cards:
            cuda.set_context(context)
            for _ in range(500):
                cuda.launch(spin, 15 * US)
        for context, _ in cards:
            cuda.set_context(context)
            cuda.synchronize()


def cheap_then_costly() -> None:
    """One kernel whose cost depends on its argument, after a spell of cheap launches only."""
    cuda, spin = open_gpu()
    for _ in range(20_000):
        cuda.launch(spin, US)
    cuda.synchronize()
    print("ready")
    while True:
        cuda.launch(spin, 50 * US)
        cuda.launch(spin, 20 * MS)
        cuda.synchronize()
