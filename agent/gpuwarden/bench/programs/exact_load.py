"""What the framework loads share. Their sums are whole, so no choice of kernel alters a result.

A load prepares unasked and reports `ready`. Commands, and the report that answers each: `digest`
(digest), `go` (running), `halt` (halted). While running, `work` reports carry stamps of
[time.monotonic(), steps completed so far].
"""

import hashlib
import sys
import time
from collections.abc import Callable
from typing import Any

from gpuwarden.bench.programs.channel import Channel

# 256 MiB of 32-bit cells, far more than the cache. Loads bound by memory do not reach the power
# limit, which would slow them alone and so flatter a share.
SIDE = 8192
CELLS = SIDE * SIDE
MULTIPLIER, INCREMENT, MASK = 77, 75, 0xFFFF
SAMPLE_STRIDE = 4099
FOLDS = 16
DIGEST_STEPS = 3
REPORT_SECONDS = 0.05


class ExactLoad:
    def reset(self) -> None:
        raise NotImplementedError

    def step(self) -> None:
        """Queue about 10 ms of work, and wait for it."""
        raise NotImplementedError

    def output(self) -> list[int]:
        raise NotImplementedError

    def proofs(self) -> dict[str, bool]:
        """Whether the features that the load stands for were really used."""
        return {}


def stir(values: Any) -> None:
    """Three element-wise kernels. A lost or repeated one changes every cell."""
    values *= MULTIPLIER
    values += INCREMENT
    values &= MASK


def fold(table: Any, vector: Any) -> Any:
    """A chain that no compiler can fuse, since each link needs the whole of the one before."""
    for _ in range(FOLDS):
        vector = (((table * vector) >> 7) & 0xFF).sum(1, dtype=table.dtype) & 0x3FFF
    return vector


def digest(load: ExactLoad) -> str:
    load.reset()
    for _ in range(DIGEST_STEPS):
        load.step()
    return hashlib.sha256(repr(load.output()).encode()).hexdigest()[:16]


def run_until_told(load: ExactLoad, channel: Channel, completed: int) -> int:
    began = time.monotonic()
    stamps = [(began, completed)]  # So that nobody interpolates across the idle spell.
    channel.report("running", time=began)
    while not channel.has_command():
        due = time.monotonic() + REPORT_SECONDS
        while time.monotonic() < due:
            load.step()
            completed += 1
            stamps.append((round(time.monotonic(), 6), completed))
        channel.report("work", stamps=stamps, latencies=[])
        stamps = []
    return completed


def serve(make_load: Callable[[], ExactLoad], version: str) -> None:
    channel = Channel()
    channel.greet(version=version)
    load, completed = make_load(), 0
    channel.report("ready", digest=digest(load), proofs=load.proofs())
    while command := channel.receive():
        match command:
            case ["digest"]:
                channel.report("digest", digest=digest(load))
            case ["go"]:
                completed = run_until_told(load, channel, completed)
            case ["halt"]:
                channel.report("halted")
            case _:
                sys.exit(f"unknown command: {command}")
