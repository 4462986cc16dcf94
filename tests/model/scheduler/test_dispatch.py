"""What only a pass over real gate pages can show: pauses, overlaps, and garbage in a page."""

import pytest

from scheduler.virtual_card import HIGH, LOW, MS, QUANTUM, Kind, Tenant, run, scribbler

pytestmark = pytest.mark.sanitized

HEADER_AND_A_STREAM, WHOLE_PAGE = 32, 4096  # in words


@pytest.mark.parametrize("share", [0.01, 0.1, 0.3, 0.6, 0.99])
@pytest.mark.parametrize("batch", [0.1 * MS, 4 * MS])
def test_a_tenant_alone_has_its_share_from_the_first_second(share, batch):
    (alone,) = run("dispatch", [Tenant(share, share, batch=batch)], 4)
    assert [alone.share(n, n + 1) for n in range(4)] == pytest.approx([share] * 4, abs=0.01)


@pytest.mark.parametrize("batch", [2 * MS, 3 * MS, 4 * MS, 8 * MS, 16 * MS])
def test_batches_that_overlap_once_do_not_go_on_overlapping(batch):
    """Both gates are open at the start. Time slicing then makes both batches late."""
    tenants = [Tenant(0.7, batch=batch), Tenant(0.05, priority=LOW, batch=batch)]
    _, low = run("dispatch", tenants, 3)
    assert max(low.windows(1)) < 0.05 + 2 * batch + 0.01


@pytest.mark.parametrize("second", [Kind.PAUSED, Kind.GATED])
def test_paused_tenants_are_scheduled_by_the_same_rule(second):
    tenants = [Tenant(0.5, 0.5, kind=Kind.PAUSED), Tenant(0.25, 0.25, kind=second), Tenant()]
    got = [outcome.share() for outcome in run("dispatch", tenants, 9)]
    assert got == pytest.approx([0.5, 0.25, 0.25], abs=0.02)


@pytest.mark.parametrize("batch", [0.5 * MS, 0.9 * MS])
def test_a_low_tenant_that_waits_for_each_kernel_has_its_share(batch):
    """It holds the card through its gaps, and those must not count against its reservation."""
    low = Tenant(0.25, 0.25, priority=LOW, batch=batch, gap=0.1 * MS)
    assert run("dispatch", [low, Tenant()], 6)[0].share() == pytest.approx(0.25, abs=0.01)


def test_beside_a_kernel_that_never_ends_the_gate_opens_and_the_driver_slices():
    _, neighbour = run("dispatch", [Tenant(0.2, batch=1e6), Tenant(0.8, start=0.1)], 6)
    assert neighbour.longest_wait < 2 * QUANTUM
    assert neighbour.share() == pytest.approx(0.5, abs=0.02)


def test_however_deep_its_debt_a_tenant_gets_a_batch_now_and_then():
    (debtor,) = run("dispatch", [Tenant(0.01, 0.01, batch=0.9)], 40)
    assert 5 < debtor.longest_wait < 10.5


@pytest.mark.parametrize(
    "terms", [{}, {"priority": HIGH}, {"reservation": 0.3, "limit": 0.3}], ids=str
)
@pytest.mark.parametrize(
    ("words", "among"),
    [(1, HEADER_AND_A_STREAM), (32, HEADER_AND_A_STREAM), (8, WHOLE_PAGE), (256, WHOLE_PAGE)],
)
def test_garbage_in_a_gate_costs_the_neighbour_nothing_of_its_reservation(terms, words, among):
    for seed in range(3):
        _, neighbour = run("dispatch", [scribbler(words, among, **terms), Tenant(0.6)], 3, seed)
        assert min(neighbour.windows(2)) >= 0.6 * 0.95 - QUANTUM / 2, seed
