"""A lender and a borrower, which note when each short kernel really ended, by the card's clock.

The host's own clock would be late whenever the gate kept the thread in a launch.
"""

import itertools
import time
from collections import deque

from gpu_loads.shapes import OnDriver
from gpuwarden.bench.loads.driver import NS_PER_MS

KERNEL_NS = 250_000
CLOCK_TRIES = 5


class Timed(OnDriver):
    unit = "kernel ms"

    def __init__(self, settings):
        super().__init__(settings)
        self._origins = [self.cuda.create_event() for _ in range(CLOCK_TRIES)]
        self.facts["kernel_ms"] = KERNEL_NS / NS_PER_MS

    def begin(self):
        self._moments, readings = [], []
        for event in self._origins:
            self.cuda.record(event, self.stream)
            self.cuda.synchronize_event(event)
            readings.append((time.monotonic(), event))
        # The host can only see an event late, so the earliest answer is the truest.
        self._origin = min(seen - self._since_origin(event) for seen, event in readings)

    def _since_origin(self, event):
        return self.cuda.elapsed_seconds(self._origins[0], event)

    def launch(self, event=None):
        self.cuda.launch(self.spin, KERNEL_NS, stream=self.stream)
        if event:
            self.cuda.record(event, self.stream)

    def ended(self, event):
        self.cuda.synchronize_event(event)
        return self._origin + self._since_origin(event)

    def moments(self):
        return self._moments


class Borrower(Timed):
    """Always has 8 ms queued. Its moments are the ends of its kernels."""

    depth = 32

    def __init__(self, settings):
        super().__init__(settings)
        self._events = deque(self.cuda.create_event() for _ in range(self.depth))

    def begin(self):
        super().begin()
        self._queued = 0

    def step(self):
        self._events.rotate(-1)
        is_full = self._queued == self.depth
        if is_full:
            self._moments.append(self.ended(self._events[-1]))
        else:
            self._queued += 1
        self.launch(self._events[-1])
        return is_full * KERNEL_NS / NS_PER_MS

    def drain(self):
        self.cuda.synchronize_stream(self.stream)


class Lender(Timed):
    """Its moments are, for each burst: its first launch, and its first and last kernel's ends."""

    kernels = 200
    # No period divides them all, and the long one lets a scheduler forget the tenant.
    rests = (0.11, 0.07, 0.17, 0.05, 1.1, 0.13, 0.09, 0.19, 0.06, 0.08)

    def __init__(self, settings):
        super().__init__(settings)
        self._first, self._last = self.cuda.create_event(), self.cuda.create_event()
        self.facts["burst_ms"] = self.kernels * KERNEL_NS / NS_PER_MS

    def begin(self):
        super().begin()
        self._rests = itertools.cycle(self.rests)

    def step(self):
        time.sleep(next(self._rests))
        launched = time.monotonic()
        for event in (self._first, *[None] * (self.kernels - 2), self._last):
            self.launch(event)
        last = self.ended(self._last)
        self._moments.append((launched, self.ended(self._first), last))
        return self.facts["burst_ms"]
