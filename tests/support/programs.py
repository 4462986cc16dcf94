"""Tenants for the end-to-end tests. Each runs in a process of its own and says when it is ready."""

import sys

from gpuwarden.load.cuda import Cuda

US = 1_000
MS = 1_000_000
MIB = 1 << 20


def open_gpu(device: int = 0, per_thread: bool = False) -> tuple[Cuda, int]:
    cuda = Cuda(per_thread=per_thread)
    cuda.use_device(device)
    return cuda, cuda.kernel()


def busy(kernel_ns: int = MS, depth: int = 4, device: int = 0) -> None:
    """Launch `depth` kernels, wait for them, and go on for ever."""
    cuda, spin = open_gpu(device)
    print("ready")
    while True:
        for _ in range(depth):
            cuda.launch(spin, kernel_ns)
        cuda.synchronize()


def allocator(device: int = 0) -> None:
    """Hold a context, and allocate as many MiB as each line of input says. `free` frees all."""
    cuda, _ = open_gpu(device)
    held = []
    print("ready")
    for line in sys.stdin:
        if line.strip() == "free":
            while held:
                cuda.free(held.pop())
        else:
            held.append(cuda.allocate(int(line) * MIB))
        print("done")


def spins_for_ever() -> None:
    """Launch a kernel that never ends, then echo input."""
    cuda, _ = open_gpu()
    cuda.launch(cuda.kernel("wait_flag"), 1)
    for line in sys.stdin:
        print(line.strip())


def python_call(function, *arguments) -> list[str]:
    """A command that prints its pid, then calls a top-level function with `repr`-able arguments."""
    source = function.__code__.co_filename
    call = f"runpy.run_path({source!r})[{function.__name__!r}](*{arguments!r})"
    return [sys.executable, "-u", "-c", f"import os, runpy; print(os.getpid()); {call}"]
