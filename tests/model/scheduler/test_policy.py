"""What only the policy can show: groups, exact handovers and extreme terms."""

import random
from dataclasses import replace

import pytest

from scheduler.mixes import allotted, busy_mix
from scheduler.virtual_card import HIGH, LOW, MS, Kind, Tenant, run

pytestmark = pytest.mark.sanitized


def group(*terms, **more):
    return Tenant(*terms, kind=Kind.GROUP, **more)


def shares(tenants, seconds=11):
    outcomes = zip(tenants, run("policy", tenants, seconds), strict=True)
    return [outcome.share() for tenant, outcome in outcomes if tenant.kind is not Kind.GROUP]


def test_the_card_never_idles_while_one_with_no_limit_has_work():
    for seed in range(40):
        rng = random.Random(seed)
        fitful = [
            replace(tenant, period=rng.uniform(0.003, 0.3), batches=rng.randint(1, 30))
            for tenant in busy_mix(seed)
        ]
        tenants = [*fitful, Tenant(priority=rng.randrange(3))]
        outcomes = run("policy", tenants, 3)
        for tick in zip(*(outcome.windows(0.01) for outcome in outcomes), strict=True):
            assert sum(tick) == pytest.approx(1, abs=0.01), tenants


@pytest.mark.parametrize(
    ("tenants", "expected"),
    [
        ([group(), *[Tenant(group=0)] * 4, Tenant()], [0.125] * 4 + [0.5]),
        ([group(0, 0.3), Tenant(group=0), Tenant(0.9, group=0)], [0.015, 0.285]),
        ([group(0.6, priority=LOW), *[Tenant(group=0)] * 2, Tenant()], [0.3, 0.3, 0.4]),
        ([group(), Tenant(priority=HIGH, group=0), Tenant()], [0.5, 0.5]),
        ([group(), Tenant(0, 0.1, group=0), Tenant()], [0.1, 0.9]),
        ([group(0.8), Tenant(group=0, stop=0), Tenant()], [0, 1]),
        ([group(0.8), Tenant()], [1]),
        (
            [group(), group(weight=3), Tenant(group=0), Tenant(group=1), Tenant(weight=2, group=1)],
            [0.25, 0.25, 0.5],
        ),
    ],
    ids=[
        "more members bring no more time",
        "a group's limit binds its members",
        "a group's reservation",
        "a member's priority counts only inside",
        "what a member may not use is lent",
        "an idle group",
        "an empty group",
        "weights at both levels",
    ],
)
def test_groups(tenants, expected):
    got = shares(tenants)
    assert got == pytest.approx(expected, abs=0.01)


def test_to_its_neighbours_a_group_is_one_tenant():
    for seed in range(30):
        first, *others = tenants = busy_mix(seed)
        members = [Tenant(weight=weight, group=0) for weight in (1, 2, 3)]
        got = shares([replace(first, kind=Kind.GROUP), *members, *others])
        assert [sum(got[:3]), *got[3:]] == pytest.approx(allotted(tenants), abs=0.015), tenants


def test_extreme_terms_leave_the_accounts_finite_and_the_limits_kept():
    """The driver checks the accounts after each step."""
    for seed in range(150):
        rng, tenants = random.Random(seed), []
        for _ in range(rng.randint(1, 6)):
            limit = rng.choice([1e-6, 0.01, 0.5, 1 - 1e-6, 1])
            tenant = Tenant(
                reservation=rng.choice([0, 1e-6, limit]),
                limit=limit,
                weight=rng.choice([1, 99_999, 2**31]),
                priority=rng.randrange(3),
                quantum=rng.choice([1e-9, MS, 1, 3600]),
                burst=rng.choice([0, 2]),
                batch=rng.choice([0.2 * MS, 0.1, 1e6]),
                period=rng.choice([0, 0.3]),
            )
            tenants.append(tenant)
        outcomes = run("policy", tenants, 2)
        assert sum(outcome.used(0, 2) for outcome in outcomes) > 0, tenants
        for tenant, outcome in zip(tenants, outcomes, strict=True):
            overrun = tenant.quantum + tenant.batch + MS
            assert outcome.used(0, 2) <= tenant.limit * 2 + overrun, tenants


def test_the_smallest_weight_moves_beside_the_largest():
    small, _ = run("policy", [Tenant(), Tenant(weight=99_999)], 9)
    assert 0.008 < small.share() < 0.015
