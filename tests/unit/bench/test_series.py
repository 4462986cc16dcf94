import pytest

from gpuwarden.bench.results import series
from gpuwarden.bench.results.series import Window
from measuring import derived, samples


def test_work_is_interpolated_between_step_ends():
    stamps = [(0.0, 0), (0.4, 1), (0.8, 2), (1.6, 3)]
    assert series.work_rate(stamps, Window(0.2, 1.2)) == pytest.approx(2.0)


def test_no_work_is_invented_outside_the_stamps():
    assert series.work_rate([(1.0, 10), (2.0, 20)], Window(0, 4)) == 2.5


def test_the_stamp_that_ends_an_idle_spell_is_no_completion():
    stamps = [(0.0, 0), (1.0, 1), (5.0, 1), (6.0, 2), (9.0, 3)]
    assert derived.completions(stamps, Window(1, 7)) == [6.0]


@pytest.mark.parametrize(
    ("busy", "poll_gap", "expected"),
    [
        (20, 0.05, [0, 0, 0, 80]),  # Polled in vain three times: those were idle.
        (20, 0.80, [20, 20, 20, 20]),  # Nobody looked, so nothing is known of the order.
        (40, 0.05, [0, 0, 80, 80]),  # More than one period can hold.
    ],
)
def test_a_reading_over_several_periods_keeps_its_total(busy, poll_gap, expected):
    split = samples.split_into_samples(10.0, 10.8, busy, poll_gap)
    assert [value for _, value in split] == pytest.approx(expected)
    assert [moment for moment, _ in split] == pytest.approx([10.1, 10.3, 10.5, 10.7])


def utilisation(values, window):
    points = [(0.1 + 0.2 * index, value) for index, value in enumerate(values)]
    return tuple(samples.summarise(points, window).values())


def test_deviation_is_between_seconds_not_between_samples():
    assert utilisation([100, 50, 0, 0, 0] * 3, Window(0, 3)) == (30, 0)


def test_only_samples_in_the_window_count():
    values = [99] * 5 + [28] * 5 + [30] * 5 + [32] * 5 + [99] * 5
    assert utilisation(values, Window(1, 4)) == (30, 2)


def test_a_window_that_the_samples_do_not_cover_is_unknown():
    assert utilisation([30] * 20, Window(0, 10)) == (None, None)


@pytest.mark.parametrize(
    ("stamps", "expected"),
    [
        ([(10, 0), (13, 300)], 0),
        ([(10, 0), (10.5, 0), (13, 250)], 0.48),
        ([(10, 0), (11, 100), (11.2, 100), (13, 280)], 1.18),
        ([(10, 0), (11.8, 180), (13, 180)], None),
    ],
    ids=["at once", "late", "after a relapse", "not at the end"],
)
def test_a_rate_holds_only_from_its_last_lapse(stamps, expected):
    rates = series.sliding_rates(stamps, Window(10, 12), width=0.2, slide=0.005)
    assert series.holds_from(rates, lambda rate: rate >= 89) == pytest.approx(expected)


def test_percentile_and_spread():
    values = list(range(200, 0, -1))
    assert [series.percentile(values, rank) for rank in (50, 99)] == [100, 198]
    assert series.percentile([], 50) is None
    assert derived.spread([95, 100, 105]) == 10
