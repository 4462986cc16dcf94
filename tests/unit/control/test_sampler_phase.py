import pytest

from gpuwarden.control.sampler_phase import SAMPLER_PERIOD, unlocked_period


@pytest.mark.parametrize("wanted", [0.005, 0.02, 0.025, 0.05, 0.1, 0.2])
def test_no_period_locks_phase_with_the_sampler(wanted):
    period = unlocked_period(wanted, SAMPLER_PERIOD)
    assert period == pytest.approx(wanted, rel=0.25)
    in_first_third = [sample * SAMPLER_PERIOD % period < period / 3 for sample in range(50)]
    assert sum(in_first_third) / 50 == pytest.approx(1 / 3, abs=0.05)
