"""The part of each card that each tenant and pod has booked."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from gpuwarden.model.booking import Booking
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.services import Services
from gpuwarden.node.shared_card import SharedCard
from gpuwarden.node.usage.amounts import Account


@dataclass
class Booked:
    """Parts of one card."""

    tenants: dict[str, float] = field(default_factory=dict)
    pods: dict[Account, float] = field(default_factory=dict)  # beyond their tenants'
    sizes: dict[str, float] = field(default_factory=dict)  # of the tenants' MIG instances


def _part(booking: Booking, place: SharedCard) -> float:
    """Either of the two keeps others out, so the larger counts."""
    memory = booking.memory / place.memory_total if place.memory_total else 0.0
    return min(max(booking.cores / 100, memory), 1.0)


class Bookings:
    def __init__(self, services: Services) -> None:
        self._registry, self._sharing = services.registry, services.sharing
        self._bases: dict[str, object] = {}
        self._by_card: dict[str, Booked] = {}

    def by_card(self) -> dict[str, Booked]:
        """By UUID. A card's is worked out again only after a change on that card."""
        sharing, pods = self._sharing, self._sharing.reservations
        picked = [each.id for each in self._registry.runs() if each.run and each.run.picked]
        for uuid, card in sharing.cards.items():
            places = [
                (place, pods.reserved(place, sharing.settings(uuid), None) if pods else {})
                for place in card.places
            ]
            parked = [
                sharing.is_parked(run, p) for p, _ in places for run in picked if run in p.holders
            ]
            left = [
                sharing.left_behind(p, name, self._registry.limits(name, uuid))
                for p, _ in places
                for name in p.holders
                if name in self._registry.tenants
            ]
            held = [(p.key, grants, sharing.terms_on(p), *p.holders) for p, grants in places]
            if (held, parked, left) != self._bases.get(uuid):
                booked = Booked()
                for place, grants in places:
                    self._add(place, grants, booked)
                self._by_card[uuid], self._bases[uuid] = booked, (held, parked, left)
        return self._by_card

    def _add(self, place: SharedCard, grants: Mapping[str, Booking], booked: Booked) -> None:
        whole = self._sharing.cards[place.uuid].memory_total
        size = place.memory_total / whole if place.memory_total and whole else 1.0
        booked.sizes |= dict.fromkeys(place.holders, size)
        granted = {uid: _part(grant, place) for uid, grant in grants.items()}
        for tenant, part in self._parts(place):
            if part:
                booked.tenants[tenant.id] = booked.tenants.get(tenant.id, 0.0) + part * size
            if tenant.pod and tenant.pod.uid in granted:
                granted[tenant.pod.uid] -= part
        for uid, part in granted.items():
            if part > 0 and (pods := self._sharing.reservations):
                booked.pods[Account.of_pod(*pods.described(uid), place.uuid)] = part

    def _parts(self, place: SharedCard) -> Iterator[tuple[Tenant, float]]:
        """A person's tenants together book no more than the budget lets them take."""
        sharing = self._sharing
        by_owner: dict[str | None, list[tuple[Tenant, Booking]]] = defaultdict(list)
        for tenant in sharing.counted(place, afresh=False):
            booking = sharing.given(place, tenant, sharing.booking(place, tenant))
            by_owner[tenant.owner.key if tenant.owner else None].append((tenant, booking))
        for own in by_owner.values():
            asked = most = sum(_part(booking, place) for _, booking in own)
            if budget := self._registry.budget(own[0][0].owner):
                total = Booking.total(booking for _, booking in own)
                settings = sharing.settings(place.uuid)
                most = _part(total.within(budget, settings, place.memory_total), place)
            for tenant, booking in own:
                yield tenant, _part(booking, place) * (most / asked if most < asked else 1.0)
