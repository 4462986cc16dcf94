"""Who used how much of the GPU.

NVML gives the whole device's busy time and credits each sample to a single process. That is exact
for one tenant. For several it is right only on average, so the gates' counters divide the total
whenever they add up to it. What they leave is unseen work: that of paused tenants and outsiders.
"""

import math
from collections.abc import Collection, Mapping, Set
from enum import Enum, auto

from gpuwarden.control.pid import clamp
from gpuwarden.model.record import record
from gpuwarden.model.sample import Counters

SMOOTHING_SECONDS = 1.0  # five samples
# How far out dense time can be. Counters that miss the device's total by more leave someone out.
# Sparse time is an estimate, which can be out by as much as itself.
COUNTERS_TOLERANCE = 0.1
# How far NVML can trail the counters: a sample covers the period before it, and is read late.
LAG_SECONDS = 0.4
# One-pid-a-sample readings are so noisy that they may only nudge.
NOISY_WEIGHT = 0.15
NEGLIGIBLE = 1e-3  # a tenth of NVML's resolution


class Basis(Enum):
    ALONE = auto()
    COUNTERS = auto()
    REMAINDER = auto()  # one tenant has all that the gates' counters leave
    CREDITS = auto()


def smoothed(mean: float | None, value: float, seconds: float, horizon: float) -> float:
    return value if mean is None else value + (mean - value) * math.exp(-seconds / horizon)


def sparse_blame(dense: float, sparse: float) -> float:
    """The part of an error in their sum that least squares puts down to the sparse time."""
    return sparse**2 / (sparse**2 + (COUNTERS_TOLERANCE * dense) ** 2) if sparse else 0.0


@record
class DeviceMeans:
    """Recent means over the whole device."""

    busy: float = 0.0
    dense: float = 0.0
    sparse: float = 0.0
    residual: float = 0.0  # what NVML shows beyond those two
    unseen: float = 0.0  # what it credits to processes with no gate

    def updated(
        self,
        busy: float,
        unseen: float,
        all_counters: Mapping[str, Counters],
        seconds: float,
        *,
        counted: bool,
    ) -> "DeviceMeans":
        """Unless the gates have `counted` all that NVML saw, the two cannot be compared."""

        def mean(old: float, new: float) -> float:
            return smoothed(old, new, seconds, SMOOTHING_SECONDS)

        dense = sum(counters.dense for counters in all_counters.values())
        sparse = sum(counters.sparse for counters in all_counters.values())
        return DeviceMeans(
            mean(self.busy, busy),
            mean(self.dense, dense),
            mean(self.sparse, sparse),
            mean(self.residual, busy - dense - sparse) if counted else 0.0,
            mean(self.unseen, unseen),
        )

    @property
    def is_full(self) -> bool:
        return self.busy > 1 - COUNTERS_TOLERANCE

    def explained_by_counters(self) -> bool:
        is_close = abs(self.residual) <= self.sparse + COUNTERS_TOLERANCE
        return is_close and self.dense + self.sparse > NEGLIGIBLE

    def slicing(self, spills: Collection[float]) -> float:
        """How many times longer a gate's batches take, as the driver slices them with unseen work.

        Each spill is the part of one tenant's unseen work that keeps to no turn. That part is as
        likely during a batch as between batches, where NVML shows it.
        """
        spill, rivals = min(sum(spills), 1.0), max(sum(spills), 1.0)
        between = max(1 - spill * self.dense, 0.0)
        # With next to no time between batches, credits are all that there is to go by.
        by_credits = min(self.unseen * (rivals + 1) / rivals, 1.0)
        shown = max(self.residual, 0.0) + COUNTERS_TOLERANCE * by_credits
        overlap = min(spill * shown / (between + COUNTERS_TOLERANCE), 1.0)
        return 1 / (1 - overlap * rivals / (rivals + 1))

    @property
    def sparse_residual(self) -> float:
        return max(self.residual * sparse_blame(self.dense, self.sparse), -self.sparse)

    def calibrated(self, counters: Counters, dense_factor: float) -> float:
        sparse_factor = 1 + self.sparse_residual / max(self.sparse, NEGLIGIBLE)
        return counters.dense * dense_factor + counters.sparse * sparse_factor


@record
class DenseScale:
    """Brings the gates' dense time into line with NVML's total.

    A short mean would be at its lowest during each burst, which NVML has yet to show.
    """

    dense: float = 0.0
    residual: float = 0.0
    tenants: frozenset[str] = frozenset()  # whose work it has measured

    def updated(self, means: DeviceMeans, seen: Set[str], seconds: float) -> "DenseScale":
        horizon = 10 * LAG_SECONDS
        return DenseScale(
            smoothed(self.dense, means.dense, seconds, horizon),
            smoothed(self.residual, means.residual - means.sparse_residual, seconds, horizon),
            self.tenants | seen,
        )

    @property
    def factor(self) -> float:
        return max(1 + self.residual / max(self.dense, NEGLIGIBLE), 0.0)


@record
class CreditScale:
    """Brings NVML's credits for all unseen work down to what the gates' counters leave.

    It names whoever ran last, and paused tenants' turns can crowd a gate out of its samples.
    """

    # It starts afresh with each new mix of tenants, and one sample must not settle it.
    left: float = COUNTERS_TOLERANCE
    credited: float = COUNTERS_TOLERANCE

    def updated(self, left: float, credited: float, seconds: float) -> "CreditScale":
        horizon = SMOOTHING_SECONDS / NOISY_WEIGHT
        return CreditScale(
            smoothed(self.left, left, seconds, horizon),
            smoothed(self.credited, credited, seconds, horizon),
        )

    @property
    def factor(self) -> float:
        """Never above 1, or work that a gate is not charged for would cost its neighbours."""
        return clamp(self.left / self.credited, 0.5, 1.0) if self.credited > NEGLIGIBLE else 1.0


def leaves_remainder(allowed: float, device_means: DeviceMeans) -> bool:
    """Whether what the gates' counters leave is a measure of the unseen work."""
    # An error in sparse time would be put down to that work.
    is_exact = device_means.sparse < COUNTERS_TOLERANCE / 2
    # On a full card it could take any amount of the gates' time, and only credits would show it.
    return is_exact and allowed < 1 - COUNTERS_TOLERANCE and not device_means.is_full


def basis_of(
    active: Set[str], unseen: Set[str], allowed: float, device_means: DeviceMeans
) -> Basis:
    """`allowed` is the sum of the active tenants' targets."""
    if len(active) <= 1:
        return Basis.ALONE
    if not unseen:
        return Basis.COUNTERS if device_means.explained_by_counters() else Basis.CREDITS
    is_exact = len(unseen) == 1 and leaves_remainder(allowed, device_means)
    return Basis.REMAINDER if is_exact else Basis.CREDITS
