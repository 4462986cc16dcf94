"""Refuses a request that would promise more of a GPU than it has."""

from dataclasses import replace

from gpuwarden.discovery.registry import Registry
from gpuwarden.errors import ConflictError
from gpuwarden.model.booking import Booking
from gpuwarden.model.gpu_settings import EffectiveGpuSettings
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.shared_card import SharedCard
from gpuwarden.node.sharing import CardSharing
from gpuwarden.node.visibility import Visibility
from gpuwarden.text import mebibytes

SETTINGS: dict[str, str] = {
    "tenants": "--max-tenants",
    "cores": "--max-cores",
    "memory": "--memory-overcommit",
}


class Admission:
    """Call it with the registry's `changing` held."""

    def __init__(self, sharing: CardSharing, registry: Registry) -> None:
        self._sharing, self._registry = sharing, registry

    def named_by(self, visibility: Visibility) -> tuple[str, ...]:
        return tuple(card.key for card in visibility.named(self._sharing.cards.values()))

    def check_run(self, new: Tenant, visibility: Visibility) -> None:
        self._sharing.expect(new.id, visibility)
        self.check_tenant(None, new)

    def check_tenant(self, old: Tenant | None, new: Tenant, only_on: str | None = None) -> None:
        """A new run, or a change of limits. One that counts on no card must fit at least one."""
        cards = sorted(self._sharing.cards.values(), key=lambda card: card.index)
        places = [p for card in cards if only_on in (None, card.uuid) for p in card.places]
        own = [place for place in places if self._sharing.counts_on(place, new)]
        lacks = [(place, self._lacks(place, old, new)) for place in own or places]
        if not (lacks and (any if own else all)(short for _, short in lacks)):
            return
        if old is None and own:  # A new run could be started elsewhere.
            tried = {place.key for place in own}
            others = [(p, self._lacks(p, old, new)) for p in places if p.key not in tried]
            if roomy := next((place for place, short in others if not short), None):
                raise ConflictError(_refusal(lacks, roomy))
            lacks += others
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

    def _lacks(self, card: SharedCard, old: Tenant | None, new: Tenant) -> dict[str, str]:
        settings = self._sharing.settings(card.uuid)
        if self._sharing.dry_run or not settings.admission:
            return {}

        budget = self._registry.budget(new.owner)
        rest = self._sharing.booked_by(card, new.owner, new.id) if budget and new.owner else None

        def booking(tenant: Tenant) -> Booking:
            """What it adds, since its owner's bookings count only up to their budget."""
            limits = self._registry.limits_if(tenant, card.uuid)
            own = Booking.of(limits, card.memory_total, on_mig=bool(card.instance))
            if rest is None:
                return own
            together = Booking.total([rest, own]).within(budget, settings, card.memory_total)
            return together.beyond(rest.within(budget, settings, card.memory_total))

        room, wanted = self._sharing.room(card, without=new.id), booking(new)
        if old:  # It is on the card already, and a limit only makes it a better neighbour.
            room = replace(room, kept=Booking())
        had = booking(old) if old else Booking()
        lacks = {each: room.describe_lack(each, wanted) for each in room.lacks(wanted, had)}
        if not lacks and (overflow := room.overflow(wanted)) > room.overflow(had):
            others = (other for other in self._sharing.cards.values() if other is not card)
            overflow += sum(self._sharing.room(other).overflow(Booking()) for other in others)
            if overflow > self._sharing.swap_space:
                return {
                    "swap_space": f"caps would pass the cards by {mebibytes(overflow)}, "
                    f"and swap_space is {mebibytes(self._sharing.swap_space)}"
                }
        return {str(each): text for each, text in lacks.items()}


def _refusal(
    by_place: list[tuple[SharedCard, dict[str, str]]], roomy: SharedCard | None = None
) -> str:
    full = [(place, lacks) for place, lacks in by_place if lacks]
    facts = "; ".join(f"on {place.label}: {', '.join(lacks.values())}" for place, lacks in full)
    index, lacks = full[0][0].index, full[0][1]
    flags = " and ".join(SETTINGS[resource] for resource in lacks if resource in SETTINGS)
    setting = f"{flags} with `gpuwarden gpu set {index}`" if flags else "node.swap_space"
    remedy = "wait for a tenant to end" if "tenants" in lacks else "ask for less"
    if roomy:  # By UUID, which means the same card in any order.
        remedy = f"GPU {roomy.index} has room, so set CUDA_VISIBLE_DEVICES={roomy.key}, or {remedy}"
    return f"no room {facts}; {remedy}, or raise {setting}"
