"""What a process costs, as /proc shows it."""

import ctypes
import time
from pathlib import Path


def cpu_seconds(pid: int) -> float:
    """Of all its threads, past and present. /proc's own figure is only in ticks of 10 ms."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise ProcessLookupError(pid)
    return time.clock_gettime(clock.value)


def status(pid: int, key: str) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    for line in lines:
        if line.startswith(f"{key}:"):
            return int(line.split()[1])
    raise ProcessLookupError(pid)  # One that is exiting shows no memory.


def footprint(*pids: int) -> dict[str, float]:
    """Memory is in MiB."""
    return {
        "memory": sum(status(pid, "VmRSS") for pid in pids) / 1024,
        "anonymous memory": sum(status(pid, "RssAnon") for pid in pids) / 1024,
        "descriptors": sum(len(list(Path(f"/proc/{pid}/fd").iterdir())) for pid in pids),
        "threads": sum(status(pid, "Threads") for pid in pids),
    }
