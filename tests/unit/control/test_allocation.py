"""What must hold of any division of a card."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuwarden.control.allocator import FLOOR, Bid, allocate
from gpuwarden.model.entitlement import Entitlement, Policy, Priority

CLOSE = 1e-9
percent = st.integers(1, 100).map(lambda n: n / 100)
seeded = settings(derandomize=True, max_examples=150, deadline=None)
entitlements = st.builds(
    Entitlement,
    share=st.sampled_from([None, 0.05, 0.1]) | percent,
    policy=st.sampled_from([Policy.ELASTIC, Policy.STRICT]),
    weight=st.sampled_from([None, 2, 3, 99999]),
    ceiling=st.none() | percent,
    priority=st.sampled_from(Priority),
)
bids = st.builds(Bid, entitlements, st.sampled_from([1, 0]) | percent)
cards = st.lists(bids, min_size=1, max_size=8).map(lambda each: dict(enumerate(each)))


def used(bids):
    return {name: min(target, bids[name].wanted) for name, target in allocate(bids).items()}


def promised(bid):
    return max(bid.entitlement.guarantee, FLOOR)


@seeded
@given(cards)
def test_guarantees_are_met_or_scale_down_together(bids):
    fits = sum(min(promised(each), each.wanted) for each in bids.values()) <= 1
    scale = 1 if fits else 1 / sum(map(promised, bids.values()))
    for name, got in used(bids).items():
        assert got >= min(bids[name].wanted, promised(bids[name]) * scale) - CLOSE


@seeded
@given(cards)
def test_limits_are_kept_and_every_target_is_positive(bids):
    for name, target in allocate(bids).items():
        assert 0 < target <= bids[name].entitlement.most + CLOSE


@seeded
@given(cards)
def test_no_time_is_idle_while_someone_may_use_it_and_none_is_given_twice(bids):
    needed = sum(min(each.wanted, each.entitlement.most) for each in bids.values())
    assert sum(used(bids).values()) == pytest.approx(min(needed, 1))


@seeded
@given(cards)
def test_spare_time_goes_by_priority_and_then_by_weight(bids):
    got = used(bids)
    extra = {n: (got[n] - promised(b)) / (b.entitlement.weight or 1) for n, b in bids.items()}
    for short, a in bids.items():
        if got[short] >= min(a.wanted, a.entitlement.most) - CLOSE:
            continue
        for name, b in bids.items():
            if extra[name] > CLOSE:
                assert b.entitlement.priority.rank >= a.entitlement.priority.rank
                if b.entitlement.priority is a.entitlement.priority:
                    assert extra[name] <= extra[short] + CLOSE


@seeded
@given(cards)
def test_a_tenant_that_wakes_finds_its_guarantee_waiting(bids):
    if sum(map(promised, bids.values())) <= 1:
        for name, target in allocate(bids).items():
            assert target >= promised(bids[name]) - CLOSE


def test_what_one_leaves_is_divided_by_weight_on_top_of_the_guarantees():
    terms = {"a": (0.2, 1, 1), "b": (0.1, 3, 1), "c": (0.5, 1, 0.1)}
    bids = {
        name: Bid(Entitlement(share, Policy.ELASTIC, weight), wanted)
        for name, (share, weight, wanted) in terms.items()
    }
    assert list(used(bids).values()) == pytest.approx([0.35, 0.55, 0.1])
