from types import SimpleNamespace

from gpuwarden.node.totals import TenantTotals, WakeCounter


def test_a_wake_up_counts_once_over_cards_and_after_a_return_to_one():
    counter = WakeCounter()
    first, second, returned = (TenantTotals("job") for _ in range(3))
    for totals, wakes in ((first, 2), (second, 2), (second, 3), (first, 3), (returned, 4)):
        counter.credit("job", SimpleNamespace(wakes=wakes, wake_seconds=wakes / 2), totals)
        counter.keep_only({"job"})
    counts = [(each.wakes, each.wake_seconds) for each in (first, second, returned)]
    assert counts == [(2, 1.0), (1, 0.5), (1, 0.5)]
