"""What tenants have been promised of a card, against what it has to give."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import inf
from typing import Literal, Self

from gpuwarden.model.budget import Budget
from gpuwarden.model.entitlement import Policy
from gpuwarden.model.gpu_settings import EffectiveGpuSettings
from gpuwarden.model.limits import EffectiveLimits
from gpuwarden.model.record import record
from gpuwarden.model.swap import CARD_MARGIN
from gpuwarden.text import MIB, mebibytes

Resource = Literal["tenants", "cores", "memory"]
RESOURCES: tuple[Resource, ...] = ("tenants", "cores", "memory")
# What a tenant with swap and no request books: a context and small allocations, which never move.
CONTEXT_BYTES = 768 * MIB
_DIGITS = 6  # so that seven slices of a seventh add up to 100


@record
class Booking:
    """Of one tenant, or of several added up. Having no limit books nothing."""

    tenants: int = 0
    cores: float = 0
    memory: int = 0
    swappable: int = 0  # the rest of the caps of those with swap
    to_wake: int = 0  # the most of that which is one pod's container's

    @classmethod
    def of(cls, limits: EffectiveLimits, card_bytes: int | None, *, on_mig: bool = False) -> Self:
        entitlement = limits.entitlement
        share = 0 if entitlement.policy is Policy.OFF else entitlement.share or 0
        is_whole = limits.memory and limits.memory.is_percent and limits.memory.amount == 100
        cap, request = limits.memory_cap(card_bytes) or 0, limits.requested(card_bytes)
        if on_mig or not limits.swap:  # Under MIG nothing would keep a request.
            return cls(1, share * 100, (not on_mig and request) or (0 if is_whole else cap))
        most = min(filter(None, (cap, card_bytes)), default=CONTEXT_BYTES)
        memory = request or min(CONTEXT_BYTES, most)
        return cls(1, share * 100, memory, max(most - memory, 0))

    @classmethod
    def total(cls, bookings: Iterable["Booking"]) -> Self:
        tenants, cores, memory, swappable, to_wake = 0, 0.0, 0, 0, 0
        for part in bookings:
            tenants += part.tenants
            cores += part.cores
            memory += part.memory
            swappable += part.swappable
            to_wake = max(to_wake, part.to_wake)
        return cls(tenants, cores, memory, swappable, to_wake)

    @classmethod
    def most(cls, *parts: "Booking") -> Self:
        most = cls(*(max(getattr(part, resource) for part in parts) for resource in RESOURCES))
        whole = max(part.memory + part.swappable for part in parts)
        to_wake = min(max(part.to_wake for part in parts), whole - most.memory)
        return replace(most, swappable=whole - most.memory, to_wake=to_wake)

    @classmethod
    def allowed_by(
        cls, budget: Budget | None, settings: EffectiveGpuSettings, card_bytes: int | None
    ) -> Self:
        """A whole card, or one person's part. The bound that a budget gives stands for both."""
        cores = budget.cores / 100 if budget and budget.cores and budget.cores < 100 else None
        cap = budget.memory.on_card(card_bytes) if budget and budget.memory else None
        if not card_bytes or (cap and cap >= card_bytes):
            cap = None
        whole = card_bytes or 0
        if not (cores or cap):
            return cls(1, settings.max_cores, whole * settings.memory_overcommit // 100)
        part = cores or (cap or 0) / whole
        return cls(1, min(part * 100, settings.max_cores), cap or int(whole * part))

    def within(
        self, budget: Budget | None, settings: EffectiveGpuSettings, card_bytes: int | None
    ) -> Self:
        """Of all that one person has on a card, which together can take no more than that.

        They compete as one tenant, so they take one place, and one slice if slices are equal.
        """
        if budget is None:
            return self
        cap = budget.memory.on_card(card_bytes) if budget.memory else None
        whole = self.memory + self.swappable
        memory = min(self.memory, cap or self.memory)
        cores = min(self.cores, budget.cores or inf, (settings.equal_slice or inf) * 100)
        swappable = min(whole, cap or whole) - memory
        return type(self)(min(self.tenants, 1), cores, memory, swappable, self.to_wake)

    def leaving(self, memory: int) -> Self:
        """The same, with that much on the card and the rest of the cap swappable."""
        return replace(self, memory=memory, swappable=max(self.memory + self.swappable - memory, 0))

    def beyond(self, other: "Booking") -> Self:
        swappable = max(self.swappable - other.swappable, 0)
        return type(self)(
            max(self.tenants - other.tenants, 0),
            max(self.cores - other.cores, 0),
            max(self.memory - other.memory, 0),
            swappable,
            min(self.to_wake, swappable),
        )

    def amount(self, resource: Resource) -> float:
        return round(float(getattr(self, resource)), _DIGITS)


def wants_whole(limits: EffectiveLimits) -> bool:
    """Whether a run whose cards are picked asks for all that it may have of them."""
    memory = limits.memory
    if limits.cores == 100 or (memory and memory.is_percent and memory.amount == 100):
        return True
    return not (limits.entitlement.share or memory or limits.memory_request)


@dataclass(frozen=True)
class Room:
    """A card's capacity and what is booked of it. None is no bound, or one that is not known."""

    settings: EffectiveGpuSettings
    card_bytes: int | None
    booked: Booking
    unbooked_bytes: int = 0  # in use outside any cap
    own_bytes: int = 0  # held by the tenant that was left out
    # For runs that were given a whole card. It is not free, but nor does it overbook.
    kept: Booking = Booking()
    swap_space: int = 0  # the node's, which its cards share

    def capacity(self, resource: Resource) -> int | None:
        if resource == "memory":
            return self.card_bytes and self.card_bytes * self.settings.memory_overcommit // 100
        return self.settings.max_tenants if resource == "tenants" else self.settings.max_cores

    def free(self, resource: Resource) -> float | None:
        capacity = self.capacity(resource)
        if capacity is None:
            return None
        taken = self.booked.amount(resource) + (self.unbooked_bytes if resource == "memory" else 0)
        return max(round(capacity - self.kept.amount(resource) - taken, _DIGITS), 0)

    def excess(self, resource: Resource) -> float:
        capacity = self.capacity(resource)
        return 0 if capacity is None else max(self.booked.amount(resource) - capacity, 0)

    def overflow(self, beside: Booking) -> int:
        """How much would be on the host if that tenant came, and all filled their caps."""
        booked = Booking.total([self.booked, beside])
        usable = (self.card_bytes or 0) - self.unbooked_bytes - CARD_MARGIN
        beyond = booked.memory + booked.swappable - usable
        return min(max(beyond, 0), booked.swappable) if self.card_bytes else 0

    def overbooked(self) -> list[Resource]:
        return [resource for resource in RESOURCES if self.excess(resource)]

    def lacks(self, wanted: Booking, had: Booking) -> list[Resource]:
        """What is short for a tenant that is not in `booked`. It may always keep what it had."""
        everyone = Booking.total([self.booked, self.kept, wanted])
        after = Room(self.settings, self.card_bytes, everyone)
        short, free = after.overbooked(), self.free("memory")
        # A cap on what it holds already takes nothing from the others that hold memory.
        if "memory" not in short and free is not None and wanted.memory > max(free, self.own_bytes):
            short.append("memory")
        return [each for each in short if wanted.amount(each) > had.amount(each)]

    def describe_lack(self, resource: Resource, wanted: Booking) -> str:
        free, capacity = self.free(resource) or 0, self.capacity(resource) or 0
        if resource == "tenants":
            return f"0 of {capacity} places for tenants are free (max_tenants)"
        if resource == "cores":
            return f"{wanted.cores:.4g} cores are asked, and {free:.4g} of {capacity} are free"
        in_use = f" ({mebibytes(self.unbooked_bytes)} are in use outside any cap)"
        # Rounded down, so that asking for what is said to be free succeeds.
        return (
            f"{mebibytes(wanted.memory)} of memory are asked, and {int(free) // MIB} MiB "
            f"of {capacity // MIB} MiB are free{in_use if self.unbooked_bytes else ''}"
        )

    def describe_excess(self, resource: Resource) -> str:
        booked, capacity = self.booked, self.capacity(resource) or 0
        if resource == "tenants":
            return f"there are {booked.tenants} tenants, and max_tenants is {capacity}"
        if resource == "cores":
            return f"shares add up to {booked.cores:.5g}, and max_cores is {capacity}"
        return (
            f"memory caps add up to {mebibytes(booked.memory)}, and a memory_overcommit of "
            f"{self.settings.memory_overcommit} allows {capacity // MIB} MiB"
        )
