"""The queue's order and its choice of cards, on a virtual clock."""

import random
from dataclasses import dataclass, replace
from math import inf

import pytest

from gpuwarden.control.queue import PATIENCE, Amount, Job, Person, Place, Starts, Wait, decide

CARD = Amount(8, 100, 100, 100)
PEOPLE = dict.fromkeys("abc", Person())


def part(size):
    return CARD if size == 100 else Amount(1, size, size, size)


def cards(*taken):
    return {
        str(n): Place(str(n), CARD, CARD.minus(part(size)) if size else CARD)
        for n, size in enumerate(taken)
    }


def job(name, size, count=1, waited=0, on="0123", **more):
    return Job(name, name[0], count, dict.fromkeys(on, part(size)), waited, **more)


def test_those_who_have_used_less_go_first_and_then_take_turns():
    jobs = [job(f"{owner}{n}", 100, waited=9 - n, on="0") for owner in "ab" for n in range(3)]
    verdicts = decide(jobs, cards(0), {"a": Person(700), "b": Person(0)})
    assert list(verdicts) == ["b0", "b1", "a0", "b2", "a1", "a2"]
    assert [name for name, verdict in verdicts.items() if verdict == ("0",)] == ["b0"]


def test_a_small_job_passes_only_where_the_first_is_not_waiting():
    jobs = [job("a", 100, waited=9, on="01"), job("b", 25, on="01"), job("c", 25, on="01")]
    assert decide(jobs, cards(50, 75), PEOPLE) == {"a": Wait.ROOM, "b": ("1",), "c": Wait.TURN}


@pytest.mark.parametrize(
    "person",
    [Person(left={"0": Amount(inf, 10, 10, 10)}), Person(max_gpus=1, cards=frozenset("9"))],
)
@pytest.mark.parametrize("waited", [9, PATIENCE])
def test_a_job_that_waits_for_its_budget_blocks_nobody_else(person, waited):
    jobs = [job("a", 60, waited=waited, on="0"), job("b", 60, on="0")]
    assert decide(jobs, cards(0), PEOPLE | {"a": person}) == {"a": Wait.BUDGET, "b": ("0",)}


@pytest.mark.parametrize("waited", [9, PATIENCE])
def test_no_card_stands_empty_for_a_job_that_its_owner_is_in_the_way_of(waited):
    jobs = [job("a", 100, count=2, waited=waited, on="01"), job("b", 100, on="01")]
    assert decide(jobs, cards(10, 0), PEOPLE) == {"a": Wait.ROOM, "b": Wait.TURN}
    people = PEOPLE | {"a": Person(holds={"0": part(10)})}
    assert decide(jobs, cards(10, 0), people) == {"a": Wait.ROOM, "b": ("1",)}


def test_a_person_reserves_for_one_job_however_many_are_overdue():
    jobs = [job(f"a{n}", 30, count=2, waited=9 * PATIENCE - n, on="01") for n in range(5)]
    assert decide([*jobs, job("b", 70, on="01")], cards(80, 0), PEOPLE)["b"] == ("1",)


def test_an_overdue_job_reserves_no_card_that_max_gpus_keeps_it_off():
    people = PEOPLE | {"a": Person(max_gpus=1, cards=frozenset("0"))}
    jobs = [job("a", 60, waited=PATIENCE, on="01"), job("b", 60, on="01")]
    assert decide(jobs, cards(80, 0), people) == {"a": Wait.ROOM, "b": ("1",)}


def test_a_stopped_job_and_one_that_needs_a_sick_card_hold_nothing():
    places = cards(0, 0)
    places["0"] = replace(places["0"], is_sick=True)
    jobs = [
        job("a", 100, waited=9, on="01", is_absent=True),
        job("b", 100, count=2, waited=8, on="01"),
        job("c", 100, on="01"),
    ]
    assert decide(jobs, places, PEOPLE) == {"a": Wait.ABSENT, "b": Wait.HEALTH, "c": ("1",)}


def test_jobs_with_a_share_are_packed_and_those_without_are_spread():
    loose = Job("b", "b", 1, dict.fromkeys("01", Amount(1, 0, 10, 10)))
    assert decide([job("a", 20, on="01"), loose], cards(0, 50), PEOPLE) == {
        "a": ("1",),
        "b": ("0",),
    }


@dataclass
class Running:
    job: Job
    on: tuple[str, ...]
    until: float


@pytest.mark.parametrize("seed", range(8))
def test_nothing_is_overbooked_and_nobody_starves_under_a_stream_of_small_jobs(seed):
    """The heaviest user's large jobs meet endless small ones, beside a tenant that never ends."""
    chance, starts, step = random.Random(seed), Starts(), 120
    used, most = {"a": 5000, "b": 0, "c": 0}, {"a": inf, "b": inf, "c": 2}
    running = [Running(job("z", 10), ("0",), inf)]
    waiting = {}
    large = [job(f"a{n}", chance.choice([60, 100]), chance.randint(1, 3)) for n in range(3)]
    for now in range(0, 12 * 3600, step):
        running = [each for each in running if each.until > now]
        if now == 10 * step:
            waiting |= {each.id: (each, now) for each in large}
        for owner in "bc":
            while sum(each.owner == owner for each, _ in waiting.values()) < 6:
                new = job(f"{owner}{chance.random()}", chance.choice([15, 25, 40]))
                waiting[new.id] = new, now
        places = cards(0, 0, 0, 0)
        for each in running:
            for key in each.on:
                places[key] = replace(places[key], free=places[key].free.minus(each.job.needs[key]))
        on = {o: frozenset(k for r in running if r.job.owner == o for k in r.on) for o in used}
        assert all(min(place.free) >= 0 for place in places.values())
        assert len(on["c"]) <= most["c"]
        people = {o: Person(used[o] + starts.charge(o, now), most[o], on[o]) for o in used}
        jobs = [replace(each, waited=now - since) for each, since in waiting.values()]
        for name, verdict in decide(jobs, places, people).items():
            if not isinstance(verdict, Wait):
                started = waiting.pop(name)[0]
                assert len(set(verdict)) == started.count
                running.append(Running(started, verdict, now + chance.uniform(200, 1500)))
                starts.note(started.owner, started.count, now)
        assert all(now - since < 4 * PATIENCE for _, since in waiting.values())
    assert not waiting.keys() & {each.id for each in large}


def test_a_start_of_long_ago_is_forgotten():
    starts = Starts()
    starts.note("gone", 1, 0)
    starts.note("recent", 1, 86_000)
    starts.note("new", 1, 86_400)
    assert starts.charge("gone", 86_400) == 0 < starts.charge("recent", 86_400)
