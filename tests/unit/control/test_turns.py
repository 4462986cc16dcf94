from itertools import pairwise

import pytest
from gpuwarden.control.turns import SAMPLER_PERIOD, TurnRequest, lay_out, unlocked_period
from hypothesis import given, settings
from hypothesis import strategies as st

fractions = st.floats(0, 1)
requests = st.builds(TurnRequest, st.floats(0.01, 0.99), fractions, fractions)


@settings(derandomize=True, deadline=None)
@given(st.dictionaries(st.text(max_size=3), requests, min_size=1, max_size=20))
def test_turns_fill_the_period_and_never_overlap(wanted):
    turns = sorted(lay_out(wanted).values(), key=lambda turn: turn.start)
    assert all(a.start + a.length == pytest.approx(b.start) for a, b in pairwise(turns))
    assert sum(turn.length for turn in turns) == pytest.approx(1)
    assert all(turn.length > 0 for turn in turns)


@pytest.mark.parametrize("wanted", [0.005, 0.02, 0.025, 0.05, 0.1, 0.2])
def test_no_period_locks_phase_with_the_sampler(wanted):
    period = unlocked_period(wanted)
    assert period == pytest.approx(wanted, rel=0.25)
    in_first_third = [sample * SAMPLER_PERIOD % period < period / 3 for sample in range(50)]
    assert sum(in_first_third) / 50 == pytest.approx(1 / 3, abs=0.05)


def test_turns_are_strict_only_on_a_full_card_and_for_a_tenant_that_fills_its_own():
    roomy = lay_out({"a": TurnRequest(0.3, 0.3, 0.3), "b": TurnRequest(0.6, 0.6, 0.6)})
    full = lay_out({"a": TurnRequest(0.4, 0.4, 0.1), "b": TurnRequest(0.6, 0.6, 0.6)})
    assert [turn.strict for turn in (*roomy.values(), *full.values())] == [False] * 3 + [True]
