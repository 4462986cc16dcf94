"""Looking at, waiting for and signalling the processes that the benchmark started."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gpuwarden.errors import UserError

# Fields of /proc/PID/stat, counted from the one after the command's name.
STATE, PARENT, USER_TICKS, SYSTEM_TICKS, START_TIME = 0, 1, 11, 12, 19


class BenchError(UserError):
    """A measurement could not be made."""


class UnavailableError(BenchError):
    """What a measurement is about is not installed."""


def wait_until(condition: Callable[[], object], timeout: float, interval: float = 0.005) -> bool:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(interval)
    return True


def sleep_until(moment: float) -> None:
    time.sleep(max(0.0, moment - time.monotonic()))


def monotonic_from_unix(seconds: float) -> float:
    # Another thread may run between two clock reads, which can only make the offset larger.
    offset = min(-time.monotonic() + time.time() for _ in range(3))
    return seconds - offset


def last_lines(log: Path, count: int = 6) -> str:
    return " / ".join(log.read_text(errors="replace").strip().splitlines()[-count:])


def read_stat(pid: int) -> list[str]:
    try:
        return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
    except OSError:
        return []


class Process:
    """A pid together with its start time, so that a reused pid is never signalled."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        stat = read_stat(pid)
        self._start_time = stat[START_TIME] if stat else None

    def _state(self) -> str | None:
        stat = read_stat(self.pid)
        return stat[STATE] if stat and stat[START_TIME] == self._start_time else None

    def is_alive(self) -> bool:
        return self._state() not in (None, "Z", "X")

    def is_stopped(self) -> bool:
        return self._state() == "T"

    def signal(self, number: int) -> None:
        if self.is_alive():
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def children(self) -> list["Process"]:
        if not self.is_alive():
            return []
        pids = [int(path.name) for path in Path("/proc").iterdir() if path.name.isdigit()]
        stats = {pid: read_stat(pid) for pid in pids}
        return [Process(pid) for pid, s in stats.items() if s and int(s[PARENT]) == self.pid]

    def descendants(self) -> list["Process"]:
        return [each for child in self.children() for each in (child, *child.descendants())]

    def cpu_seconds(self) -> float:
        """Time on a CPU, all threads together, those that have ended included."""
        try:
            # The clock that clock_getcpuclockid(3) names: nanoseconds, where stat has 10 ms ticks.
            return time.clock_gettime((~self.pid << 3) | 2)
        except OSError:
            if not (stat := read_stat(self.pid)):
                raise BenchError(f"process {self.pid} ended while it was measured") from None
            return (int(stat[USER_TICKS]) + int(stat[SYSTEM_TICKS])) / os.sysconf("SC_CLK_TCK")

    def has_loaded(self, library: str) -> bool:
        return library in Path(f"/proc/{self.pid}/maps").read_text(errors="replace")

    def resident_bytes(self) -> int:
        pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE")
