"""Looks into tenants' processes off the loop, since any read of their memory or files can hang."""

import asyncio
import math
from collections.abc import Callable
from typing import TypeVar

from gpuwarden.host.worker import Worker

T = TypeVar("T")

# A look takes milliseconds, unless the process's files are on a server that hangs.
PATIENCE = 1.0


class Looks:
    """One at a time, each in a thread of its own, so that one which hangs delays others little."""

    def __init__(self, name: str, most_stuck: float = math.inf) -> None:
        self._name, self._most_stuck = name, most_stuck
        self._stuck = 0
        self._turn = asyncio.Lock()

    async def take(self, look: Callable[[], T], when_late: Callable[[], None]) -> T:
        """Raises what the look raises, or RuntimeError if there is no thread to be had."""
        async with self._turn:
            if self._stuck >= self._most_stuck:
                raise RuntimeError("too many looks hang")
            worker = Worker(self._name)
            answer = worker.submit(look)
            worker.stop()
            await asyncio.wait([answer], timeout=PATIENCE)
        if answer.done():
            return answer.result()
        when_late()
        self._stuck += 1
        try:
            return await answer
        finally:
            self._stuck -= 1
