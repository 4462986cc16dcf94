"""Builds card.c around the scheduler's own code, and runs tenants on it. Times are seconds."""

import functools
import os
import subprocess
import tempfile
from array import array
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from checkout import NATIVE

MS = 0.001
TICK = 0.01
QUANTUM, BURST = 0.02, 0.25
LOW, NORMAL, HIGH = range(3)
SOURCES = {"policy": ["policy.c"], "dispatch": ["policy.c", "dispatch.c", "meter.c"]}
SANITIZERS = ["-g", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]


class Kind(IntEnum):
    GATED = 0
    GROUP = 1
    PAUSED = 2  # only for dispatch, as is the next
    SCRIBBLER = 3  # it runs nothing, and writes garbage to its gate


@dataclass(frozen=True)
class Tenant:
    reservation: float = 0.0
    limit: float = 1.0
    weight: int = 1
    priority: int = NORMAL
    quantum: float = QUANTUM
    burst: float = BURST
    group: int = -1  # its place in the list
    kind: Kind = Kind.GATED
    batch: float = MS
    period: float = 0.0  # of its requests; with none, its queue is always full
    batches: int = 1  # in a request
    start: float = 0.0
    stop: float = 1e6
    runs_ahead: bool = False  # its host goes on queueing while it is held
    gap: float = 0.0  # if set, its host waits for each batch, and then takes so long

    @property
    def wanted(self) -> float:
        return min(self.batches * self.batch / self.period, 1) if self.period else 1

    def line(self) -> str:
        terms = self.reservation, self.limit, self.weight, self.priority, _ns(self.quantum)
        place = _ns(self.burst), self.group, int(self.kind)
        load = _ns(self.batch), _ns(self.period), self.batches, _ns(self.start), _ns(self.stop)
        return " ".join(map(str, (*terms, *place, *load, int(self.runs_ahead), _ns(self.gap))))


def scribbler(words: int, among: int, **terms) -> Tenant:
    """Before each pass it overwrites so many words, among so many at the start of its gate."""
    return Tenant(kind=Kind.SCRIBBLER, batches=words, batch=among / 1e9, **terms)


@dataclass(frozen=True)
class Outcome:
    """The work that one tenant completed."""

    totals: list[float]  # at each tick
    longest_wait: float

    def used(self, start: float, end: float) -> float:
        return self.totals[round(end / TICK)] - self.totals[round(start / TICK)]

    def share(self, start: float = 1.0, end: float | None = None) -> float:
        """By default, from when the credit that it began with has been spent."""
        end = end or (len(self.totals) - 1) * TICK
        return self.used(start, end) / (end - start)

    def windows(self, seconds: float, start: float = 0.0) -> list[float]:
        """Its share in every window of that length."""
        totals, ticks = self.totals[round(start / TICK) :], round(seconds / TICK)
        return [(b - a) / seconds for a, b in zip(totals, totals[ticks:], strict=False)]


def run(driver: str, tenants: list[Tenant], seconds: float, seed: int = 0) -> list[Outcome]:
    done = subprocess.run(
        [_program(driver), *map(str, (_ns(seconds), _ns(TICK), seed))],
        input="\n".join(tenant.line() for tenant in tenants).encode(),
        capture_output=True,
        timeout=60,
    )
    assert done.returncode == 0, done.stderr.decode()
    times = [ns / 1e9 for ns in array("q", done.stdout)]
    columns = (times[place :: len(tenants)] for place in range(len(tenants)))
    return [Outcome(column[:-1], column[-1]) for column in columns]


def _ns(seconds: float) -> int:
    return round(seconds * 1e9)


@functools.cache
def _folder() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory(prefix="virtual-card-")


@functools.cache
def _program(driver: str) -> Path:
    program, here = Path(_folder().name) / driver, Path(__file__).parent
    flags = ["-O1", "-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE"]
    flags += [f"-I{NATIVE}/include", f"-I{NATIVE}/sched"]
    if "libasan" in os.environ.get("LD_PRELOAD", ""):  # as under `make test-sanitized`
        flags += SANITIZERS
    sources = [here / "card.c", here / f"by_{driver}.c"]
    sources += [NATIVE / "sched" / name for name in SOURCES[driver]]
    subprocess.run(["cc", *flags, *sources, "-o", program], check=True)
    return program
