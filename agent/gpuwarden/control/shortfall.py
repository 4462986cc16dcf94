"""Notices a tenant that wants its share and does not get it."""

import math

from gpuwarden.control.trust import MARGIN
from gpuwarden.control.usage import smoothed
from gpuwarden.model.record import record

# More than this part of a share is never noise. Nor is half of `MARGIN`, unless credits are all.
SHORT_PART = 0.2
# Longer than a run of samples that flatter a tenant, or that miss it.
REPORTED_FOR = 3.0
# The scheduler itself lets a tenant fall some turns behind, and over so long that is no lack.
HORIZON, NOISY_HORIZON = 4.0, 7.0


@record
class Shortfall:
    lack: float = 0.0
    until: float = -math.inf

    def updated(
        self, due: float, got: float, now: float, seconds: float, *, noisy: bool
    ) -> "Shortfall":
        """Nothing is `due` while it wants less than its share."""
        horizon = NOISY_HORIZON if noisy else HORIZON
        lack = smoothed(self.lack, due - got if due else 0.0, seconds, horizon)
        is_short = due and lack > min(SHORT_PART * due, MARGIN if noisy else MARGIN / 2)
        return Shortfall(lack, now + REPORTED_FOR if is_short else self.until)
