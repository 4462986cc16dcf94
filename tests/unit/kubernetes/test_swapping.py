"""How many pods with swap a node takes, and what it tells the scheduler."""

import random
from dataclasses import replace

import pytest

from gpuwarden.discovery.dialects import DialectSettings
from gpuwarden.discovery.registry import ANY_CARD
from gpuwarden.kubernetes.bookings import booking_of
from gpuwarden.kubernetes.placement import Offer, place
from gpuwarden.kubernetes.pods import read_pod
from gpuwarden.kubernetes.requests import RefusalError, request_of
from gpuwarden.kubernetes.swapping import within_swap_space
from gpuwarden.model.booking import Booking, Room
from gpuwarden.model.limits import Limits
from gpuwarden.text import MIB
from kubernetes.documents import hami, pod

CARD = 40000


def model(mib=30000, *, cards=1, host=None, env=None, **terms):
    main = hami(1, mib, cards, env=env)
    main["resources"]["limits"] |= {"memory": host} if host else {}
    return pod("p", main, annotations={f"gpuwarden.io/{k}": v for k, v in terms.items()})


class Node:
    def __init__(self, cards=1, swap_space=10**6, **default):
        empty = Room(ANY_CARD, CARD * MIB, Booking(), swap_space=swap_space * MIB)
        self.rooms, self.default = [empty] * cards, Limits(**default)

    def admit(self, document) -> int:
        """Returns the MiB that it books on a card."""
        read = read_pod(document)
        request = request_of(read, read.containers[0], DialectSettings(), self.default)
        offers = [Offer(n, str(n), room) for n, room in enumerate(self.rooms)]
        for name, limits in place([request], offers, "binpack", self.default)["main"].cards.items():
            room, booking = (
                self.rooms[int(name)],
                booking_of(limits, self.default, ANY_CARD, CARD * MIB),
            )
            self.rooms[int(name)] = replace(room, booked=Booking.total([room.booked, booking]))
        return booking.memory // MIB

    def offered(self) -> int:
        return int(sum(room.free("memory") for room in within_swap_space(self.rooms))) // MIB


@pytest.mark.parametrize(
    ("document", "booked"),
    [
        (model(), 30000),
        (model(swap="true"), 768),
        (model(500, swap="true"), 500),
        (model(CARD, swap="true"), CARD),
        (model(swap="true", memory_request="25%"), 10000),
        (model(swap="true", memory_request="1Mi"), 768),
        (model(memory_request="2Gi"), 30000),
        (model(swap="true", env={"GPUWARDEN_SHIM": "off"}), 30000),
        (model(swap="true", host="30Gi"), 30000),
        (model(swap="true", host="1288490188800m"), 30000),
        (model(swap="true", host="32Gi"), 768),
        (model(swap="true", host="32Gi", cards=2), 30000),
    ],
)
def test_a_pod_books_what_cannot_leave_the_card(document, booked):
    assert Node(cards=2).admit(document) == booked


def test_the_limit_of_the_whole_pod_counts_too():
    document = model(swap="true", host="64Gi")
    document["spec"]["resources"] = {"limits": {"memory": "8Gi"}}
    assert Node().admit(document) == 30000


def test_the_operators_default_gives_swap():
    assert Node(swap=True, memory_request="2Gi").admit(model()) == 2048


@pytest.mark.parametrize(("swap_space", "fit"), [(0, 1), (20255, 1), (20256, 2), (50256, 3)])
def test_the_scheduler_stops_where_swap_space_does(swap_space, fit):
    node = Node(swap_space=swap_space)
    for _ in range(fit):
        assert node.offered() >= 30000
        node.admit(model(swap="true"))
    assert node.offered() < 30000
    with pytest.raises(RefusalError, match=f"swap_space is {swap_space} MiB"):
        node.admit(model(swap="true"))


def test_no_pod_takes_the_room_that_another_needs_to_wake():
    node = Node()
    node.admit(model(swap="true"))
    for greedy in (model(10000), model(20000, swap="true", memory_request="10000Mi")):
        with pytest.raises(RefusalError, match="needs 29488 MiB more to wake"):
            node.admit(greedy)
    node.admit(model(9500))
    assert node.offered() == 244


@pytest.mark.parametrize("seed", range(20))
def test_any_order_of_pods_keeps_requests_and_swap_space(seed):
    chance, node = random.Random(seed), Node(cards=3, swap_space=40000)
    for _ in range(30):
        swap, cards = chance.choice(["true", "true", "false"]), chance.randint(1, 2)
        try:
            node.admit(model(chance.randint(1000, 30000), swap=swap, cards=cards))
        except RefusalError:
            continue
        assert sum(room.overflow(Booking()) for room in node.rooms) <= 40000 * MIB
        assert all(room.booked.memory + room.booked.to_wake <= CARD * MIB for room in node.rooms)
    assert any(room.overflow(Booking()) for room in node.rooms)
