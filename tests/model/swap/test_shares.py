"""What swapping does to the judging of shares."""

import pytest

from control.model_card import NO_LIMIT, Card, backlogged, gated
from gpuwarden.model.entitlement import Entitlement
from gpuwarden.model.plan import Finding, Mode
from gpuwarden.model.sample import Counters


@pytest.mark.parametrize(("is_moving", "mode"), [(True, Mode.GATE), (False, Mode.PAUSE)])
def test_the_copies_of_a_move_are_not_work_that_got_past_the_gate(is_moving, mode):
    card = Card(a=gated("a", Entitlement(0.1), is_moving=is_moving))
    for _ in range(40):
        decision = card.tick({1: 1.0}, a=Counters(open=1.0))
    assert decision.mode is mode


@pytest.mark.parametrize("is_swapped", [True, False])
def test_a_swapped_tenant_has_no_shortfall(is_swapped):
    card = Card(a=gated("a", Entitlement(0.7), is_swapped=is_swapped), b=gated("b", NO_LIMIT))
    for _ in range(100):
        decision = card.tick({2: 1.0}, a=backlogged(0), b=Counters(dense=1.0, open=1.0))
    assert (Finding.CROWDED_OUT in decision.findings) != is_swapped
