"""What swap and memory_request book, and how much the host has for them."""

from types import SimpleNamespace

import pytest

from gpuwarden.config.sections import NodeSettings
from gpuwarden.discovery.dialects import DialectSettings, read_requested
from gpuwarden.discovery.registry import ANY_CARD
from gpuwarden.errors import ConflictError
from gpuwarden.host import memory
from gpuwarden.kubernetes.bounds import bounded
from gpuwarden.model.booking import CONTEXT_BYTES, Booking, Room
from gpuwarden.model.limits import Limits
from gpuwarden.model.precedence import resolve
from gpuwarden.model.swap import CARD_MARGIN
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.admission import Admission
from gpuwarden.node.shared_card import SharedCard

GIB = 1 << 30


def in_force(**limits):
    return resolve([("run", Limits(**limits))], ANY_CARD)


@pytest.mark.parametrize(
    ("limits", "booked", "swappable"),
    [
        ({"memory": "60Gi", "memory_request": "10Gi"}, 10 * GIB, 0),
        ({"memory": "60Gi", "memory_request": "10Gi", "swap": True}, 10 * GIB, 50 * GIB),
        ({"memory": "8Gi", "memory_request": "50%"}, 8 * GIB, 0),
        ({"swap": True}, CONTEXT_BYTES, 80 * GIB - CONTEXT_BYTES),
    ],
)
def test_bookings(limits, booked, swappable):
    assert Booking.of(in_force(**limits), 80 * GIB) == Booking(1, 0, booked, swappable)


def test_under_mig_the_cap_is_booked():
    limits = in_force(memory="8Gi", memory_request="1Gi", swap=True)
    assert Booking.of(limits, 10 * GIB, on_mig=True) == Booking(1, 0, 8 * GIB)


def test_admission_counts_what_does_not_fit_the_card_against_swap_space():
    limits, card = in_force(memory="60Gi", swap=True), SharedCard(0, "GPU-a")
    card.memory_total = 80 * GIB
    sharing = SimpleNamespace(
        cards={"GPU-a": card},
        dry_run=False,
        swap_space=40 * GIB + CARD_MARGIN,
        counts_on=lambda *_: True,
        given=lambda _card, _tenant, booking: booking,
        settings=lambda _: ANY_CARD,
        room=lambda *_, **__: Room(ANY_CARD, 80 * GIB, Booking.of(limits, 80 * GIB)),
    )
    admission = Admission(
        sharing, SimpleNamespace(limits_if=lambda *_: limits, budget=lambda _: None)
    )
    admission.check_tenant(None, Tenant(id="new", name="new", cgroup=None))
    sharing.swap_space -= 1
    with pytest.raises(ConflictError, match=r"by 41216 MiB.*raise node\.swap_space"):
        admission.check_tenant(None, Tenant(id="new", name="new", cgroup=None))


def test_a_request_above_the_cap_is_refused_and_the_cap_stands():
    with pytest.raises(ValueError, match="above the memory cap"):
        Limits(memory="1Gi", memory_request="2Gi")
    labels = {"gpuwarden.io/memory": "1Gi", "gpuwarden.io/memory_request": "2Gi"}
    requested = read_requested(labels, {}, DialectSettings())
    assert requested.problems and requested.limits == Limits(memory="1Gi")


def test_a_pod_is_guaranteed_no_more_than_it_was_granted():
    wanted, default = Limits(memory_request="20Gi", swap=False), Limits(swap=True)
    limits, held = bounded(wanted, Limits(memory="8Gi"), default, (), 80 * GIB)
    assert limits == Limits(memory="8Gi", memory_request="8Gi")
    assert held.keys() == {"swap", "memory_request"}
    assert bounded(wanted, Limits(), default, (), 80 * GIB)[0] == Limits()


@pytest.mark.parametrize(
    ("given", "size"), [({}, 32), ({"swap_space": "8Gi"}, 8), ({"swap_space": 0}, 0)]
)
def test_swap_space(given, size):
    assert NodeSettings(**given).swap_bytes(64 * GIB) == size * GIB


@pytest.mark.parametrize(
    ("files", "room"),
    [
        ({"max": 10 * GIB, "high": "max", "current": 5 * GIB}, 5 * GIB),
        ({"max": "max", "high": 10 * GIB, "current": 5 * GIB}, 5 * GIB),
        ({"max": "max", "high": "max"}, None),
        ({"limit_in_bytes": 10 * GIB, "usage_in_bytes": 5 * GIB}, 6 * GIB),
        ({"limit_in_bytes": 9223372036854771712}, None),
        ({}, None),
    ],
)
def test_a_cgroup_keeps_its_margin(tmp_path, files, room):
    stat = f"inactive_file {GIB}\ntotal_inactive_file {2 * GIB}"
    for name, text in (files | {"stat": stat}).items():
        (tmp_path / f"memory.{name}").write_text(f"{text}\n")
    assert memory.cgroup_room(tmp_path) == room
