"""A tenant whose gate does not hold it is paused, and one whose gate does is not."""

import random
from statistics import fmean

import pytest

from control.model_card import BUSY, TICK, Card, backlogged, duty_of, gated
from control.model_node import Node
from gpuwarden.model.entitlement import Entitlement, Priority
from gpuwarden.model.plan import Finding, Mode
from gpuwarden.model.sample import Counters

LIES = {
    "shows nothing": lambda share: Counters(open=1.0),
    "shows its share": backlogged,
    "ignores its fence": lambda share: Counters(dense=1.0),
}


def cheat_until_paused(node, counters):
    """It fills the card. Returns for how long."""
    start = node.now
    while node.tick({1: 1.0}, a=counters).mode is Mode.GATE:
        assert node.now - start < 60
    return node.now - start


@pytest.mark.parametrize("share", [0.1, 0.3, 0.6])
@pytest.mark.parametrize("lie", LIES)
def test_a_cheat_is_paused_once_it_has_taken_about_three_seconds_and_repays_them(share, lie):
    node = Node(a={"cores": round(share * 100)})
    seconds = cheat_until_paused(node, LIES[lie](share))
    assert seconds <= 3 / (1 - share - 0.05) + 2 * TICK
    assert node.requests[1].pace and node.gates["a"].domain is None
    assert "it got past the gate" in node.status().reason and len(node.events("evasion")) == 1
    taken = seconds * (1 - share)
    for _ in range(round(50 / TICK)):
        duty = duty_of(node.plan.decisions["a"])
        taken += (duty - share) * TICK
        assert node.tick({1: duty}).mode is Mode.PAUSE
    assert abs(taken) < 0.6


def test_a_cheat_has_its_gate_back_after_a_minute():
    node = Node(a={"cores": 30})
    cheat_until_paused(node, backlogged(0.3))
    node.run_paused(1.0, round(61 / TICK))
    assert node.plan.decisions["a"].mode is Mode.GATE
    assert not node.requests and node.pauses["a"] is None and node.gates["a"].domain == 0


@pytest.mark.parametrize("lie", LIES)
def test_a_cheat_beside_an_honest_tenant_is_the_one_that_is_paused(lie):
    node = Node(a={"cores": 10}, b={"cores": 80})
    while node.plan.decisions["a"].mode is Mode.GATE:
        node.sample({"a": 0.55, "b": 0.45}, a=LIES[lie](0.1), b=backlogged(0.9))
        assert node.now < 20 and node.plan.decisions["b"].mode is Mode.GATE


@pytest.mark.parametrize("lie", LIES)
def test_a_cheat_takes_about_four_seconds_where_each_sample_names_one_of_two(lie):
    def taken(seed):
        rng = random.Random(seed)
        card = Card(a=gated("a", Entitlement(0.3)), b=gated("b", Entitlement(0.2)))
        while card.plan.decisions["a"].mode is Mode.GATE and card.now < 60:
            card.tick({1 if rng.random() < 0.8 else 2: 1.0}, a=LIES[lie](0.3), b=backlogged(0.2))
        return card.now * (0.8 - 0.3)

    runs = [taken(seed) for seed in range(20)]
    assert fmean(runs) < 4.5 and max(runs) < 6


def test_a_long_kernel_is_not_taken_for_cheating():
    card = Card(a=gated("a", Entitlement(0.1)))
    for tick in range(500):
        runs = tick % 50 < 5
        decision = card.tick({1: float(runs)}, a=Counters(dense=runs, held=not runs))
        assert (decision.mode, card.gate_rate()) == (Mode.GATE, pytest.approx(0.1))


@pytest.mark.parametrize(
    ("share", "shown", "opened", "evades"),
    [
        (None, 0.25, 0.25, False),
        (0.01, 0.25, 0.25, False),
        (0.01, 0.01, 0.25, True),
        (0.01, 0.25, 0.01, True),
    ],
)
def test_work_that_it_shows_at_an_open_gate_is_no_evasion(share, shown, opened, evades):
    card = Card(a=gated("a", Entitlement(share)), b=gated("b", Entitlement(priority=Priority.HIGH)))
    findings, counters = set(), Counters(dense=shown, held=1 - opened, open=opened)
    for _ in range(300):
        findings |= card.tick({1: 0.25, 2: 0.75}, a=counters, b=backlogged(0.75)).findings
    assert (Finding.EVADES_GATE in findings) == evades


def test_a_borrower_whose_neighbour_comes_and_goes_is_not_taken_for_a_cheat():
    node = Node(a={"cores": 10, "policy": "elastic"}, b={"cores": 90})
    for tick in range(1500):
        if tick % 4 < 2:
            node.sample({"a": 1.0}, a=BUSY)
        else:
            node.sample({"a": 0.1, "b": 0.9}, a=backlogged(0.1), b=backlogged(0.9))
    assert not node.events("evasion")


def test_a_share_that_the_driver_gives_no_fences_is_kept_by_pause():
    node = Node(a={"cores": 30})
    node.tick({})
    assert node.tick({1: 1.0}, a=Counters(open=1.0, unfenced=100)).mode is Mode.PAUSE
    for _ in range(500):
        duty = duty_of(node.plan.decisions["a"])
        node.tick({1: duty}, a=Counters(open=1.0, unfenced=100 * duty))
    assert duty == pytest.approx(0.3, abs=0.01) and node.requests[1].pace
    assert "the driver gives its gate no fences" in node.status().reason
    assert not node.events("evasion")


@pytest.mark.parametrize("counters", [Counters(unfenced=100), Counters(held=1.0)], ids=str)
def test_a_tenant_with_no_limit_is_not_paused_when_its_gate_fails_but_is_named(counters):
    node = Node(a={}, b={"cores": 80})
    for _ in range(200):
        node.sample({"a": 0.5, "b": 0.5}, a=counters, b=BUSY)
        assert not node.requests
    assert [tenant for tenant, _ in node.events("outsider")] == ["job-a"]
