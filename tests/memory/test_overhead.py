"""The pure rules: what a reading proves about overhead, and how much is tolerated past a cap."""

import math

from hypothesis import given, settings
from hypothesis import strategies as st

from gpuwarden.control.memory import LANDING_SECONDS, PERSISTENT_SECONDS, Leeway
from gpuwarden.control.overhead import STILL_ENOUGH, Overhead, Seat, reconcile

sizes = st.integers(0, 1 << 34)
seeded = settings(derandomize=True, max_examples=300, deadline=None)


@seeded
@given(sizes, sizes, sizes)
def test_a_still_process_is_measured_exactly(known, settled, overhead):
    seat = Seat(raised=5, lowered=7, settled=settled)
    assert reconcile(known, settled + overhead, seat, seat) == Overhead(overhead, exact=True)


@seeded
@given(sizes, sizes, sizes, sizes, sizes, sizes, st.data())
def test_calls_during_a_reading_never_move_the_figure_away_from_the_truth(
    known, truth, settled, pending, taken, given_back, data
):
    before = Seat(raised=2**64 - 1, pending=pending, settled=settled)
    after = Seat(raised=(before.raised + taken) % 2**64, lowered=given_back)
    visible = data.draw(st.integers(max(settled - given_back, 0), settled + pending + taken))
    found = reconcile(known, visible + truth, before, after)
    assert min(known, truth) <= found.bytes <= max(known, truth)
    assert not found.exact or found.bytes >= truth - STILL_ENOUGH


def follow(leeway, *readings):
    for now, cap, used in readings:
        leeway = leeway.advance(cap, used, allowance=10, now=now)
    return leeway.tolerated(10, now)


def test_only_a_lasting_excess_beyond_the_allowance_is_not_tolerated():
    steady = Leeway(100, 100, spell_began=0)
    assert follow(steady, (0, 100, 110), (60, 100, 110)) == math.inf
    assert follow(steady, (0, 100, 500), (1, 100, 100), (PERSISTENT_SECONDS, 100, 500)) == math.inf
    assert follow(steady, (0, 100, 500), (1, 100, None), (PERSISTENT_SECONDS, 100, 500)) == math.inf
    assert follow(steady, (0, 100, 111), (PERSISTENT_SECONDS, 100, 111)) == 110


def test_a_drained_tenant_keeps_what_it_had_but_not_what_it_has_given_up():
    steady, later = Leeway(100, 100, spell_began=0), LANDING_SECONDS
    landed = [(0, 20, 30), (1, 20, 90), (later, 20, 90)]
    assert follow(steady, *landed, (60, 20, 90)) == math.inf
    back_again = [(61, 20, 90), (70, 20, 90)]
    assert follow(steady, *landed, (50, 20, 50), (60, 20, 50), *back_again) == 60
    # One low reading is a process that NVML failed to list.
    assert follow(steady, *landed, (60, 20, 50), *back_again) == math.inf
