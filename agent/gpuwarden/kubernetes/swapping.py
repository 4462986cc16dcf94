"""When a pod may book less than its cap, because the rest can wait on the host.

The scheduler and any quota count the cap. The node's totals are what pods request plus what is
free, so they grow by the part that is not booked, and the next pod fits.
"""

from collections.abc import Sequence
from dataclasses import replace

from gpuwarden.host.memory import cgroup_margin
from gpuwarden.kubernetes.pods import PodContainer
from gpuwarden.model.booking import CONTEXT_BYTES, Booking, Room
from gpuwarden.model.limits import Limits
from gpuwarden.model.swap import CARD_MARGIN
from gpuwarden.model.units import parse_bytes
from gpuwarden.text import MIB, mebibytes

TERMS = ("swap", "memory_request")


def hindrance(container: PodContainer, swappable: int) -> str | None:
    """Why that much, over all its cards, could not leave for the host."""
    if container.environment.get("GPUWARDEN_SHIM") == "off":
        return "it has no shim"
    limit = container.host_memory
    if limit is not None and swappable > limit - cgroup_margin(limit):
        return (
            "swapped pages count against its own memory limit, and "
            f"{mebibytes(limit)} leaves no room for them"
        )
    return None


def granted(
    asked: Limits, container: PodContainer, cards: int, default: Limits, card_bytes: int | None
) -> Limits:
    """On one card. `swap` is true beside the request that is booked, and false if it cannot be."""
    plain, wishes = Limits(cores=asked.cores, memory=asked.memory), default.given() | asked.given()
    cap = wishes["memory"].on_card(card_bytes) if "memory" in wishes else None
    if not (wishes.get("swap") and cap and card_bytes):
        return plain
    if cap + CARD_MARGIN > card_bytes:  # No neighbour could leave it room to wake.
        return plain
    request = wishes["memory_request"].on_card(card_bytes) if "memory_request" in wishes else None
    # Its context never moves, however little it asks for.
    booked = min(max(request or 0, CONTEXT_BYTES), cap)
    if hindrance(container, (cap - booked) * cards):
        return Limits(**plain.given(), swap=False)
    size = wishes["memory_request"] if booked == request else parse_bytes(booked)
    return Limits(**plain.given(), swap=True, memory_request=size)


def lacks(room: Room, wanted: Booking, elsewhere: int) -> list[str]:
    """`elsewhere` is what the node's other cards may put on the host.

    A pod's owner does not choose its neighbours, so none is let in that would keep it swapped out.
    """
    free, to_wake = int(room.free("memory") or 0), max(room.booked.to_wake, wanted.to_wake)
    if to_wake and wanted.memory + to_wake + CARD_MARGIN > free:
        return [
            f"{mebibytes(wanted.memory)} of memory are asked, and a pod with swap needs "
            f"{mebibytes(to_wake + CARD_MARGIN)} more to wake, but {free // MIB} MiB are free"
        ]
    overflow = room.overflow(wanted)
    if overflow > room.overflow(Booking()) and overflow + elsewhere > room.swap_space:
        return [
            f"caps would pass the cards by {mebibytes(overflow + elsewhere)}, "
            f"and swap_space is {mebibytes(room.swap_space)}"
        ]
    return []


def within_swap_space(rooms: Sequence[Room]) -> list[Room]:
    """The node's cards, with only so much free that the scheduler cannot overfill the host."""
    used = sum(room.overflow(Booking()) for room in rooms)
    left, result = max(rooms[0].swap_space - used, 0) if rooms else 0, []
    for room in rooms:
        free = offered = int(room.free("memory") or 0)
        spare = max(free - room.booked.to_wake - CARD_MARGIN, 0)
        if room.booked.to_wake and spare < CONTEXT_BYTES:  # No more pods with swap fit.
            offered = spare
        more = room.overflow(Booking(memory=offered)) - room.overflow(Booking())
        if more > left:
            taken = room.booked.memory + room.booked.swappable + room.unbooked_bytes
            offered = max((room.card_bytes or 0) - CARD_MARGIN - taken, 0) + left
        left = max(left - more, 0)
        kept = Booking.total([room.kept, Booking(memory=free - offered)])
        result.append(replace(room, kept=kept))
    return result
