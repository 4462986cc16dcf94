from types import SimpleNamespace as Stub

import pytest

from gpuwarden.model.booking import Booking
from gpuwarden.model.budget import Budget
from gpuwarden.model.gpu_settings import EffectiveGpuSettings
from gpuwarden.model.owner import Owner
from gpuwarden.node.shared_card import SharedCard
from gpuwarden.node.usage.bookings import Bookings


def bookings(budget: Budget | None, parked: set[str], **cores: int) -> Bookings:
    """Of one person's runs, each of which books nothing while it is parked."""
    owner, card = Owner(uid=1000, name="ann"), SharedCard(0, "A", memory_total=100)
    runs = [Stub(id=name, owner=owner, pod=None, run=Stub(picked=True)) for name in cores]
    card.holders = {name: [] for name in cores}
    sharing = Stub(
        cards={"A": card},
        reservations=None,
        settings=lambda _: EffectiveGpuSettings({}),
        terms_on=lambda _: None,
        counted=lambda *_, afresh: runs,
        booking=lambda _, run: Booking(1, cores[run.id]),
        given=lambda _, run, booking: Booking() if run.id in parked else booking,
        left_behind=lambda *_: None,
        is_parked=lambda name, _: name in parked,
    )
    registry = Stub(
        runs=lambda: runs, budget=lambda _: budget, tenants=cores, limits=lambda *_: None
    )
    return Bookings(Stub(sharing=sharing, registry=registry))


@pytest.mark.parametrize(("budget", "scale"), [(None, 1), (Budget(), 1), (Budget(cores=30), 0.5)])
def test_a_person_books_no_more_than_the_budget(budget, scale):
    booked = bookings(budget, set(), a=40, b=20).by_card()["A"]
    assert booked.tenants == pytest.approx({"a": 0.4 * scale, "b": 0.2 * scale})


def test_parking_and_coming_back_are_noticed():
    parked = set()
    each = bookings(None, parked, a=100)
    for change, booked in ((parked.add, {}), (parked.remove, {"a": 1})):
        each.by_card()
        change("a")
        assert each.by_card()["A"].tenants == booked


def test_a_tenant_that_is_no_run_books_less_once_it_is_swapped_out():
    each = bookings(None, set(), a=0)
    each._registry.runs = list
    for left in (None, 5):
        each._sharing.left_behind = lambda *_, left=left: left
        each._sharing.booking = lambda *_, left=left: Booking(1, 0, left or 8)
        assert each.by_card()["A"].tenants == {"a": (left or 8) / 100}
