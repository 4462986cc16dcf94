"""The control step against a model of the card, with no clock and no processes."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from control import model_card
from control.model_card import TICK, Card, duty_of
from gpuwarden.control.step import step
from gpuwarden.control.tuning import Tuning
from gpuwarden.model.entitlement import Entitlement
from gpuwarden.model.plan import Finding
from gpuwarden.model.sample import Counters, Sample


def gated(share, name="a"):
    return model_card.gated(name, Entitlement(share))


def paused(share, name="a"):
    return model_card.shimless(name, Entitlement(share))


def test_usage_counts_all_periods_not_only_a_tenants_own_samples():
    card = Card(a=paused(None), b=paused(None, "b"))
    for tick in range(200):
        decision = card.tick({1 + tick % 2: 0.99})
    assert decision.usage == pytest.approx(0.495, abs=0.02)


def test_counters_divide_the_total_whichever_pid_is_credited():
    card = Card(a=gated(0.3), b=gated(0.6, "b"))
    for tick in range(60):
        charges = {"a": Counters(sparse=0.3), "b": Counters(dense=0.6)}
        card.tick({1 if tick % 3 == 0 else 2: 0.67}, **charges)
    usage = [decision.usage for decision in card.plan.decisions.values()]
    assert usage == pytest.approx([0.07, 0.6], abs=0.01)


def test_a_pause_settles_on_the_share():
    assert Card(a=paused(0.3)).run_paused(0.9, 50) * 0.9 == pytest.approx(0.3, abs=0.005)


def test_a_pause_shuts_whole_periods_to_repay_debt_but_not_blindly():
    card = Card(a=paused(0.3))
    for _ in range(10):
        decision = card.tick({1: 1.0})
    assert duty_of(decision) == 0
    for _ in range(10):
        decision = card.tick(None)
    assert duty_of(decision) == pytest.approx(0.3)


def test_idleness_banks_nothing_for_a_paused_tenant():
    card = Card(a=paused(0.3))
    assert card.run_paused(0.0, 500) == 1
    assert card.run_paused(1.0, 2) < 0.3


counters = st.floats(0, 2**64 / 1e9)
ticks = st.tuples(
    st.none() | st.dictionaries(st.integers(1, 3), st.floats(0, 1), max_size=1),
    st.builds(Counters, *[counters] * 5, st.sampled_from([0, 0, 0, 2**32])),
    st.none() | st.integers(1, 99).map(lambda cores: cores / 100),
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(ticks, max_size=40))
def test_no_counters_or_sample_makes_a_plan_invalid(history):
    card = Card(a=gated(0.3), b=paused(0.5, "b"))
    for busy, counters, target in history:
        card.change("a", counters=counters, entitlement=Entitlement(target))
        card.tick(busy)
        for decision in card.plan.decisions.values():
            assert decision.target is None or 0 < decision.target <= 1
            assert all(0.01 < scale < 100 for scale in decision.scales)
            assert decision.usage is None or 0 <= decision.usage < math.inf
            if pause := decision.pause:
                assert 0 <= pause.duty <= 1 and 0 <= pause.limit <= 1 and 0 < pause.period < 2


def test_a_tenant_that_stays_busy_without_turns_gets_its_share_of_wall_time():
    card = Card(a=paused(0.3))
    for _ in range(30):
        decision = card.tick({1: 1.0})
    assert duty_of(decision) == pytest.approx(0.3)
    assert Finding.BUSY_WHILE_STOPPED in decision.findings


@pytest.mark.parametrize(("ticks_away", "still_owes"), [(1, True), (100, False)])
def test_a_debt_outlasts_the_tenants_processes_and_is_repaid_by_rest(ticks_away, still_owes):
    card = Card(a=paused(0.3))
    for _ in range(10):
        card.tick({1: 1.0})
    for _ in range(ticks_away):
        card.now += TICK
        card.state, _ = step(card.state, Sample(card.now, None, {}), Tuning())
    assert (duty_of(card.tick(None)) == 0) == still_owes


def test_a_paused_tenant_whose_queue_has_drained_is_not_taken_for_a_waiting_rank():
    card = Card(a=paused(0.03))
    for _ in range(5):
        card.tick({1: 1.0})
    for _ in range(20):
        assert duty_of(card.tick({})) == 0
    assert Finding.BUSY_WHILE_STOPPED not in card.tick({1: 1.0}).findings


@pytest.mark.parametrize(("need", "set_aside"), [(0.0, 0.0), (0.1, 0.125), (1.0, 0.5)])
def test_the_scheduler_sets_aside_for_a_paused_tenant_little_more_than_it_uses(need, set_aside):
    card = Card(a=paused(0.5))
    card.run_paused(need, 100)
    assert card.plan.decisions["a"].pause.limit == pytest.approx(set_aside, abs=0.01)
