"""Long kernels at the gate, and an agent that reads NVML late, on a virtual clock."""

import random
from statistics import fmean
from types import SimpleNamespace

import pytest

from control.model_nvml import entries_since
from gpuwarden.control.state import State
from gpuwarden.control.step import step
from gpuwarden.control.tuning import Tuning
from gpuwarden.gpu import sampler
from gpuwarden.gpu.sampler import Entry, Sampler
from gpuwarden.model.entitlement import Entitlement
from gpuwarden.model.sample import Counters, Presence, Sample, Window

TICK, PERIOD, KERNEL, SECONDS = 0.005, 40, 20, 60  # The middle two are in ticks.


def run(monkeypatch, share, lateness, overstated=1.0):
    """Whether the card was busy at each tick, and the charge after each reading."""
    rng, samples, busy, scales, now = random.Random(0), [], [], [], 100.0
    monkeypatch.setattr(sampler, "time", SimpleNamespace(monotonic=lambda: now, time=lambda: now))
    nvml = Sampler(lambda since: entries_since(samples, since))
    state, scale, credit, left, due = State(), 1.0, 0.0, 0, now
    while now < 100 + SECONDS:
        now, left = now + TICK, left or KERNEL * (credit >= 0)
        busy.append(left > 0)
        credit, left = credit + (share - busy[-1] * scale) * TICK, left - busy[-1]
        if len(busy) % PERIOD == 7:
            samples.append((int(now * 1e6), round(100 * overstated * fmean(busy[-PERIOD:]))))
        if now < due:
            continue
        got = nvml.read(samples[-1][1] if samples else 0)
        window = got and Window(got.seconds, {p: n / 100 for p, n in got.percents.items()})
        counters = Counters(dense=sum(busy) * TICK, open=sum(busy) * TICK)
        tenants = {"a": Presence(Entitlement(share), gated=frozenset({1}), counters=counters)}
        state, plan = step(state, Sample(now, window, tenants), Tuning())
        scale = plan.decisions["a"].scales[0]
        scales.append(scale)
        due = min(nvml.next_sample_at() or now + 1, now + 0.21) + rng.random() * lateness
    return busy, scales


@pytest.mark.parametrize("lateness", [0, 0.1, 0.3])
@pytest.mark.parametrize("share", [0.1, 0.3])
def test_the_idle_samples_around_a_kernel_do_not_change_its_charge(monkeypatch, share, lateness):
    busy, _ = run(monkeypatch, share, lateness)
    assert fmean(busy) == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize("lateness", [0.02, 0.05, 0.1])
def test_a_kernels_end_in_a_nearly_idle_sample_does_not_swing_its_charge(monkeypatch, lateness):
    _, scales = run(monkeypatch, 0.3, lateness, overstated=1.02)  # as rounding does
    assert scales == pytest.approx([1.02] * len(scales), abs=0.05)


def test_a_sample_that_comes_during_the_call_is_counted_whole(monkeypatch):
    now = 100.0
    monkeypatch.setattr(sampler, "time", SimpleNamespace(monotonic=lambda: now, time=lambda: now))

    def ask(_since):
        nonlocal now
        now += 0.002
        return [Entry(1, int((now - 0.001) * 1e6), 50)]

    nvml = Sampler(ask)
    nvml.read(50)
    now += 0.198
    assert nvml.read(0).percents == {1: 50}


@pytest.mark.parametrize(("given", "passed_on"), [(90, 100), (250, 250)])
def test_only_an_impossible_figure_is_passed_on_as_over_100(monkeypatch, given, passed_on):
    now = 100.0
    monkeypatch.setattr(sampler, "time", SimpleNamespace(monotonic=lambda: now, time=lambda: now))
    nvml = Sampler(lambda _since: [Entry(1, int((now - 0.25) * 1e6), given)] * (now > 100))
    nvml.read(50)
    now += 0.45  # So an idle period follows the sample, and its mean is scaled up.
    assert nvml.read(0).percents == {1: passed_on}
