"""What each tenant is said to have spent adds up to what it did."""

from itertools import cycle, islice
from statistics import fmean

import pytest

from control.model_card import TICK, Card, backlogged, duty_of, gated, shimless
from gpuwarden.control.usage import Basis
from gpuwarden.model.entitlement import Entitlement


def test_the_lag_behind_a_gates_bursts_is_not_billed_to_a_paused_neighbour():
    card = Card(a=gated("a", Entitlement(share=0.5)), b=shimless("b", Entitlement(share=0.1)))
    bursts, billed = [0.5, 0.1] * 200, []
    for tick, burst in enumerate(bursts):
        named = 2 if tick % 3 == 0 else 1
        card.tick({named: bursts[tick - 1] + 0.1}, a=backlogged(burst))
        billed.append([spent.on_gpu for spent in card.plan.spent.values()])
    assert card.state.basis is Basis.REMAINDER and min(map(min, billed)) >= 0
    assert sum(map(sum, billed[100:])) == pytest.approx(0.4 * 300 * TICK, rel=0.01)


def test_a_paused_run_that_fits_beside_a_gate_is_not_taken_to_slice_its_batches():
    """It leaves gaps, so it runs for longer than its share, while the gate waits."""
    card = Card(a=gated("a", Entitlement(0.3)), b=shimless("b", Entitlement(0.3)))
    for tick in range(100):
        rate, other = card.gate_rate(), 0.6 * duty_of(card.plan.decisions["b"])
        card.tick({1 + tick % 2: rate + other}, a=backlogged(rate))
    billed = [card.plan.spent[name].on_gpu / TICK for name in "ab"]
    assert [rate, other, *billed] == pytest.approx([0.3] * 4, abs=0.003)


@pytest.mark.parametrize(
    ("named", "counted"),
    [((1, 2, 3, 2, 3, 1, 3, 2, 3, 2), 1.0), ((1, 2, 3, 1, 3, 2), 0.6)],
    ids=["seldom-named", "undercounted"],
)
def test_paused_tenants_do_not_pay_for_a_gates_work(named, counted):
    share = Entitlement(0.2)
    card = Card(a=gated("a", share), b=shimless("b", share), c=shimless("c", share))
    got = []
    for pid in islice(cycle(named), 600):
        got.append(sum(duty_of(card.plan.decisions[name]) for name in "bc"))
        busy = min(0.2 + got[-1], 0.7)  # At first neither is paused.
        card.tick({pid: busy}, a=backlogged(0.2 * counted))
    assert fmean(got[300:]) == pytest.approx(0.4, abs=0.01)
