"""The arithmetic behind the scheduler's checks in tests/gpu."""

from math import inf

import pytest

from gpuwarden.bench.results.series import Window
from measuring import derived
from measuring.entitlement import draw_mixes, entitlements, most

ELASTIC = {"policy": "elastic"}


@pytest.mark.parametrize(
    ("limits", "fills", "due"),
    [
        ([{"cores": 20}, {"cores": 40}], [100, 100], [20, 40]),
        ([{"cores": 20} | ELASTIC, {"cores": 40} | ELASTIC], [100, 100], [40, 60]),
        ([{"cores": 20} | ELASTIC, {"cores": 40, "ceiling": 50} | ELASTIC], [100, 100], [50, 50]),
        ([{"cores": 70}, {}, {"weight": 2}], [100, 100, 100], [70, 10, 20]),
        ([{"cores": 60}, {}], [35, 100], [35, 65]),
        ([{"weight": 9}, {}, {}], [30, 100, 100], [30, 35, 35]),
        ([{"cores": 45}, {"priority": "high"}, {}], [100, 50, 100], [45, 50, 5]),
        ([{}, {"priority": "low"}], [100, 100], [99, 1]),
        ([{"cores": 90}, {"cores": 60}], [100, 100], [60, 40]),
    ],
)
def test_entitlements_are_those_of_the_manual(limits, fills, due):
    found = entitlements(dict(enumerate(limits)), dict(enumerate(fills)))
    assert found == pytest.approx(dict(enumerate(due)))


def test_any_mix_repeats_by_its_seed_and_leaves_no_usable_time_idle():
    fills = {"a": 100, "b": 99, "c": 50, "d": 25}
    mixes = draw_mixes(7, list(fills), 300)
    assert mixes == draw_mixes(7, list(fills), 300) != draw_mixes(8, list(fills), 300)
    for mix in mixes:
        due, tops = entitlements(mix, fills), {it: min(most(mix[it]), fills[it]) for it in mix}
        assert sum(due.values()) == pytest.approx(min(sum(tops.values()), 100))
        assert all(0 < due[name] <= tops[name] + 1e-6 for name in mix)


@pytest.mark.parametrize("start", [1.01, 1.2, 1.39])
def test_a_rate_is_the_same_wherever_the_window_cuts_a_step(start):
    stamps = [(0.4 * step, step) for step in range(20)]
    assert derived.step_rate(stamps, Window(start, start + 3)) == pytest.approx(2.5)


def test_a_stall_at_either_edge_counts_against_a_rate():
    early = [(step / 10, step) for step in range(11)]
    late = [(0, 0), *((2 + step / 10, step) for step in range(11))]
    for stamps in (early, late):
        assert derived.step_rate(stamps, Window(0.01, 3)) == pytest.approx(10 / 3, abs=0.1)
        assert derived.longest_stall(stamps, Window(0, 3)) == pytest.approx(2, abs=0.11)
    assert derived.step_rate([], Window(0, 3)) == 0


def test_lending_is_judged_by_its_worst_hand_over():
    bursts = [(0, 0.002, 0.1), (0.2, 0.215, 0.3), (0.4, 0.401, 0.5)]
    borrowed = [0.05, 0.101, 0.15, 0.21, 0.307, 0.35]
    figures = derived.lending(bursts, borrowed, kernel_ms=1)
    names = "lent, ms", "back, ms", "borrower's time in rests"
    assert [figures[name] for name in names] == pytest.approx([7, 15, 2])
    assert derived.lending(bursts, [0.101], kernel_ms=1)["lent, ms"] == inf
