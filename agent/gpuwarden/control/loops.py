"""The two feedback loops: one corrects what a gate is charged, the other sets a pause's duty."""

import math

from gpuwarden.control.pid import Pid, clamp
from gpuwarden.control.trust import MARGIN, TOLERATED_EXCESS
from gpuwarden.control.tuning import Gains
from gpuwarden.control.usage import (
    COUNTERS_TOLERANCE,
    LAG_SECONDS,
    NOISY_WEIGHT,
    SMOOTHING_SECONDS,
    smoothed,
    sparse_blame,
)
from gpuwarden.model.record import record
from gpuwarden.model.sample import Counters

# How many times too high or too low a charge can be. Time on the card is seen, and is wrong only
# where a batch waits in it. Timing microsecond kernels can be far out.
DENSE_ERROR, SPARSE_ERROR = 2.5, 10.0
# A tenant that is still busy after this long without a turn is waiting for something that we have
# stopped, such as another rank. Debt would all but freeze it, so it is spared for a while.
OUTLASTS_AFTER, REPRIEVE_SECONDS = 3.0, 300.0
# With one sample each 0.2 s, a busy tenant is credited about once in 0.2 / share seconds.
NOISY_SILENCE = 0.6
# Over this long, chance moves the mean of a tenant's credits by under 3 points.
OVERRUN_SECONDS = 30.0


def longest_silence(target: float, *, fills_turns: bool) -> float:
    """A busy tenant outlasts the shorter one by chance, about once a minute."""
    return NOISY_SILENCE / target * (2 if fills_turns else 1)


def weighted(gains: Gains, weight: float) -> Gains:
    return Gains(gains.kp * weight, gains.ki * weight, gains.kd * weight)


@record
class GateLoop:
    """Brings what the scheduler charges into line with NVML, by a factor for each kind of time."""

    dense: Pid = Pid()
    sparse: Pid = Pid()
    slicing: float = 1.0  # by how much unseen work stretches its batches
    drift: float = 0.0  # GPU-seconds that NVML is ahead by, as far as its lag can explain them
    peak: float = 0.0  # of its recent dense time, whose end NVML may have yet to show

    @property
    def scales(self) -> tuple[float, float]:
        return math.exp(self.dense.trim) / self.slicing, math.exp(self.sparse.trim)

    def charge_for(self, counters: Counters) -> float:
        dense, sparse = self.scales
        return counters.dense * dense + counters.sparse * sparse

    def updated(self, gains: Gains, usage: float, counters: Counters, seconds: float) -> "GateLoop":
        """Each error is a part of the larger figure, unless that is too small for NVML to show."""
        dense, sparse = counters.dense * self.scales[0], counters.sparse * self.scales[1]
        drift = self.drift + (usage - dense - sparse) * seconds
        peak = max(dense, smoothed(self.peak, dense, seconds, SMOOTHING_SECONDS))
        if not counters.charged:  # Drift is kept, or small errors would never add up.
            drift = min(drift, abs(self.drift))
            return GateLoop(self.dense.held(), self.sparse.held(), drift=drift, peak=peak)
        # All of a long window's work may have come at its end, where NVML has yet to see it.
        play = max(LAG_SECONDS * peak, min(seconds * dense, LAG_SECONDS))
        explained = clamp(drift, min(-play, self.drift), max(play, self.drift))
        error = (drift - explained) / seconds / max(usage, peak + sparse, COUNTERS_TOLERANCE)
        blame = sparse_blame(dense, sparse)
        return GateLoop(
            _trimmed(self.dense, gains, error * (1 - blame), seconds, DENSE_ERROR),
            _trimmed(self.sparse, gains, error * blame, seconds, SPARSE_ERROR),
            drift=explained,
            peak=peak,
        )

    def nudged(
        self, gains: Gains, credited: float, counters: Counters, seconds: float, slicing: float
    ) -> "GateLoop":
        """Beside unseen work. Credits are less sure than dense time, and trim only sparse.

        Until that work was noticed it was put down to the gates, so a raised dense charge fades.
        """
        blame = counters.sparse / counters.charged if counters.charged else 0.0
        error = (credited - self.charge_for(counters)) * NOISY_WEIGHT * blame
        sparse = _trimmed(self.sparse, gains, error, seconds, SPARSE_ERROR)
        trim = self.dense.integral
        dense = Pid(integral=min(trim, smoothed(trim, 0.0, seconds, SMOOTHING_SECONDS)))
        return GateLoop(dense, sparse, slicing)


def _trimmed(pid: Pid, gains: Gains, error: float, seconds: float, most: float) -> Pid:
    span = math.log(most)  # The wider it is, the faster it is crossed.
    return pid.updated(gains, error * span, min(seconds, 1 / span), -span, span)


@record
class PauseLoop:
    """Trims a duty by addition. The integral is the tenant's debt, and can shut whole periods."""

    pid: Pid = Pid()
    idle: bool = True
    silent_for: float = 0.0
    shut_for: float = 0.0
    reprieve: float = 0.0
    steered_for: float = 0.0
    overrun: float = 0.0  # the long mean of its usage beyond its duty
    fills_turns: bool = False  # The card's total shows so, though no sample may have named it.

    @classmethod
    def owing(cls, gains: Gains, gpu_seconds: float) -> "PauseLoop":
        return cls(Pid(integral=-gains.ki * gpu_seconds), idle=False)

    def duty(self, target: float) -> float:
        if self.idle or self.pid.integral >= 1 - target:
            return 1.0
        return clamp(target + self.pid.trim, target if self.reprieve else 0.0, 1.0)

    def spill(self, target: float, rest: float, unexplained: float) -> float:
        """Roughly what part of its work falls outside its turns.

        A duty above the target overruns them, unless it fits in the `rest` after each, which gates
        honour for as long as a turn. One below it leaves room for a queue to drain, and the deeper
        that is, the less of it fits. But a duty can also be low by chance, so no more than the
        `unexplained` part of all unseen work is put down to queues.
        """
        duty = self.duty(target)
        if duty == 1 or self.reprieve:
            return 1.0
        if duty > target:
            return max(1 - target * (1 + min(rest, 1.0)) / duty, 0.0)
        return min(1 - duty / target, unexplained) ** 2

    def blind_duty(self, target: float) -> float:
        """Without samples a debt is never seen to be repaid, so it cannot be collected."""
        return min(target + max(self.pid.integral, 0.0), 1.0)

    def updated(
        self,
        gains: Gains,
        target: float,
        usage: float,
        seconds: float,
        *,
        noisy: bool,
        by_turns: float | None = None,
    ) -> "PauseLoop":
        """`by_turns` is a steadier figure than a noisy `usage`, and steers in its place."""
        steered_for = self.steered_for + seconds
        # A remainder is seldom quite zero.
        silent_for = 0.0 if usage > min(MARGIN, target / 2) else self.silent_for + seconds
        fills_turns = by_turns is not None
        is_silent = silent_for >= longest_silence(target, fills_turns=fills_turns)
        quiet = usage == 0 and (self.idle or not noisy or is_silent)
        undrained = self.duty(target) == 0 and silent_for < OUTLASTS_AFTER / 2
        shut_for = self.shut_for + seconds if undrained else 0.0
        stuck = usage > MARGIN and shut_for > OUTLASTS_AFTER
        reprieve = REPRIEVE_SECONDS if stuck else max(self.reprieve - seconds, 0.0)
        if quiet and self.pid.integral >= 0:
            return PauseLoop(
                self.pid.held(),
                True,
                silent_for,
                shut_for,
                reprieve,
                self.steered_for,
                self.overrun,
            )
        low = 0.0 if reprieve else -target - gains.ki * TOLERATED_EXCESS
        # As in a running mean, the first readings count for more, since the first duty is a guess.
        # Less so for a small share, which one sample would shut.
        early = min(2 * target, 1.0) / (1 + steered_for / 2)
        gains = weighted(gains, max(NOISY_WEIGHT, early) if noisy and not fills_turns else 1)
        error = target - (usage if by_turns is None else by_turns)
        pid = self.pid.updated(gains, error, seconds, low, 0.0 if quiet else 1 - target)
        overrun, duty = self.overrun, self.duty(target)
        if duty < 1:
            overrun = smoothed(overrun, usage - duty, seconds, OVERRUN_SECONDS)
        return PauseLoop(
            pid, False, silent_for, shut_for, reprieve, steered_for, overrun, fills_turns
        )
