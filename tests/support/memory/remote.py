"""A tenant that evaluates each line of its input, so that a test reads as one story."""

import ast
import ctypes
import sys

import pynvml

from gpuwarden.load.cuda import CaptureMode, Cuda, CudaError
from memory import calls, sharing, swapping, views
from memory.calls import MIB
from memory.routes import ROUTES
from sim.harness import refused

CONTEXT = 518
REFUSED = "CUDA_ERROR_OUT_OF_MEMORY"


def nvml_memory(index: int = 0) -> list[tuple[int, int]]:
    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    forms = (pynvml.nvmlDeviceGetMemoryInfo(handle, v) for v in (None, pynvml.nvmlMemory_v2))
    answers = [(m.free, m.total, m.used + getattr(m, "reserved", 0)) for m in forms]
    assert all(free + used == total for free, total, used in answers)
    return [(free // MIB, total // MIB) for free, total, _ in answers]


def nvml_processes() -> dict[int, int]:
    pynvml.nvmlInit()
    listed = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(0))
    return {process.pid: process.usedGpuMemory for process in listed}


def serve(device: int | None = 0, per_thread: bool = False) -> None:
    cuda, held = Cuda(per_thread=per_thread), []

    def take(mib: float, route: str = "plain") -> bool:
        held.append(ROUTES[route](cuda, int(mib * MIB)))
        return True

    def fill(mib: float, route: str = "plain") -> int:
        """Take pieces until one is refused, and count them."""
        before = len(held)
        with refused("OUT_OF_MEMORY"):
            while True:
                take(mib, route)
        return len(held) - before

    def give_back() -> None:
        while held:
            held.pop()()

    def work(seconds: float) -> None:
        """Keeps the card busy in the background."""
        cuda.launch(cuda.kernel(), int(seconds * 1e9))

    def info() -> tuple[int, int]:
        return tuple(size // MIB for size in cuda.memory_info())

    def total(device: int = 0) -> int:
        size = ctypes.c_size_t()
        cuda.call("cuDeviceTotalMem_v2", ctypes.byref(size), device)
        return size.value // MIB

    def allocate_unhooked(mib: int) -> int:
        """A front tells where the driver is, and dlvsym leads to the C library's own dlsym."""
        pointer = ctypes.c_void_p
        find = ctypes.CFUNCTYPE(pointer, pointer, ctypes.c_char_p, ctypes.c_char_p)
        libc = ctypes.CDLL("libc.so.6")
        dlsym = find(("dlvsym", libc))(libc._handle, b"dlsym", b"GLIBC_2.2.5")
        driver = ctypes.CFUNCTYPE(pointer)(("gpuwarden_real_library", cuda.library))()
        real = find(dlsym)(driver, b"cuMemAlloc_v2", None)
        address = ctypes.c_uint64()
        allocate = ctypes.CFUNCTYPE(ctypes.c_int, pointer, ctypes.c_size_t)(real)
        assert allocate(ctypes.addressof(address), mib * MIB) == 0
        return address.value

    names = vars(calls) | vars(sharing) | vars(views) | globals() | locals()
    names |= {"CaptureMode": CaptureMode, "data": swapping.Data(cuda)}
    if device is not None:
        cuda.use_device(device)
    print("ready")
    for line in sys.stdin:
        try:
            print(repr(eval(line, names)))
        except CudaError as error:
            print(repr(error.name))


class Remote:
    """Call it with an expression. A CUDA error comes back as its name."""

    def __init__(self, job) -> None:
        self.job, self.pid = job, job.pid
        assert job.line() == "ready"

    def __call__(self, expression: str):
        self.job.say(expression)
        return ast.literal_eval(self.job.line())

    def free(self) -> int:
        return self("info()")[0]
