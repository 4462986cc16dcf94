"""Paused tenants on one card, whose sampler names one of them at a time, by chance."""

import random
from statistics import fmean

import pytest

from control.model_card import PIDS, TICK, Card, duty_of, shimless
from gpuwarden.model.entitlement import Entitlement
from gpuwarden.model.plan import Finding

SEEDS = range(4)


def errors(seed, shares, seconds, gets=lambda duty: duty):
    """Each tick's true usage beyond the shares. `gets` is what the first makes of its duty."""
    rng, names = random.Random(seed), "abc"[: len(shares)]
    card = Card(**{n: shimless(n, Entitlement(s)) for n, s in zip(names, shares, strict=True)})
    ticks, lagging = [], shares
    for _ in range(round(seconds / TICK)):
        first, *rest = (duty_of(card.plan.decisions[name]) for name in names)
        asked = [gets(first), *rest]
        used = [each / max(sum(asked), 1) for each in asked]
        busy = min(sum(lagging) * rng.uniform(0.93, 1.07), 1)
        card.tick({PIDS[rng.choices(names, lagging)[0]]: busy} if busy else {})
        assert not any(Finding.EVADES_SIGNALS in d.findings for d in card.plan.decisions.values())
        lagging = used
        ticks.append([got - share for got, share in zip(used, shares, strict=True)])
    return ticks[round(4 / TICK) :]


@pytest.mark.parametrize("shares", [(0.3, 0.6), (0.5, 0.25), (0.5, 0.5), (0.3, 0.3, 0.4)], ids=str)
def test_their_parts_do_not_follow_chance_and_leave_no_time_idle(shares):
    ticks = [tick for seed in SEEDS for tick in errors(seed, shares, 60)]
    assert fmean(error**2 for tick in ticks for error in tick) ** 0.5 < 0.04
    assert fmean(map(sum, ticks)) == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("shares", [(0.3, 0.5), (0.3, 0.7)], ids=["room", "full"])
@pytest.mark.parametrize("stretch", [0.6, 1.3, 3])
def test_one_whose_work_is_not_as_long_as_its_turns_is_brought_to_its_share(shares, stretch):
    runs = [errors(seed, shares, 120, lambda duty: duty * stretch) for seed in SEEDS]
    late = [tick[0] for run in runs for tick in run[len(run) // 2 :]]
    assert fmean(late) == pytest.approx(0, abs=0.04)


def test_a_nearly_full_card_is_filled():
    ticks = errors(0, (0.5, 0.5), 60, lambda duty: duty * 0.85)
    assert fmean(map(sum, ticks)) > -0.04


def settled_pair(small):
    card = Card(a=shimless("a", Entitlement(small)), b=shimless("b", Entitlement(0.6)))
    rng = random.Random(0)
    for _ in range(100):
        duties = [duty_of(card.plan.decisions[name]) for name in "ab"]
        card.tick({rng.choices([1, 2], duties)[0]: min(sum(duties), 1)})
    return card


def test_chance_does_not_make_them_seem_short_of_their_shares():
    card = settled_pair(0.4)
    for _ in range(10):
        assert Finding.CROWDED_OUT not in card.tick({2: 1.0}).findings


def test_one_that_no_sample_names_is_not_let_run_while_the_total_shows_its_work():
    card = settled_pair(0.3)
    for _ in range(13):
        busy = sum(map(duty_of, card.plan.decisions.values()))
        assert duty_of(card.tick({2: busy})) == pytest.approx(0.3, abs=0.1)


@pytest.mark.parametrize(
    ("share", "hidden", "seconds"), [(0.3, 0, 3), (0.05, 0, 14), (0.1, 0.1, 14)]
)
def test_one_that_goes_idle_gives_up_its_turns(share, hidden, seconds):
    """Its neighbour's queue may run on into them, and keep the total as it was."""
    card = settled_pair(share)
    for _ in range(round(seconds / TICK)):
        decision = card.tick({2: duty_of(card.plan.decisions["b"]) + hidden})
    assert (decision.pause.duty, decision.pause.limit) == (1, 0)
