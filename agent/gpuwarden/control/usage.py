"""Who used how much of the GPU.

NVML gives the whole device's busy time and credits each sample to a single process. That is exact
for one tenant. For several it is right only on average, so the gates' counters divide the total
whenever they add up to it.
"""

import math
from collections.abc import Mapping
from enum import Enum, auto

from gpuwarden.model.record import record
from gpuwarden.model.sample import Counters

SMOOTHING_SECONDS = 1.0  # five samples
# How far out dense time can be. Counters that miss the device's total by more leave someone out.
# Sparse time is an estimate, which can be out by as much as itself.
COUNTERS_TOLERANCE = 0.1
NEGLIGIBLE = 1e-3  # a tenth of NVML's resolution


class Basis(Enum):
    ALONE = auto()
    COUNTERS = auto()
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

    def updated(
        self, busy: float, all_counters: Mapping[str, Counters], seconds: float
    ) -> "DeviceMeans":
        def mean(old: float, new: float) -> float:
            return smoothed(old, new, seconds, SMOOTHING_SECONDS)

        return DeviceMeans(
            mean(self.busy, busy),
            mean(self.dense, sum(counters.dense for counters in all_counters.values())),
            mean(self.sparse, sum(counters.sparse for counters in all_counters.values())),
        )

    def explained_by_counters(self) -> bool:
        low = self.dense - COUNTERS_TOLERANCE
        high = self.dense + 2 * self.sparse + COUNTERS_TOLERANCE
        return low <= self.busy <= high and self.dense + self.sparse > NEGLIGIBLE

    def calibrated(self, counters: Counters) -> float:
        residual = self.busy - self.dense - self.sparse
        sparse = max(self.sparse + residual * sparse_blame(self.dense, self.sparse), 0.0)
        dense_factor = (self.busy - sparse) / max(self.dense, NEGLIGIBLE)
        return counters.dense * dense_factor + counters.sparse * sparse / max(self.sparse, NEGLIGIBLE)


def estimate(
    credited: Mapping[str, float],
    all_counters: Mapping[str, Counters],
    active: frozenset[str],
    device_means: DeviceMeans,
) -> tuple[Basis, Mapping[str, float]]:
    """Each tenant's usage in one window. A tenant that is left out used nothing."""
    if len(active) <= 1:
        return Basis.ALONE, dict.fromkeys(active, sum(credited.values()))
    if active <= all_counters.keys() and device_means.explained_by_counters():
        return Basis.COUNTERS, {
            tenant: device_means.calibrated(all_counters[tenant]) for tenant in active
        }
    return Basis.CREDITS, credited
