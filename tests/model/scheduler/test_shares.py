"""What the scheduler promises of any mix: by its policy alone, and through fake gates."""

import random
from dataclasses import replace

import pytest

from scheduler.mixes import allotted, busy_mix
from scheduler.virtual_card import BURST, HIGH, LOW, MS, QUANTUM, Tenant, run

pytestmark = [pytest.mark.sanitized, pytest.mark.parametrize("driver", ["policy", "dispatch"])]

SEEDS = range(30)
WINDOW = 2.0
# A window can begin or end anywhere in a turn, and a reservation waits 0.1 s for a higher priority.
A_TURN, PATIENCE = QUANTUM + 4 * MS, 0.1
# Through gates, the card idles from the end of a batch to the next look.
LOST = {"policy": 0.003, "dispatch": 0.02}
# And what a tenant used between two looks is an estimate, until NVML corrects it.
MISJUDGED = {"policy": 0.0, "dispatch": 0.01}


def mixes(driver, seconds=7):
    for seed in SEEDS:
        for priorities in (False, True):
            tenants = busy_mix(seed, priorities=priorities)
            yield tenants, run(driver, tenants, seconds, seed)


def shares(driver, *tenants, seconds=9):
    return [outcome.share() for outcome in run(driver, list(tenants), seconds)]


def test_reservations_are_met_over_any_two_seconds(driver):
    for tenants, outcomes in mixes(driver):
        for tenant, outcome in zip(tenants, outcomes, strict=True):
            behind = min(tenant.reservation * PATIENCE, 2 * QUANTUM)
            due = tenant.reservation * WINDOW - behind - A_TURN
            assert min(outcome.windows(WINDOW)) * WINDOW >= due, (tenant, tenants)


def test_nobody_passes_its_limit_by_more_than_it_may_save(driver):
    for tenants, outcomes in mixes(driver):
        for tenant, outcome in zip(tenants, outcomes, strict=True):
            most = tenant.limit * (WINDOW + PATIENCE) + A_TURN
            assert max(outcome.windows(WINDOW)) * WINDOW <= most, (tenant, tenants)
            assert outcome.used(0, 7) <= (tenant.limit + MISJUDGED[driver]) * 7 + A_TURN, tenants


def test_the_card_is_as_busy_as_the_limits_allow(driver):
    for tenants, outcomes in mixes(driver):
        allowed = min(sum(tenant.limit for tenant in tenants), 1)
        busy = sum(outcome.share(0) for outcome in outcomes)
        assert busy >= allowed - LOST[driver], tenants


def test_busy_tenants_get_what_the_allocator_says(driver):
    for tenants, outcomes in mixes(driver, seconds=11):
        got = [outcome.share() for outcome in outcomes]
        assert got == pytest.approx(allotted(tenants), abs=0.015), tenants


def test_what_a_light_tenant_leaves_goes_where_the_allocator_says(driver):
    for seed in SEEDS:
        rng, (first, *others) = random.Random(seed), busy_mix(seed)
        period = rng.choice([0.05, 0.13])
        batches = max(int(period * rng.uniform(0.05, 0.6) / first.batch), 1)
        tenants = [replace(first, period=period, batches=batches), *others]
        got = shares(driver, *tenants)
        assert got == pytest.approx(allotted(tenants), abs=0.025), tenants


@pytest.mark.parametrize(
    ("tenants", "expected"),
    [
        ([Tenant(0.2), Tenant(0.4)], [0.4, 0.6]),
        ([Tenant(0.2), Tenant(0.4, 0.5)], [0.5, 0.5]),
        ([Tenant(0.2, priority=HIGH), Tenant(0.4)], [0.6, 0.4]),
        ([Tenant(weight=1), Tenant(weight=3), Tenant(weight=6)], [0.1, 0.3, 0.6]),
        ([Tenant(weight=99, priority=LOW), Tenant(), Tenant(0, 0.3, 1, HIGH)], [0.01, 0.69, 0.3]),
        ([Tenant(0.2, 0.2), Tenant(0.7, 0.7), *[Tenant()] * 3], [0.2, 0.7, *[0.033] * 3]),
        ([Tenant(0.8), Tenant(0.4)], [0.667, 0.333]),
        ([Tenant(0.8, priority=LOW), Tenant(0.8, priority=HIGH)], [0.5, 0.5]),
        ([Tenant(0.04, 0.04, batch=10 * MS)] * 20, [0.04] * 20),
    ],
    ids=[
        "the rest is split evenly",
        "a limit leaves more to others",
        "the rest goes by priority",
        "weights",
        "priority before weight",
        "shares beside tenants with none",
        "overbooked",
        "overbooked across priorities",
        "twenty",
    ],
)
def test_worked_examples(driver, tenants, expected):
    assert shares(driver, *tenants) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("neighbour", [Tenant(), Tenant(0.4), Tenant(weight=1000)], ids=repr)
def test_a_higher_priority_goes_first(driver, neighbour):
    """It waits for nobody: its request of 7 ms is done within the tick in which it came."""
    server = Tenant(priority=HIGH, period=0.05, batches=7, start=0.001)
    served, other = run(driver, [server, neighbour], 5)
    done_at_once = [served.used(n * 0.05, n * 0.05 + 0.01) for n in range(100)]
    assert done_at_once == pytest.approx([7 * MS] * 100)
    assert other.share() == pytest.approx(0.86, abs=LOST[driver])


def test_the_lowest_priority_still_moves(driver):
    _, low = run(driver, [Tenant(priority=HIGH), Tenant(priority=LOW)], 9)
    assert 0.008 < low.share() < 0.015 and low.longest_wait < A_TURN / 0.01


@pytest.mark.parametrize("slept", [1, 30])
@pytest.mark.parametrize(
    ("sleeper", "due"),
    [(Tenant(), 0.5), (Tenant(0.3), 0.65), (Tenant(0.3, 0.3), 0.3), (Tenant(0, 0.2, 1, HIGH), 0.2)],
    ids=["weight", "elastic", "strict", "ceiling"],
)
def test_a_sleeper_saves_no_more_than_its_burst_and_a_few_turns(driver, sleeper, due, slept):
    woken, _ = run(driver, [replace(sleeper, start=slept), Tenant()], slept + 2)
    extra = woken.used(slept, slept + 2) - 2 * due
    saved = (sleeper.reservation or sleeper.limit % 1) * BURST
    assert -A_TURN <= extra <= saved + 3 * QUANTUM


def test_time_that_was_borrowed_is_not_held_against_the_borrower(driver):
    borrower, _ = run(driver, [Tenant(0.3), Tenant(0.7, start=20)], 23)
    assert borrower.share(1, 20) > 0.99
    assert min(borrower.windows(WINDOW)) * WINDOW >= 0.3 * (WINDOW - PATIENCE) - A_TURN


def test_idle_time_is_lent_at_once_and_is_back_within_a_quantum_and_a_batch(driver):
    lender = Tenant(0.7, period=0.503, batches=100)
    lent, borrower = run(driver, [lender, Tenant(0.3)], 9)
    assert lent.longest_wait <= QUANTUM + 2 * MS
    assert lent.share(0) + borrower.share(0) > 1 - LOST[driver]


@pytest.mark.parametrize("batch", [0.05, 0.2, 0.9])
@pytest.mark.parametrize(
    ("terms", "due"),
    [(Tenant(0.3, 0.3), 0.3), (Tenant(), 0.5), (Tenant(priority=LOW, reservation=0.2), 0.2)],
    ids=["limit", "weight", "reservation"],
)
def test_a_batch_that_outlasts_its_turn_is_repaid(driver, terms, due, batch):
    long, short = run(driver, [replace(terms, batch=batch), Tenant()], 60)
    assert [long.share(0), short.share(0)] == pytest.approx([due, 1 - due], abs=0.025)
