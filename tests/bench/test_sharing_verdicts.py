import pytest

from gpuwarden.bench import latency_verdicts as latency
from gpuwarden.bench import sharing_verdicts as sharing
from gpuwarden.bench.latency_verdicts import Served
from gpuwarden.bench.series import Request, Utilisation, Window, holds_after, reaches_after
from gpuwarden.bench.sharing_verdicts import Waking
from gpuwarden.bench.verdicts import Usage


def usage(work):
    return Usage(work, Utilisation(None, None), Utilisation(None, None))


def served(wait=1.0, service=1.0, wait_tail=1.0, service_tail=1.0, kept_up=True):
    """100 requests, as multiples of 2 s from arrival and 1 s in service. Two are the tail."""
    usual, slow = Request(0, 2 * wait, service), Request(0, 2 * wait_tail, service_tail)
    return Served([usual] * 98 + [slow] * 2, kept_up)


def protected(requests, train_work=60):
    return latency.protected("priority", requests, served(), train_work)


def waking(trial):
    return sharing.waking("train", 70, [Waking(99, 71, 100, 400), trial])


JUST_MET = [
    sharing.weights(32, 64),
    sharing.weights(40, 76),
    sharing.weights(40, 84),
    sharing.borrower("train", usage(97), {}),
    waking(Waking(90, 67, 500, None)),
    sharing.crowd(5, [4, 5, 6]),
    sharing.gated_under_mps(30, usage(33), 36, gated=True),
    sharing.mps_server(True, False, [7, 8], [8, 7]),
    protected(served(1.1, 1.1, 1.5, 1.5)),
    latency.capped(50, served(1.1, 1.1, 1.1, 1.1), served(), gated=True),
]

JUST_MISSED = [
    sharing.weights(32, 63.9),
    sharing.weights(40, 75.9),
    sharing.weights(40, 84.1),
    sharing.weights(66, 33),
    sharing.weights(0, 99),
    sharing.borrower("train", usage(96.9), {}),
    waking(Waking(99, 66.9, 100, 400)),
    waking(Waking(99, 70, 501, 400)),
    waking(Waking(99, 70, None, 400)),
    waking(Waking(89.9, 70, 100, 400)),
    sharing.crowd(5, [3.9, 5, 6]),
    sharing.crowd(5, [4, 5, 6.1]),
    sharing.gated_under_mps(30, usage(33.1), 33, gated=True),
    sharing.gated_under_mps(30, usage(30), 26.9, gated=True),
    sharing.gated_under_mps(30, usage(30), None, gated=True),
    sharing.gated_under_mps(30, usage(30), 30, gated=False),
    sharing.mps_server(False, False, [7], [7]),
    sharing.mps_server(True, True, [7], [7]),
    sharing.mps_server(True, False, [7, 8], [7]),
    sharing.mps_server(True, False, [], []),
    protected(served(wait=1.11)),
    protected(served(service=1.11)),
    protected(served(wait_tail=1.51)),
    protected(served(service_tail=1.51)),
    protected(served(), train_work=59.9),
    protected(served(kept_up=False)),
    protected(Served([])),
    latency.capped(50, served(wait_tail=1.11), served(), gated=True),
    latency.capped(50, served(service_tail=1.11), served(), gated=True),
    latency.capped(50, served(), served(), gated=False),
]


@pytest.mark.parametrize("row", JUST_MET, ids=lambda row: row.case)
def test_a_figure_on_its_threshold_meets_it(row):
    assert row.verdict == "met"


@pytest.mark.parametrize("row", JUST_MISSED, ids=lambda row: row.case)
def test_one_figure_past_its_threshold_or_unknown_misses(row):
    assert row.verdict == "missed"


def test_a_waking_is_reported_by_its_worst_trial():
    figures = waking(Waking(95, 68, 300, None)).figures
    assert list(figures.values()) == [68, 300, 95, None, 2]


def test_latencies_alone_are_in_milliseconds():
    figures = latency.alone("serve", served(wait_tail=3, service_tail=4)).figures
    assert list(figures.values()) == [2000, 6000, 1000, 4000, 100]


def test_a_shorter_run_is_held_against_the_same_requests():
    row = latency.compared("mps", "pair", Served([Request(0, 6, 2)] * 50), served(1, 1, 9, 9))
    assert row.figures["p99 from arrival, times"] == 3
    assert row.figures["p99 in service, times"] == 2
    assert row.verdict is None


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
    found = holds_after(stamps, Window(10, 12), rate=89, width=0.2)
    assert found == pytest.approx(expected)


def test_a_rate_is_reached_at_its_first_window_or_never():
    stamps = [(10, 0), (10.5, 0), (11, 50), (13, 50)]
    assert reaches_after(stamps, Window(10, 12), rate=89, width=0.2) == pytest.approx(0.48)
    assert reaches_after(stamps, Window(10, 12), rate=101, width=0.2) is None
