"""Periods that cannot lock phase with NVML's sampler, which would always credit one tenant."""

import math

SAMPLER_PERIOD = 0.2  # an H100's, which stands until a card's own has been learnt
# An irrational number of periods a sample makes the sampling instants sweep the whole period.
SWEEP = math.sqrt(5) - 2


def unlocked_period(wanted: float, sampler: float) -> float:
    """The period nearest to the one wanted whose phase drifts evenly against the sampler."""
    if wanted > sampler:  # Then it is the sampler that must drift against the period.
        return sampler**2 / unlocked_period(sampler**2 / wanted, sampler)
    whole = math.floor(sampler / wanted)
    choices = (sampler / (whole + part) for part in (SWEEP, 1 - SWEEP))
    return min(choices, key=lambda period: abs(period - wanted))
