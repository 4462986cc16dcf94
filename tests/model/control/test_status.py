"""Status and events say when a share or a priority is not met, and who is the cause."""

import pytest

from control.model_card import TICK, backlogged, duty_of
from control.model_node import Node
from gpuwarden.model.sample import Counters
from gpuwarden.node import outsiders

# Each sample names one process. A hundred of them tell 50 from 70, and fifty may not.
SETTLING = round(20 / TICK)


def beside_outsiders(node, names="b", ticks=600):
    """The driver slices the card evenly. Yields what `a` really gets, and its status."""
    for tick in range(ticks):
        is_gated = bool(node.tenants["a"].gated) and not node.plan.decisions["a"].pause
        runs = node.gate_rate() if is_gated else duty_of(node.plan.decisions["a"])
        got = runs / (1 + len(names))
        usage = {"a": got} | dict.fromkeys(names, (1 - got) / len(names))
        node.sample(usage, **({"a": backlogged(runs)} if is_gated else {}))
        if tick >= SETTLING:
            yield got, node.status()


def slice_with_b(node, **rates):
    """`b` is always on the card, whatever is done to it."""
    runs = node.gate_rate()
    node.sample({"a": runs / 2, "b": 1 - runs / 2}, a=backlogged(runs), **rates)


def part_that(flags):
    flags = list(flags)
    return sum(flags) / len(flags)


@pytest.mark.parametrize("no_shim", ["bc", "abc"], ids=["gated", "paused"])
@pytest.mark.parametrize("policy", ["strict", "elastic"])
@pytest.mark.parametrize(("cores", "busy"), [(70, "b"), (90, "b"), (60, "bc")])
def test_a_share_that_outsiders_take_is_not_said_to_be_met(cores, busy, policy, no_shim):
    """Samples name one process by chance, so a rare run of luck is allowed for."""
    node = Node(a={"cores": cores, "policy": policy}, b={}, c={}, no_shim=no_shim)
    seen = list(beside_outsiders(node, busy))
    assert all(got < cores / 100 - 0.15 for got, _ in seen)
    assert part_that(status.share_unmet for _, status in seen) > 0.95
    for _, status in seen:
        assert status.share_unmet == status.reason.startswith("share not met: ")
    names = ", ".join(f"job-{name}" for name in busy)
    assert part_that(f"({names}); start it with the shim" in s.reason for _, s in seen) > 0.9
    assert sorted(tenant for tenant, _ in node.events("outsider")) == names.split(", ")


@pytest.mark.parametrize("gets", [0.0, 0.2, 0.42, 0.6])
@pytest.mark.parametrize("neighbour", [0.2, 1.0], ids=["part", "full"])
def test_a_tenant_held_below_its_share_is_not_said_to_have_it(gets, neighbour):
    """A neighbour can have turns and not fill them, so the card need not be full."""
    node, rest = Node(a={"cores": 70}, b={}), min(neighbour, 1 - gets)
    for _ in range(SETTLING):
        node.tick({1: gets, 2: rest}, a=backlogged(gets), b=Counters(dense=rest, open=rest))
    assert node.status().share_unmet and node.status().reason.startswith("share not met: ")


@pytest.mark.parametrize(
    ("usage", "counters", "words"),
    [
        (0.7, backlogged(0.7), "held to its share"),
        (0.3, Counters(dense=0.3, open=1.0), "within its share"),
        (0.3, Counters(dense=0.3, held=0.1, open=0.9), "held to its share"),
        (0.0, Counters(open=1.0), "within its share"),
    ],
    ids=["busy", "light", "light, and waits for turns", "idle"],
)
def test_a_tenant_that_has_all_that_it_wants_is_not_said_to_lack_it(usage, counters, words):
    node = Node(a={"cores": 70}, b={})
    for _ in range(100):
        node.sample({"a": usage, "b": 1 - usage}, a=counters, b=backlogged(1 - usage))
        assert not node.status().share_unmet
    assert node.status().reason == words


def test_a_tenant_that_falls_a_few_turns_behind_and_catches_up_is_not_said_to_lack_its_share():
    node = Node(a={"cores": 70}, b={})
    for behind in [0, 0, 0, 0.2, 0.2, 0, -0.1, -0.1, -0.1, -0.1] * 10:
        got = 0.7 - behind
        node.sample({"a": got, "b": 1 - got}, a=backlogged(got), b=backlogged(1 - got))
        assert not node.status().share_unmet


def test_a_lender_that_wakes_and_gets_its_share_is_not_said_to_lack_it():
    node = Node(a={"cores": 70}, b={})
    for tick in range(200):
        got = 0.7 * (tick // 50 % 2)
        counters = backlogged(got) if got else Counters(open=1.0)
        node.sample({"a": got, "b": 1 - got}, a=counters, b=backlogged(1 - got))
        assert not node.status().share_unmet


def test_a_light_paused_tenant_on_a_card_with_room_is_not_said_to_lack_its_share():
    node = Node(a={"cores": 70}, b={}, no_shim="ab")
    for _ in range(200):
        node.sample({"a": 0.2, "b": 0.2})
        assert not node.status().share_unmet


def test_repaying_a_long_kernel_is_not_a_share_unmet():
    node = Node(a={"cores": 10})
    for tick in range(200):
        runs = tick % 50 < 5
        node.tick({1: float(runs)}, a=Counters(dense=runs, held=not runs))
        assert not node.status().share_unmet


def test_an_outsider_that_costs_nobody_anything_is_not_reported():
    node = Node(a={"cores": 70}, b={}, no_shim="b")
    for _ in range(600):
        node.sample({"a": 0.1, "b": 0.9}, a=Counters(dense=0.2, open=1.0))
        assert not node.status().share_unmet
    assert not node.events("outsider")


def test_a_share_that_fits_beside_an_outsider_is_seldom_said_to_be_unmet():
    seen = list(beside_outsiders(Node(a={"cores": 30}, b={}, no_shim="b")))
    assert sum(got for got, _ in seen) / len(seen) == pytest.approx(0.3, abs=0.03)
    assert part_that(status.share_unmet for _, status in seen) < 0.1


def test_an_outsider_is_reported_once_in_ten_minutes(monkeypatch):
    node = Node(a={"cores": 90}, b={}, no_shim="b")
    monkeypatch.setattr(outsiders, "time", type("Clock", (), {"monotonic": lambda: node.now}))
    list(beside_outsiders(node, ticks=round(700 / TICK)))
    message = f"takes no part in sharing, and costs job-a its share; {outsiders.REMEDY}"
    assert node.events("outsider") == [("job-b", message)] * 2


def test_an_outsider_beside_a_high_priority_is_named_only_while_that_has_work():
    node = Node(a={"priority": "high"}, b={}, no_shim="b")
    for _ in range(SETTLING):
        node.tick({2: 1.0}, a=Counters(open=1.0))
    assert "not met" not in node.status().reason and not node.events("outsider")
    node.sample({"a": 0.1, "b": 0.9}, a=Counters(dense=0.2, open=1.0))
    assert (
        "priority not met: a busy tenant takes no part in sharing (job-b)" in node.status().reason
    )
    ((tenant, message),) = node.events("outsider")
    assert tenant == "job-b" and "costs job-a its priority" in message


def test_shares_that_do_not_fit_are_named_as_the_cause():
    node = Node(a={"cores": 80}, b={"cores": 80})
    for _ in range(SETTLING):
        node.sample({"a": 0.5, "b": 0.5}, a=backlogged(0.5), b=backlogged(0.5))
    assert node.status().reason == "share not met: the busy tenants' shares add up to 160"
    assert not node.events("outsider")


@pytest.mark.parametrize("limits", [{}, {"cores": 10}], ids=str)
def test_a_kernel_that_never_ends_is_named_for_as_long_as_it_runs(limits):
    node, reasons = Node(a={"cores": 80}, b=limits), []
    node.change("b", is_stuck=True)
    for _ in range(600):
        slice_with_b(node, b=Counters(dense=0.5))
        reasons.append(node.status().reason)
    cause = "share not met: a kernel that cannot be stopped fills the GPU (job-b)"
    assert part_that(reason == cause for reason in reasons[SETTLING:]) > 0.95
    assert "cannot be stopped" in node.status("b").reason
    assert node.status("b").reason.startswith("over its share") == bool(limits)
    assert not node.events("outsider")


def test_a_kernel_that_outlasts_the_stops_of_a_paused_tenant_is_named():
    node = Node(a={"cores": 90}, b={"cores": 10}, no_shim="b")
    for _ in range(300):
        slice_with_b(node)
    assert node.status().reason.endswith("a kernel that cannot be stopped fills the GPU (job-b)")


def test_with_no_samples_status_says_that_the_share_is_not_checked():
    node = Node(a={"cores": 70})
    for _ in range(SETTLING):
        node.tick(None, a=backlogged(0.1))
    assert node.status().usage is None and "not being checked" in node.status().reason


def test_a_ceiling_that_nothing_enforces_is_not_said_to_be_kept():
    node = Node(a={"ceiling": 20}, b={"cores": 50}, no_shim="a")
    for name in "ab":
        node.change(name, uncredited=True)
    node.tick(None, b=backlogged(0.5))
    assert node.status().reason.startswith("its time is not limited: ")
