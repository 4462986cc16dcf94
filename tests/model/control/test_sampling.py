"""Sampler and control step together, on a virtual clock, under any period and clock of stamps."""

from collections import deque
from statistics import fmean

import pytest

from control.model_card import duty_of
from control.model_nvml import entries_since
from gpuwarden.control.state import State
from gpuwarden.control.step import step
from gpuwarden.control.tuning import Tuning
from gpuwarden.gpu import sampler
from gpuwarden.gpu.sampler import Sampler
from gpuwarden.model.entitlement import Entitlement
from gpuwarden.model.sample import Presence, Sample, Window

WALL, SHARE = 1.8e9, 0.3
PERIODS = [1 / 6, 0.2, 0.25, 0.4, 0.5, 1.0]
CLOCKS = {"wall": WALL, "monotonic": 0.0, "behind": WALL - 5, "ahead": WALL + 3600}


class Card:
    """One paused tenant, a driver that keeps 100 samples, and the card's loop."""

    def __init__(self, monkeypatch, period=0.2, stamps=WALL):
        self.now, self.wall, self.stamps, self.period = 100.0, WALL, stamps, period
        self.delay, self.need = 0.004, lambda now: 1.0
        self.samples, self.due, self.percent = deque(maxlen=100), self.now + 0.07, 0
        self.duty, self.state, self.calls = 1.0, State(), 0
        monkeypatch.setattr(sampler, "time", self)
        self.sampler = Sampler(self.ask)

    def monotonic(self):
        return self.now

    def time(self):
        return self.now + self.wall

    def ask(self, since):
        self.calls += 1
        return entries_since(self.samples, since)

    def run(self, seconds, rest=None):
        """Notes the true use of each period, the time billed, and how long usage was unknown."""
        self.used, self.billed, self.blind, end = [], 0.0, 0.0, self.now + seconds
        tenants = {"a": Presence(Entitlement(SHARE), ungated=frozenset({1}))}
        while self.now < end:
            while self.due + self.delay <= self.now:
                self.percent = round(100 * min(self.duty * self.need(self.due), 1))
                self.samples.append((int((self.due + self.stamps) * 1e6), self.percent))
                self.used.append(self.percent / 100)
                self.due += self.period
            got = self.sampler.read(self.percent)
            window = got and Window(got.seconds, {p: n / 100 for p, n in got.percents.items()})
            sample = Sample(self.now, window, tenants, sampler_period=self.sampler.period.seconds)
            self.state, self.plan = step(self.state, sample, Tuning())
            self.duty = duty_of(self.plan.decisions["a"])
            self.billed += sum(spent.on_gpu for spent in self.plan.spent.values())
            due = min(self.sampler.next_sample_at() or self.now + 1, self.now + 0.21)
            waited = rest or max(due - self.now, 0.02)
            self.blind += waited * (self.plan.decisions["a"].usage is None)
            self.now += waited

    def assert_holds(self, seconds=20):
        self.run(seconds)
        assert self.used == pytest.approx([SHARE] * len(self.used), abs=0.03)
        assert self.billed == pytest.approx(SHARE * seconds, rel=0.06)
        assert self.blind == 0


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize("period", PERIODS)
def test_any_period_on_any_clock_is_learnt_and_the_share_is_held(monkeypatch, period, clock):
    card = Card(monkeypatch, period, CLOCKS[clock])
    card.need = lambda now: 1.3  # Queued work runs on, so only feedback finds the duty.
    card.run(40)
    assert card.sampler.period.seconds == pytest.approx(period, rel=0.001)
    card.assert_holds()
    turn = card.plan.decisions["a"].pause.period
    in_first_third = [n * period % turn < turn / 3 for n in range(50)]
    assert fmean(in_first_third) == pytest.approx(1 / 3, abs=0.05)


@pytest.mark.parametrize("jump", [-86400, -10, -1, -0.3, -0.05, 0.05, 0.3, 1, 86400])
@pytest.mark.parametrize("moves", [("wall", "stamps"), ("wall",), ("stamps",)])
def test_a_step_of_a_clock_neither_stalls_nor_skews(monkeypatch, jump, moves):
    card = Card(monkeypatch)
    card.run(20)
    for name in moves:
        setattr(card, name, getattr(card, name) + jump)
    card.need = lambda now: 1.3  # So the samples from before the step would mislead.
    card.run(4)
    assert card.blind == 0 and card.billed == pytest.approx(sum(card.used) * 0.2, abs=0.15)
    card.assert_holds()
    card.calls = 0
    card.run(2)
    assert card.calls <= 12  # Each costs 2.4 ms on an H100.


def test_a_step_back_is_noticed_though_the_card_is_never_busy_for_long(monkeypatch):
    card = Card(monkeypatch)
    card.need = lambda now: 0.5 * (now % 0.6 < 0.2)
    card.run(5)
    card.stamps -= 3600
    card.run(3)
    card.run(12)
    assert card.billed == pytest.approx(sum(card.used) * 0.2, rel=0.25)


@pytest.mark.parametrize("habit", ["bursts", "late samples", "partial_polls"])
def test_samples_that_are_missed_do_not_pass_for_a_longer_period(monkeypatch, habit):
    card = Card(monkeypatch)
    if habit == "bursts":
        card.need = lambda now: 0.5 * (now % 1 < 0.2)
    if habit == "late samples":
        card.delay = 0.02
    for _ in range(30):
        card.run(1, rest=0.6 if habit == "partial_polls" else None)
        assert card.sampler.period.seconds == 0.2
