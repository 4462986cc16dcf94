"""When a step may be put off."""

import pytest

from control.model_card import Card, backlogged, gated, shimless
from gpuwarden.control.polling import can_wait
from gpuwarden.model.entitlement import Entitlement, Policy


@pytest.mark.parametrize("policy", [Policy.STRICT, Policy.ELASTIC])
@pytest.mark.parametrize("working", ["a", "ab"])
def test_it_can_wait_while_everyone_has_a_gate(policy, working):
    """The scheduler lends and takes back time without the agent."""
    card = Card(**{name: gated(name, Entitlement(0.4, policy)) for name in "ab"})
    for _ in range(20):
        card.tick({1: 0.4 * len(working)}, **dict.fromkeys(working, backlogged(0.4)))
    assert can_wait(card.state, card.plan)


def test_it_cannot_wait_while_a_paused_tenant_has_the_card_to_itself_busy_or_idle():
    card = Card(a=shimless("a", Entitlement(0.3)))
    assert not can_wait(card.state, card.plan)
    card.run_paused(need=1, ticks=10)
    assert not can_wait(card.state, card.plan)
