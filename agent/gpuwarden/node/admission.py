"""Refuses a request that would promise more of a GPU than it has."""

from gpuwarden.errors import ConflictError
from gpuwarden.node.sharing import CardSharing, SharedCard
from gpuwarden.tenants.booking import Booking, Resource
from gpuwarden.tenants.gpu_settings import EffectiveGpuSettings
from gpuwarden.tenants.registry import Registry
from gpuwarden.tenants.store import Tenant

SETTINGS: dict[Resource, str] = {
    "tenants": "--max-tenants",
    "cores": "--max-cores",
    "memory": "--memory-overcommit",
}


class Admission:
    """Call it with the registry's `changing` held."""

    def __init__(self, sharing: CardSharing, registry: Registry) -> None:
        self._sharing, self._registry = sharing, registry

    def named_by(self, visible_devices: str) -> tuple[str, ...]:
        """As CUDA reads it: indexes or the starts of UUIDs, up to the first that is no card."""
        cards, named = self._sharing.cards.values(), []
        for word in map(str.strip, visible_devices.split(",")):
            found = [
                card.uuid
                for card in cards
                if word == str(card.index) or (word[:4] == "GPU-" and card.uuid.startswith(word))
            ]
            found += [
                instance
                for card in cards
                for instance in card.instances or ()
                if word[:4] == "MIG-" and instance.startswith(word)
            ]
            if len(found) != 1:
                break
            named += found
        return tuple(dict.fromkeys(named))

    def check_tenant(self, old: Tenant | None, new: Tenant, only_on: str | None = None) -> None:
        """A new run, or a change of limits. One that is on no card yet must fit at least one."""
        cards = sorted(self._sharing.cards.values(), key=lambda card: card.index)
        places = [p for card in cards if only_on in (None, card.uuid) for p in card.places]
        own = [place for place in places if self._sharing.counts_on(place, new)]
        lacks = [(place, self._lacks(place, old, new)) for place in own or places]
        if lacks and (any if own else all)(short for _, short in lacks):
            raise ConflictError(_refusal(lacks))

    def check_settings(self, uuid: str, settings: EffectiveGpuSettings) -> None:
        """A card that is overbooked already can still be changed in ways that are no worse."""
        if self._sharing.dry_run or not settings.admission:
            return
        for place in self._sharing.cards[uuid].places:
            self._check_place(place, settings)

    def _check_place(self, card: SharedCard, settings: EffectiveGpuSettings) -> None:
        before, after = self._sharing.room(card), self._sharing.room(card, settings=settings)
        worse = [
            resource
            for resource in after.overbooked()
            if not before.settings.admission or after.excess(resource) > before.excess(resource)
        ]
        if worse:
            sums = "; ".join(map(after.describe_excess, worse))
            raise ConflictError(
                f"the tenants of {card.label} would not fit, with nothing free: {sums}; "
                "lower their limits or end some first"
            )

    def _lacks(self, card: SharedCard, old: Tenant | None, new: Tenant) -> dict[Resource, str]:
        settings = self._sharing.settings(card.uuid)
        if self._sharing.dry_run or not settings.admission:
            return {}

        def booking(tenant: Tenant) -> Booking:
            limits = self._registry.limits_if(tenant, card.uuid)
            return Booking.of(limits, settings, card.memory_total)

        room, wanted = self._sharing.room(card, without=new.id), booking(new)
        short = room.lacks(wanted, booking(old) if old else Booking())
        return {resource: room.describe_lack(resource, wanted) for resource in short}


def _refusal(by_place: list[tuple[SharedCard, dict[Resource, str]]]) -> str:
    full = [(place, lacks) for place, lacks in by_place if lacks]
    facts = "; ".join(f"on {place.label}: {', '.join(lacks.values())}" for place, lacks in full)
    index, lacks = full[0][0].index, full[0][1]
    flags = " and ".join(SETTINGS[resource] for resource in lacks)
    remedy = "wait for a tenant to end" if "tenants" in lacks else "ask for less"
    return f"no room {facts}; {remedy}, or raise {flags} with `gpuwarden gpu set {index}`"
