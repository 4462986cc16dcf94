"""The loop that brings what the scheduler charges a gate into line with NVML."""

import math
import random
import statistics

import pytest

from control.model_card import NO_LIMIT, TICK, Card, backlogged, duty_of, gated, shimless
from gpuwarden.control.loops import GateLoop
from gpuwarden.control.tuning import Tuning
from gpuwarden.model.entitlement import Entitlement
from gpuwarden.model.plan import Finding
from gpuwarden.model.sample import Counters


def alone(share):
    return Card(a=gated("a", Entitlement(share)))


@pytest.mark.parametrize("share", [0.1, 0.3, 0.7])
@pytest.mark.parametrize("density", [0.8, 1.0, 1.3])
@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_a_gate_starts_from_the_share_and_is_trimmed_onto_it(share, density, kind):
    card = alone(share)
    assert card.gate_rate(kind=kind) == share
    assert card.run_gated(density, 40, kind) * density == pytest.approx(share, rel=0.01)


@pytest.mark.parametrize("density", [0.8, 1.3])
def test_a_share_as_small_as_nvmls_resolution_is_trimmed_too_but_slowly(density):
    assert alone(0.01).run_gated(density, 400) * density == pytest.approx(0.01, rel=0.01)


def test_a_launch_bound_tenant_is_let_go_and_caught_again_when_it_turns_heavy():
    card = alone(0.3)
    assert card.run_gated(0.22, 10, "sparse") == 1
    assert card.run_gated(0.22, 500, "sparse") == 1
    assert card.gate_rate(kind="dense") == pytest.approx(0.3)


def test_a_new_share_applies_at_once_and_keeps_the_trim():
    card = alone(0.3)
    card.run_gated(0.8, 40)
    card.change("a", entitlement=Entitlement(0.6))
    assert card.tick({1: 0.3}, a=backlogged(0.375)).target == 0.6
    assert card.gate_rate() == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize("busy", [None, {1: 0.0}], ids=["no samples", "idle"])
def test_the_gate_holds_still_without_evidence(busy):
    card = alone(0.3)
    rate = card.run_gated(0.8, 40)
    for _ in range(100):
        decision = card.tick(busy)
    assert card.gate_rate() == pytest.approx(rate, abs=1e-3)
    assert (decision.usage is None) == (busy is None) == (Finding.NO_SAMPLES in decision.findings)


def test_what_is_learnt_beside_an_outsider_is_unlearnt_when_it_rests():
    """The driver slices the two, so a batch takes twice its GPU time."""
    card, rng = Card(a=gated("a", Entitlement(0.3)), b=shimless("b", NO_LIMIT)), random.Random(1)
    got = []
    for _ in range(3000):
        rate = card.gate_rate()
        got.append(rate / 2)
        card.tick({1 if rng.random() < rate / 2 else 2: 1.0}, a=backlogged(rate))
    assert statistics.fmean(got[300:]) == pytest.approx(0.3, abs=0.02)
    assert card.run_gated(1.0, 30) == pytest.approx(0.3, abs=0.01)


def test_a_newcomers_first_work_is_not_charged_to_a_gate_for_good():
    """NVML names one process in each sample, and for a while that happens to be the gate's."""
    card = Card(a=gated("a", Entitlement(0.25)), b=shimless("b", Entitlement(0.2)))
    card.run_gated(1.0, 20)
    unnoticed = 5
    for tick in range(50):
        rate = card.gate_rate()
        other = 0.2 if tick <= unnoticed else min(duty_of(card.plan.decisions["b"]), 0.2)
        card.tick({1 if tick < unnoticed else 1 + tick % 2: rate + other}, a=backlogged(rate))
    assert rate == pytest.approx(0.25, abs=0.005)


def test_the_error_goes_to_the_tenant_whose_time_is_an_estimate():
    card = Card(a=gated("a", Entitlement(0.2)), b=gated("b", Entitlement(0.4)))
    for tick in range(100):
        sparse, dense = card.gate_rate("a", "sparse"), card.gate_rate("b")
        rates = {"a": backlogged(sparse, "sparse"), "b": backlogged(dense)}
        card.tick({1 + tick % 2: sparse / 2 + dense}, **rates)
    assert [sparse / 2, dense] == pytest.approx([0.2, 0.4], abs=0.01)


@pytest.mark.parametrize("density", [0.0, 1000.0])
def test_nvml_that_is_wildly_wrong_cannot_stop_or_free_a_gate(density):
    card = alone(0.2)
    for _ in range(10):
        card.tick({1: min(0.2 * density, 1)}, a=backlogged(0.2))
    for _ in range(500):
        card.tick({1: min(0.2 * density, 0.24)}, a=backlogged(card.gate_rate()))
        assert 0.2 / 3 < card.gate_rate() < 0.2 * 3


@pytest.mark.parametrize("seconds", [0.2, 0.6, 0.8])
def test_the_gate_closes_in_on_its_share_however_long_the_windows(seconds):
    """The counters overstate this load's kernels by half."""
    loop, usages = GateLoop(), []
    for _ in range(round(6 / seconds)):
        rate = 0.1 / loop.scales[1]
        usages.append(rate / 1.5)
        counters = backlogged(rate, "sparse")
        loop = loop.updated(Tuning().gate, usages[-1], counters, seconds)
    assert usages[-1] == pytest.approx(0.1, abs=0.001) and max(usages) < 0.102


@pytest.mark.parametrize("share", [0.02, 0.04, 0.1, 0.3])
def test_a_small_share_wanders_little_more_than_a_large_one(share):
    """Each sample credits the whole of a busy card to one tenant, by chance."""
    loop, rng, trims = GateLoop(), random.Random(1), []
    for _ in range(20_000):
        rate = share / loop.scales[1]
        credited = 0.8 * (rng.random() < rate / 0.8)
        loop = loop.nudged(Tuning().gate, credited, backlogged(rate, "sparse"), 0.2, slicing=1)
        trims.append(math.log(rate / share))
    assert statistics.pstdev(trims) < 0.4


def test_a_small_error_is_mended_though_idle_samples_come_between_bursts():
    card = Card(a=gated("a", Entitlement(share=0.3)))
    for _ in range(60):
        for rate in (0.5, 0.5, 0.5, 0.0):
            decision = card.tick({1: 0.9 * rate} if rate else {}, a=backlogged(rate))
    assert decision.scales[0] == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("density", [0.9, 1, 1.1])
def test_bursts_beside_a_neighbour_are_charged_for_their_density_and_not_for_nvmls_lag(density):
    card = Card(a=gated("a", Entitlement(share=0.1)), b=gated("b", Entitlement(share=0.2)))
    last = 0.0
    for _ in range(120):
        for rate in (0.5, 0.0, 0.0, 0.0, 0.0):
            shown, last = (rate + last) / 2, rate  # half a sample late
            busy = {1: density * shown, 2: density * 0.2}
            decision = card.tick(busy, a=backlogged(rate), b=backlogged(0.2))
    assert decision.scales[0] == pytest.approx(density, abs=0.01)


def test_nvmls_lag_is_allowed_for_just_after_a_burst_and_not_long_after():
    def charge_after(idle_samples, usage):
        gains = Tuning().gate
        loop = GateLoop().updated(gains, 0.8, backlogged(0.8), TICK)
        for _ in range(idle_samples):
            loop = loop.updated(gains, 0.0, Counters(), TICK)
        return loop.updated(gains, usage, backlogged(0.01), TICK).scales[0]

    assert charge_after(1, usage=0.4) == 1
    assert charge_after(50, usage=0.4) > 1.1


@pytest.mark.parametrize("leaves", [True, False], ids=["has left", "is idle"])
def test_work_that_a_neighbour_hid_is_not_put_down_to_later_tenants(leaves):
    card = Card(**{name: gated(name, Entitlement(share=0.4)) for name in "abc"})
    for _ in range(100):
        card.tick({2: 0.02, 3: 0.08}, b=backlogged(0.02))
    if leaves:
        del card.tenants["c"]
    for _ in range(15 if leaves else 60):
        card.tick({})
    billed = 0.0
    for _ in range(25):
        card.tick({1: 0.4, 2: 0.4}, a=backlogged(0.4), b=backlogged(0.4))
        billed += card.plan.spent["a"].on_gpu
    assert billed == pytest.approx(0.4 * 25 * TICK, rel=0.03)
