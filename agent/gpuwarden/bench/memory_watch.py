"""Polls the host's NVML as fast as is useful, for the most memory that each process held."""

import threading
import time
from contextlib import suppress
from itertools import pairwise
from statistics import median
from typing import NamedTuple, Self

import pynvml

from gpuwarden.bench.device import Device

PAUSE_SECONDS = 0.002


class Peak(NamedTuple):
    """None if the process was not seen often enough to say."""

    mib: float | None
    usual_gap_ms: float | None
    longest_gap_ms: float | None


class MemoryWatch:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._seen: dict[int, list[tuple[float, float]]] = {}
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join(timeout=2)

    def peak(self, pid: int) -> Peak:
        seen = self._seen.get(pid, [])[:]
        gaps = [1000 * (after - before) for (before, _), (after, _) in pairwise(seen)]
        if not gaps:
            return Peak(None, None, None)
        return Peak(max(mib for _, mib in seen), median(gaps), max(gaps))

    def _watch(self) -> None:
        while not self._done.wait(PAUSE_SECONDS):
            with suppress(pynvml.NVMLError):  # A failed poll shows as a gap.
                for pid, mib in self._device.held_mib().items():
                    self._seen.setdefault(pid, []).append((time.monotonic(), mib))
