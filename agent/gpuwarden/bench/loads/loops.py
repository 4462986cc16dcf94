"""The two ways of driving a load: as fast as it goes, or by requests that arrive regardless."""

import gc
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gpuwarden.bench.loads.channel import Channel

# Reports and commands cost system calls, so they are not handled at every step.
REPORT_SECONDS = 0.05
# A server that is further behind than this when its arrivals end gives up on the rest.
# One with few requests gets the mean time between two, or a wake-up would cost it the next.
BACKLOG_SECONDS = 0.75
# A sleep can overrun by this much, which would count as latency.
SPIN_SECONDS = 0.0005
# A tenant's first launch is long enough for NVML to see it. vgpu-manager lets one launch through,
# and no other until NVML has shown a sample, so a load of microsecond kernels would wait for ever.
WAKING_NS = 20_000_000

Settings = Mapping[str, Any]


class Load:
    unit = "steps"

    def __init__(self, settings: Settings) -> None:
        self.facts: dict[str, object] = {}
        self.operations: list[tuple[float, float | None]] = []

    def run(self, channel: Channel) -> None:
        raise NotImplementedError


class ClosedLoop(Load):
    def begin(self) -> None:
        """Get ready to step after a spell of idleness."""

    def step(self) -> float:
        """Return the units of work that were completed."""
        raise NotImplementedError

    def drain(self) -> None:
        """Wait for whatever is still queued."""

    def run(self, channel: Channel) -> None:
        self.begin()
        began, completed = time.monotonic(), 0.0
        stamps = [(began, completed)]
        channel.report("running", time=began)
        while not channel.has_command():
            due = time.monotonic() + REPORT_SECONDS
            while time.monotonic() < due:
                if units := self.step():
                    completed += units
                    stamps.append((round(time.monotonic(), 6), round(completed, 6)))
            channel.report("work", stamps=stamps)
            stamps = []
        self.drain()


def arrivals(seed: int, rate: float, spans: Sequence[float]) -> list[float]:
    """A Poisson process, held to its mean count in each span so that sample sizes are known."""
    moments, start = [], 0.0
    chance = random.Random(seed)
    for span in spans:
        moments += sorted(start + span * chance.random() for _ in range(round(rate * span)))
        start += span
    return moments


class Server(Load):
    """Answers one request at a time, in order. A request is timed from when it was due."""

    unit = "requests"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.tokens: int = settings["tokens"]
        self._rate: float = settings["rate"]
        self._arrivals: list[float] = []
        self._seconds = 0.0

    def answer(self) -> Iterator[None]:
        """Yield as each token is ready."""
        raise NotImplementedError

    def schedule(self, seed: int, spans: Sequence[float], rate: float | None = None) -> None:
        self._rate = rate or self._rate
        self._arrivals, self._seconds = arrivals(seed, self._rate, spans), sum(spans)

    def run(self, channel: Channel) -> None:
        gc.freeze()  # A full collection of a framework's objects would land in some path's tail.
        answers: list[tuple[float, list[float]]] = [(each, []) for each in self._arrivals]
        began, backlog = time.monotonic(), max(BACKLOG_SECONDS, 1 / self._rate)
        stamps = [(began, 0)]
        channel.report("running", time=began)
        for arrived, tokens in answers:
            if not wait_for(began + arrived, channel):
                break
            if time.monotonic() - began > self._seconds + backlog:
                break
            tokens += [round(time.monotonic() - began, 6) for _ in self.answer()]
            stamps.append((began + tokens[-1], len(stamps)))
        channel.report("work", stamps=stamps)
        channel.report("served", answers=answers)


def wait_for(moment: float, channel: Channel) -> bool:
    """False if a command came first."""
    while not channel.has_command():
        left = moment - time.monotonic()
        if left <= SPIN_SECONDS:
            while time.monotonic() < moment:
                pass
            return True
        time.sleep(min(left - SPIN_SECONDS, REPORT_SECONDS))
    return False
