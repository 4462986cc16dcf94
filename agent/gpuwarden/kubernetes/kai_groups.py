"""A pod with one of KAI's fractions has its part of the card that a reservation pod holds."""

from collections.abc import Iterable, Mapping

from gpuwarden.kubernetes.pods import Grant, Pod
from gpuwarden.model.booking import Booking
from gpuwarden.model.limits import Limits


def reserved_for(pod: Pod, pods: Iterable[Pod]) -> dict[str, Grant]:
    """Nothing unless each of its groups has a card. A pod with a GPU resource is the plugin's."""
    groups = pod.fractions.groups
    if not groups or any(each.wants_cards for each in pod.containers):
        return {}
    held = {each.fractions.groups[0]: _card(each) for each in pods if each.fractions.is_reservation}
    cards = [card for group in groups if (card := held.get(group))]
    if len(cards) < len(groups):
        return {}
    return {
        name: Grant(cards=dict.fromkeys(cards, Limits(memory=limits.memory)))
        for name, limits in pod.fractions.limits.items()
    }


def booked_once(bookings: Mapping[str, Booking], pods: Mapping[str, Pod]) -> dict[str, Booking]:
    """Of one card's bookings, by pod. A reservation keeps only what its group leaves."""
    once = dict(bookings)
    for uid, booking in bookings.items():
        if pods[uid].fractions.is_reservation:
            [group] = pods[uid].fractions.groups
            members = (u for u in bookings if u != uid and group in pods[u].fractions.groups)
            once[uid] = booking.beyond(Booking.total(bookings[u] for u in members))
    return once


def _card(reservation: Pod) -> str | None:
    granted = (uuid for grant in reservation.grants.values() for uuid in grant.cards)
    return next(granted, reservation.fractions.reserved)
