"""Repeats a reading that may block, and forgets one that has grown old."""

import asyncio
import contextlib
import logging
import math
import time
from typing import Generic, Protocol, TypeVar

from gpuwarden.host.worker import Worker

log = logging.getLogger(__name__)

T = TypeVar("T")

FRESH_INTERVALS = 3
# So that a short interval leaves room for scheduling, and for GPM's gap between samples.
SHORTEST_LIFETIME = 0.5
DEADLINE = 5.0
CLOSING_SECONDS = 0.25


def lifetime(interval: float) -> float:
    return max(FRESH_INTERVALS * interval, SHORTEST_LIFETIME)


class Latest(Generic[T]):
    """One thread puts a reading here, and any may get it while it is fresh."""

    def __init__(self, interval: float) -> None:
        self._lifetime = lifetime(interval)
        self._entry: tuple[T | None, float] = (None, -math.inf)

    def put(self, reading: T | None, taken_at: float) -> None:
        self._entry = (reading, taken_at)

    def clear(self) -> None:
        self.put(None, -math.inf)

    def get(self) -> T | None:
        reading, taken_at = self._entry
        return reading if time.monotonic() - taken_at <= self._lifetime else None


class Source(Protocol):
    """Both methods may block for ever, and run in the same thread."""

    def poll(self) -> None: ...

    def close(self) -> None: ...


async def keep_polling(name: str, source: Source, interval: float) -> None:
    """Poll in a thread of its own until cancelled. While a call is stuck, no other is made."""
    worker = Worker(name)
    failed_before = False
    try:
        while True:
            try:
                await worker.call(source.poll, DEADLINE)
            except TimeoutError:
                pass  # Its readings grow old, and so unknown.
            except Exception:
                if not failed_before:
                    log.exception("%s: reading failed; trying on", name)
                failed_before = True
            # On a grid, so that all sources share one wake-up of the event loop.
            await asyncio.sleep(interval - time.monotonic() % interval)
    finally:
        # What a stuck call holds goes with the process.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(CLOSING_SECONDS):
                await worker.submit(source.close)
