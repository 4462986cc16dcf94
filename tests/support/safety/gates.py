"""A tenant's gate, as seen from outside it or from within."""

import mmap
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gpuwarden.enforce.contract import COUNTERS_NAME, Counters
from gpuwarden.host.procfs import find_process
from rig import is_stopped
from waiting import eventually


def counters_of(pid: int) -> Counters:
    """Those that were last worked, since its shim keeps an earlier agent's too."""
    pages = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            if COUNTERS_NAME in str(link.readlink()):
                with link.open("r+b") as file:
                    pages.append(Counters.from_buffer(mmap.mmap(file.fileno(), 0)))
    return max(pages, key=lambda page: page.beat)


def waits_at_shut_fence(counters: Counters, gpu: int = 0) -> bool:
    gate = counters.gates[gpu]
    streams = gate.streams[: gate.streams_used]
    return bool(gate.shut) and any(each.owner and each.passed != each.begun for each in streams)


def stop_when(pid: int, condition: Callable[[], bool]) -> None:
    """Leave a process stopped at an instant when the condition holds."""
    process = find_process(pid)

    def caught() -> bool:
        if not condition():
            return False
        process.send_signal(signal.SIGSTOP)
        eventually(lambda: is_stopped(pid), every=0.001)
        if condition():
            return True
        process.send_signal(signal.SIGCONT)
        return False

    eventually(caught, every=0.003)
