"""People as groups in the scheduler's whole pass, judged by the work that each completes."""

import subprocess

import pytest

from checkout import NATIVE, SUPPORT
from gpuwarden.control.allocator import Bid, allocate
from gpuwarden.model.entitlement import Entitlement, Group, Policy, Priority
from scheduler.virtual_card import HIGH, MS, Kind, Tenant, run

pytestmark = pytest.mark.sanitized

GATED, PAUSED = {}, {"kind": Kind.PAUSED, "quantum": 9 * MS}


def work(*people: tuple[dict, list[dict]]) -> list[list[float]]:
    """Each is given as a budget's terms and those of each job."""
    groups = [Tenant(kind=Kind.GROUP, quantum=50 * MS, **budget) for budget, _ in people]
    jobs = [Tenant(group=n, **job) for n, (_, each) in enumerate(people) for job in each]
    outcomes = iter(run("dispatch", groups + jobs, 11)[len(groups) :])
    return [[next(outcomes).share() for _ in each] for _, each in people]


@pytest.mark.parametrize("one", [GATED, PAUSED], ids=["gated", "paused"])
@pytest.mark.parametrize("paused", [0, 2, 5])
def test_five_jobs_get_no_more_than_one(paused, one):
    many, lone = work(({}, [PAUSED] * paused + [GATED] * (5 - paused)), ({}, [one]))
    assert [sum(many), *lone] == pytest.approx([0.5, 0.5], abs=0.015)
    assert many == pytest.approx([0.1] * 5, abs=0.015)


@pytest.mark.parametrize(
    "own", [{"priority": HIGH}, {"weight": 1000}, {"reservation": 0.9}], ids=str
)
@pytest.mark.parametrize("kind", [GATED, PAUSED], ids=["gated", "paused"])
def test_a_jobs_own_terms_count_only_against_its_siblings(own, kind):
    (favoured, sibling), (other,) = work(({}, [kind | own, GATED]), ({}, [GATED]))
    assert other == pytest.approx(0.5, abs=0.015)
    assert favoured > 0.45 and sibling > 0


@pytest.mark.parametrize("jobs", [[GATED] * 5, [PAUSED] * 3, [GATED, PAUSED] * 2, [PAUSED]])
def test_a_cap_binds_all_of_a_persons_jobs_together(jobs):
    (got,) = work(({"reservation": 0.3, "limit": 0.3}, jobs))
    assert sum(got) == pytest.approx(0.3, abs=0.01)


def test_what_one_person_leaves_goes_to_the_other():
    many, (light,) = work(({}, [GATED] * 5), ({}, [{"period": 0.1, "batches": 10}]))
    assert light == pytest.approx(0.1, abs=0.005) and sum(many) > 0.87


def test_short_jobs_do_not_renew_their_owners_credit_and_a_rest_does(tmp_path):
    sources = [
        SUPPORT / "scheduler/short_jobs.c",
        NATIVE / "sched/groups.c",
        NATIVE / "sched/policy.c",
    ]
    flags = ["-D_GNU_SOURCE", f"-I{NATIVE}/include", f"-I{NATIVE}/sched"]
    subprocess.run(["cc", *flags, *sources, "-o", tmp_path / "jobs"], check=True)
    got, credit = map(float, subprocess.check_output([tmp_path / "jobs"]).split())
    assert got == pytest.approx(0.1, abs=0.005) and credit == pytest.approx(0.1 * 0.25)


def test_targets_are_what_the_scheduler_comes_to():
    first = Group(1, Entitlement(0.2, Policy.ELASTIC, weight=3))
    second = Group(2, Entitlement())
    jobs = [
        Entitlement(0.1, group=first),
        Entitlement(weight=2, group=first),
        Entitlement(group=first),
        Entitlement(priority=Priority.HIGH, group=second),
    ]
    targets = allocate({str(n): Bid(job, 1.0) for n, job in enumerate(jobs)})
    many, lone = work(
        (
            {"reservation": 0.2, "weight": 3},
            [{"reservation": 0.1, "limit": 0.1}, {"weight": 2}, {}],
        ),
        ({}, [{"priority": HIGH}]),
    )
    assert many + lone == pytest.approx([targets[str(n)] for n in range(4)], abs=0.02)
