"""Turns NVML's utilisation samples into windows on the monotonic clock.

NVML promises neither the clock of its stamps nor their period, so both are learnt. The first
guess is what an H100 does: wall time, and 200 ms.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

from gpuwarden.control.pid import clamp
from gpuwarden.control.sampler_phase import SAMPLER_PERIOD

MICROSECONDS = 1_000_000
# A sample can be read about this long after its stamp, and seldom as late as the second figure.
SAMPLE_DELAY, LONG_DELAY = 0.006, 0.03
# After this long without a sample, the card is idle or the stamps' clock has gone back.
SILENT_PERIODS = 2.5
# NVML documents 1/6 s to 1 s for the device's own figure.
SHORTEST_PERIOD, LONGEST_PERIOD = 0.15, 1.1
STAMP_JITTER = 0.005  # A window that is this much over whole periods holds no further sample.
RETURN_TO_WALL = 0.001  # at each sample
AGREEING_GAPS, AGREE_WITHIN = 5, 0.02


class Entry(NamedTuple):
    """One pid's samples since a stamp: their sum, divided by the number of all periods."""

    pid: int
    stamp: int
    percent: int


class Credits(NamedTuple):
    seconds: float
    percents: dict[int, int]


class Period:
    def __init__(self) -> None:
        self.seconds = SAMPLER_PERIOD
        self._gaps: deque[float] = deque(maxlen=AGREEING_GAPS)

    def note(self, gap: float, busy_silence: float, *, idled: bool) -> None:
        """A gap between stamps may be several periods. Each outlasts a busy card's silence."""
        at_least = busy_silence - LONG_DELAY
        if at_least > 2 * SAMPLER_PERIOD:  # Too long to be the end of a burst.
            gap /= max(gap // at_least, 1)
        elif gap > self.seconds * (1 + AGREE_WITHIN) and (idled or at_least <= gap / 2):
            return
        if not SHORTEST_PERIOD <= gap <= LONGEST_PERIOD:
            return
        self._gaps.append(gap)
        mean = fmean(self._gaps)
        if len(self._gaps) == AGREEING_GAPS and all(_agree(each, mean) for each in self._gaps):
            self.seconds = next(p for p in (SAMPLER_PERIOD, self.seconds, mean) if _agree(p, mean))


class Sampler:
    """`ask` gives the entries for samples that are stamped later than its argument."""

    def __init__(self, ask: Callable[[int], Sequence[Entry]]) -> None:
        self._ask = ask
        self.period = Period()
        self._offset = _wall_offset()  # the stamps' clock, less the monotonic one
        self._cursor: int | None = None  # 0 while the stamps' clock is being searched for
        self._covered_until = self._asked_at = -math.inf
        self._newest = 0
        self._busy_for = 0.0  # in all, since the newest sample
        self._has_idled = True  # since then
        self._busy_silence = 0.0  # from then, until the card idled
        self._old_stamps: frozenset[int] = frozenset()  # from before the latest search
        # After a step back the driver's sums take in samples from the future, until it drops them.
        self._sums_are_mixed = False

    def rest(self) -> None:
        """The time until the next reading belongs to no window."""
        self._cursor = None

    def next_sample_at(self) -> float | None:
        """A busy card's sample that is late gets a second look, which tells of a longer period."""
        looks = (1, 1.5) if self._busy_for and not self._has_idled else (1,)
        newest = self._newest / MICROSECONDS - self._offset
        times = (newest + look * self.period.seconds + SAMPLE_DELAY for look in looks)
        return next((each for each in times if each > self._asked_at), None)

    def read(self, utilization: int | None) -> Credits | None:
        """What is new, if anything. `utilization` is the device's latest figure."""
        now = time.monotonic()
        if self._cursor is None:
            self._asked_at, self._busy_silence, self._has_idled = -math.inf, 0.0, True
        cursor = self._skip_to(now) if self._cursor is None else self._cursor
        entries = [e for e in self._ask(cursor) if e.stamp > cursor]
        entries = [e for e in entries if e.stamp not in self._old_stamps]
        asked_before, self._asked_at = self._asked_at, now
        if not entries:
            return self._note_silence(now, now - asked_before, utilization)
        newest = max(entries, key=lambda entry: entry.stamp)
        answered_at = time.monotonic()
        if cursor and newest.stamp > self._stamp_at(answered_at + self.period.seconds):
            self._search()
            return None
        had_idled, had_skipped = self._has_idled, cursor != self._newest
        seconds = self._advance(newest.stamp, asked_before, answered_at)
        if not self._sums_are_mixed:
            # The sample may have come since `now`, and so after the device's figure was read.
            idle_for = max(now - self._covered_until, 0.0) if utilization == 0 else 0.0
            scale = self._divisor(seconds, idle_for, had_skipped=had_skipped) / seconds
            return Credits(seconds, {e.pid: _scaled(e.percent, scale) for e in entries})
        future = self._stamp_at(answered_at + self.period.seconds)
        self._sums_are_mixed = any(entry.stamp for entry in self._ask(future))
        if utilization is None:
            return None
        # A sample is the device's figure and one pid, so it can be put together again.
        busy_part = self.period.seconds / seconds if had_idled else 1
        return Credits(seconds, {newest.pid: round(utilization * busy_part)})

    def _divisor(self, seconds: float, idle_for: float, *, had_skipped: bool) -> float:
        """The time that the driver took its mean over, which is whole periods up to the present.

        A window is shorter if it began between two samples, or if idle ones have followed it.
        """
        period = self.period.seconds
        if had_skipped:
            seconds = max(math.ceil((seconds - STAMP_JITTER) / period) * period, seconds)
        return seconds + idle_for // period * period

    def _advance(self, stamp: int, asked_before: float, now: float) -> float:
        """Take in a sample that has come since the last reading. Returns its window's length."""
        low, high = stamp / MICROSECONDS - now, stamp / MICROSECONDS - asked_before
        if low <= (wall := _wall_offset()) <= high:  # Or one late sample would delay all reading.
            self._offset += clamp(wall - self._offset, -RETURN_TO_WALL, RETURN_TO_WALL)
        self._offset = clamp(self._offset, low, high)
        gap = (stamp - self._newest) / MICROSECONDS
        self.period.note(gap, self._busy_silence, idled=self._has_idled)
        began, self._covered_until = self._covered_until, stamp / MICROSECONDS - self._offset
        self._cursor = self._newest = stamp
        self._busy_for, self._busy_silence, self._has_idled = 0.0, 0.0, False
        return max(self._covered_until - began, self.period.seconds)

    def _note_silence(self, now: float, waited: float, utilization: int | None) -> Credits | None:
        patience, silence = SILENT_PERIODS * self.period.seconds, now - self._covered_until
        if utilization == 0:
            self._has_idled = True
            if silence < patience:
                return None
            self._skip_to(now)
            return Credits(silence - self.period.seconds, {})
        if not self._has_idled:
            self._busy_silence = silence
        self._busy_for += min(waited, self.period.seconds)
        if self._cursor and self._busy_for > patience:
            self._search()
        return None

    def _search(self) -> None:
        """Read the driver's whole buffer from now on. A stamp that changes there is new."""
        self._old_stamps = frozenset(entry.stamp for entry in self._ask(0))
        self._cursor, self._sums_are_mixed = 0, True

    def _skip_to(self, now: float) -> int:
        """Leave one period open, as the next sample tells of it."""
        self._covered_until = now - self.period.seconds
        if self._cursor != 0:
            self._cursor = max(self._stamp_at(self._covered_until), 1)
        return self._cursor

    def _stamp_at(self, instant: float) -> int:
        return int((instant + self._offset) * MICROSECONDS)


def _scaled(percent: int, scale: float) -> int:
    """An impossible figure stays as it is, so that the caller can refuse it."""
    return percent if percent > 100 else min(round(percent * scale), 100)


def _wall_offset() -> float:
    return time.time() - time.monotonic()


def _agree(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=AGREE_WITHIN)
