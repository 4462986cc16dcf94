"""Notices, from NVML alone, a tenant that gets past the way it is being held."""

import math

from gpuwarden.model.record import record, replace

# GPU-seconds over the share. Far more than a burst, a long kernel or sampling noise amounts to.
TOLERATED_EXCESS = 3.0
# What a tenant may stay over its share: for rounding, and where each sample names one of several.
MARGIN, NOISY_MARGIN = 0.05, 0.12
PROBATION_SECONDS = 60.0  # so that cheating again gains at most a twentieth of the card


@record
class Trust:
    excess: float = 0.0
    evades_gate_until: float = -math.inf
    evades_signals_until: float = -math.inf

    def updated(
        self, over: float, seconds: float, now: float, *, noisy: bool, paused: bool
    ) -> "Trust":
        """A cumulative sum of usage over the share, which good behaviour drains but cannot bank."""
        margin = NOISY_MARGIN if noisy else MARGIN
        excess = max(self.excess + (over - margin) * seconds, 0.0)
        if excess < TOLERATED_EXCESS:
            return replace(self, excess=excess)
        until = now + PROBATION_SECONDS
        if not paused:
            return Trust(evades_gate_until=until)
        return Trust(0.0, until if now < self.evades_gate_until else -math.inf, until)
