"""How much of a card a grant books."""

from collections.abc import Iterable
from dataclasses import replace

from gpuwarden.model.booking import Booking
from gpuwarden.model.gpu_settings import EffectiveGpuSettings
from gpuwarden.model.limits import Limits
from gpuwarden.model.precedence import resolve


def booking_of(
    limits: Limits, default: Limits, card: EffectiveGpuSettings, card_bytes: int | None
) -> Booking:
    """Unlike other tenants, a container with 100 cores or all the memory books all of it."""
    effective = resolve([("default", default), ("container", limits)], card)
    booking = Booking.of(effective, card_bytes)
    cores = card.max_cores if limits.cores == 100 else booking.cores
    if limits.swap and limits.memory_request:
        return replace(booking, cores=cores, to_wake=booking.swappable)
    # What cannot leave the card is booked in full, or a later pod would not find its own grant.
    return replace(booking, cores=cores, memory=effective.memory_cap(card_bytes) or 0, swappable=0)


def with_raise(own: Limits, raised: Limits) -> Limits:
    """Not checked, since a raised request may be above the cap, and then counts as the cap."""
    return Limits.model_construct(**own.given() | raised.given())


def peak(parts: Iterable[tuple[bool, Booking]]) -> Booking:
    """The most that a pod needs at once. Give each container in order, with whether it lasts."""
    running = most = Booking()
    for lasts, booking in parts:
        now = Booking.total([running, booking])
        most = Booking.most(most, now)
        if lasts:
            running = now
    return most
