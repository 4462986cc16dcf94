"""Who takes part in sharing, how each is held, and the targets that status shows."""

import pytest

from control.model_card import BUSY, Card, backlogged, gated, shimless
from control.model_node import Node
from gpuwarden.model.entitlement import Entitlement, Policy, Priority
from gpuwarden.model.plan import Finding, Mode
from gpuwarden.model.sample import Counters

HIGH = Entitlement(priority=Priority.HIGH)
TIME_LIMITS = [
    {"cores": 30},
    {"ceiling": 50},
    {"weight": 2},
    {"priority": "high"},
    {"priority": "low"},
]


def elastic(share):
    return Entitlement(share, Policy.ELASTIC)


def targets(card):
    return [decision.target for decision in card.plan.decisions.values()]


@pytest.mark.parametrize("limit", TIME_LIMITS, ids=str)
@pytest.mark.parametrize("policy", ["strict", "elastic", "off"])
def test_a_shim_with_no_limit_takes_part_beside_any_limit_unless_its_policy_is_off(limit, policy):
    node, takes_part = Node(a={"policy": policy}, b=limit), policy != "off"
    decision = node.tick({1: 0.5, 2: 0.5}, a=backlogged(0.5), b=backlogged(0.5))
    assert decision.mode is (Mode.GATE if takes_part else Mode.NONE)
    assert node.fenced == {"a": takes_part, "b": True} and not node.requests
    if takes_part:
        terms = node.gates["a"]
        assert (terms.reservation, terms.limit, terms.domain) == (0, 1, node.gates["b"].domain)
    else:
        assert node.gates["a"] is None


@pytest.mark.parametrize("limit", TIME_LIMITS, ids=str)
@pytest.mark.parametrize("policy", ["strict", "elastic"])
def test_no_shim_and_no_limit_is_never_touched(limit, policy):
    node = Node(a={"policy": policy}, b=limit | {"policy": policy}, no_shim="a")
    for _ in range(100):
        assert node.sample({"a": 0.9, "b": 0.1}, b=BUSY).mode is Mode.NONE
        assert 1 not in node.requests and not node.pauses.get("a")


@pytest.mark.parametrize(
    "limits",
    [{}, {"memory": "1Gi"}, {"policy": "elastic"}, {"cores": 30, "weight": 2, "policy": "off"}],
    ids=str,
)
def test_there_are_no_fences_where_nobody_has_a_time_limit(limits):
    node = Node(a=limits, b={}, c=limits, no_shim="c")
    for _ in range(10):
        node.sample({"a": 0.3, "b": 0.3, "c": 0.3})
    assert node.fenced == {"a": False, "b": False}
    assert not any(node.gates.values()) and not node.requests


def test_the_fences_go_when_the_last_tenant_with_a_limit_does():
    node = Node(a={}, b={"cores": 30})
    assert node.fenced["a"]
    del node.tenants["b"]
    node.tick(None)
    assert not node.fenced["a"] and node.gates["a"] is None


@pytest.mark.parametrize(
    ("limits", "terms"),
    [
        ({"cores": 30}, (0.3, 0.3, 1, 1)),
        ({"cores": 30, "policy": "elastic"}, (0.3, 1, 1, 1)),
        ({"cores": 30, "policy": "elastic", "ceiling": 60, "weight": 4}, (0.3, 0.6, 4, 1)),
        ({"ceiling": 60, "priority": "low"}, (0, 0.6, 1, 0)),
        ({"priority": "high"}, (0, 1, 1, 2)),
    ],
    ids=str,
)
def test_the_keys_become_a_reservation_a_limit_a_weight_and_a_priority(limits, terms):
    got = Node(a=limits).gates["a"]
    assert (got.reservation, got.limit, got.weight, got.priority) == terms


def test_a_shim_with_no_limit_is_shown_all_that_the_shares_leave():
    node = Node(a={}, b={"cores": 20}, c={"cores": 70})
    usage = {"a": 0.1, "b": 0.2, "c": 0.7}
    for _ in range(20):
        node.sample(usage, **{name: backlogged(each) for name, each in usage.items()})
    assert targets(node) == pytest.approx([0.1, 0.2, 0.7])
    assert node.status().reason == "held to the time that other tenants leave"


def test_targets_follow_a_lender_that_wakes():
    card = Card(a=gated("a", elastic(0.3)), b=gated("b", elastic(0.7)))
    for _ in range(5):
        card.tick({1: 1.0}, a=BUSY)
    assert targets(card)[0] == 1 and targets(card)[1] >= 0.7
    for _ in range(3):
        card.tick({2: 1.0}, a=backlogged(0.3), b=backlogged(0.7))
    assert targets(card) == pytest.approx([0.3, 0.7])


def test_a_tenant_in_the_middle_of_a_long_kernel_is_not_taken_for_idle():
    card = Card(a=gated("a", Entitlement(weight=1)), b=gated("b", Entitlement(weight=3)))
    for _ in range(10):
        card.tick({2: 1.0}, a=Counters(held=1.0), b=Counters(dense=1.0))
    assert targets(card) == pytest.approx([0.25, 0.75], abs=0.01)


def test_a_tenant_with_no_gate_is_reported_as_unable_to_give_way():
    card = Card(a=shimless("a", Entitlement()), b=gated("b", HIGH))
    assert Finding.CANNOT_GIVE_WAY in card.tick({1: 0.5, 2: 0.5}, b=BUSY).findings
    card = Card(a=gated("a", Entitlement()), b=gated("b", HIGH))
    for _ in range(2):
        findings = card.tick({2: 1.0}, a=Counters(held=1.0, yielded=1.0), b=BUSY).findings
    assert findings == {Finding.GIVES_WAY}


def test_an_mps_client_that_nothing_can_measure_takes_no_time_from_the_others():
    terms = Entitlement(weight=1)
    card = Card(a=gated("a", terms, uncredited=True), b=shimless("b", terms, uncredited=True))
    for _ in range(10):
        card.tick(None, a=BUSY)
    assert targets(card) == [1, None]
