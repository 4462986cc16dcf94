"""The arithmetic on time series. Times are time.monotonic() seconds; None means unknown."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import fmean, stdev
from typing import NamedTuple

SAMPLE_SECONDS = 0.2
SAMPLES_PER_SECOND = 5
SLIDE_SECONDS = 0.005

Point = tuple[float, float]


class Window(NamedTuple):
    start: float
    end: float


class Request(NamedTuple):
    done: float
    latency: float  # From its arrival, so with the wait behind earlier requests.
    service: float  # From the start of its own first launch.

    @property
    def arrived(self) -> float:
        return self.done - self.latency


class Reading(NamedTuple):
    """One answer of NVML: the device was `busy` percent busy over (since, until]."""

    since: float
    until: float
    busy: float
    poll_gap: float  # How long before this answer we had last asked.


class Utilisation(NamedTuple):
    mean: float | None
    deviation: float | None  # From second to second.


def work_at(stamps: Sequence[Point], moment: float) -> float:
    """Interpolate between stamps of (time, work so far). Nothing is done after the last."""
    index = bisect_left(stamps, moment, key=lambda stamp: stamp[0])
    if index == len(stamps):
        return stamps[-1][1] if stamps else 0.0
    if index == 0:
        return stamps[0][1]
    (before, done_before), (after, done_after) = stamps[index - 1], stamps[index]
    return done_before + (done_after - done_before) * (moment - before) / (after - before)


def work_rate(stamps: Sequence[Point], window: Window) -> float:
    done = work_at(stamps, window.end) - work_at(stamps, window.start)
    return done / (window.end - window.start)


def holds_after(stamps: Sequence[Point], within: Window, rate: float, width: float) -> float | None:
    """Seconds into `within` at which a sliding window starts to have that rate, and keeps it."""
    since = None
    for slides in range(math.floor((within.end - within.start - width) / SLIDE_SECONDS), -1, -1):
        start = within.start + slides * SLIDE_SECONDS
        if work_rate(stamps, Window(start, start + width)) < rate:
            break
        since = slides * SLIDE_SECONDS
    return since


def reaches_after(
    stamps: Sequence[Point], within: Window, rate: float, width: float
) -> float | None:
    """Seconds into `within` at which a sliding window first starts to have that rate."""
    for slides in range(math.floor((within.end - within.start - width) / SLIDE_SECONDS) + 1):
        start = within.start + slides * SLIDE_SECONDS
        if work_rate(stamps, Window(start, start + width)) >= rate:
            return slides * SLIDE_SECONDS
    return None


def completions(stamps: Sequence[Point], window: Window) -> list[float]:
    """The moments in the window at which work was really completed, with no interpolation."""
    return [
        moment
        for (_, before), (moment, after) in pairwise(stamps)
        if after > before and window.start < moment <= window.end
    ]


def split_into_samples(readings: Iterable[Reading]) -> list[Point]:
    """Give (middle of the period, busy percent) for every sample period that the readings span.

    NVML says nothing of an idle period, and thins the next answer by it. Periods that were polled
    in vain were idle, so the work belongs to the last ones; spreading it would hide unevenness.
    """
    samples = []
    for since, until, busy, poll_gap in readings:
        periods = max(1, round((until - since) / SAMPLE_SECONDS))
        length = (until - since) / periods
        total = busy * periods
        active = min(periods, max(1, math.ceil(poll_gap / SAMPLE_SECONDS), math.ceil(total / 100)))
        for index in range(periods):
            value = total / active if index >= periods - active else 0.0
            samples.append((since + (index + 0.5) * length, value))
    return samples


def values_in(points: Iterable[Point], window: Window) -> list[float]:
    return [value for moment, value in points if window.start <= moment < window.end]


def sampled_utilisation(samples: Sequence[Point], window: Window) -> Utilisation:
    """Summarise NVML's samples, five to the second. Unknown unless they cover the window."""
    values = values_in(samples, window)
    expected = (window.end - window.start) / SAMPLE_SECONDS
    if not values or len(values) < 0.9 * expected - 1:
        return Utilisation(None, None)
    starts = range(0, len(values) - SAMPLES_PER_SECOND + 1, SAMPLES_PER_SECOND)
    seconds = [fmean(values[start : start + SAMPLES_PER_SECOND]) for start in starts]
    return Utilisation(fmean(values), deviation(seconds))


def polled_utilisation(polls: Sequence[Point], window: Window) -> Utilisation:
    """Summarise a gauge that was read at a steady rate."""
    values = values_in(polls, window)
    starts = [window.start + second for second in range(int(window.end - window.start + 1e-6))]
    seconds = [values_in(polls, Window(start, start + 1)) for start in starts]
    means = [fmean(second) for second in seconds if second]
    return Utilisation(fmean(values) if values else None, deviation(means))


def deviation(values: Sequence[float]) -> float | None:
    return stdev(values) if len(values) > 1 else None


def spread(values: Sequence[float]) -> float:
    """The range of the values, as a percentage of their mean."""
    return 100 * (max(values) - min(values)) / fmean(values)


def percentile(values: Sequence[float], percent: float) -> float | None:
    """By nearest rank, so the answer is a value that occurred."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1] if values else None
