"""Puts the slots, NVML's last readings and the limits together, as the broker's input."""

from collections.abc import Collection, Mapping

from gpuwarden.model.record import record, replace
from gpuwarden.model.swap import CARD_MARGIN, Claim, Part, Party
from gpuwarden.node.holders import Holders
from gpuwarden.node.services import Services
from gpuwarden.node.swap.pools import Pools


@record
class CardFacts:
    """A card that could be brokered, at its last reading."""

    uuid: str
    total: int
    reserved: int  # by the driver
    holders: Holders
    busy: Collection[int]  # pids
    read_at: float


def capacity_of(services: Services, gpu: int, card: CardFacts, parties: Collection[Party]) -> int:
    place = services.sharing.cards[card.uuid]
    # Where NVML gives no size for a process, what is unattributed is in its slot too.
    has_sizes = all(h.memory is not None for held in place.holders.values() for h in held)
    unattributed = place.unattributed.size * has_sizes
    # A card is also brokered for a tenant that may never come to it, and then keeps nothing back.
    margin = CARD_MARGIN * any(_is_served(party, gpu) for party in parties)
    return max(card.total - card.reserved - unattributed - margin, 1)


def _is_served(party: Party, gpu: int) -> bool:
    if (claim := party.claims.get(gpu)) is None:
        return False
    is_out = party.suspended or any(part.swapped for part in claim.parts.values())
    return bool(claim.swap or claim.request or claim.restore_to or is_out)


def is_on(services: Services, name: str, card: CardFacts) -> bool:
    """Whether it holds the card, or has been admitted to it."""
    place, tenant = services.sharing.cards[card.uuid], services.registry.tenants[name]
    return name in card.holders or services.sharing.counts_on(place, tenant, afresh=False)


class PartyReader:
    """Reads one tenant's slots."""

    def __init__(self, services: Services, pools: Pools, name: str) -> None:
        self._services, self._pools, self._name = services, pools, name
        self._table = services.shim_server.slot_tables.get(name)
        self._uses = 0
        self.wakes: dict[int, tuple[int, int]] = {}

    def read(
        self, cards: Mapping[int, CardFacts], restores: Mapping[int, int], *, suspended: bool
    ) -> Party | None:
        claims, on_gpu = {}, False
        for gpu, card in cards.items():
            held = card.holders.get(self._name, ())
            on_gpu |= any(holder.process.pid in card.busy for holder in held)
            shown = {holder.process: holder.memory for holder in held}
            parts = {}
            for process, number in self._table.assigned.items() if self._table else ():
                if part := self._part(gpu, number, shown.pop(process, 0)):
                    pools = self._pools.of(process) if part.movable or part.host else ()
                    parts[number] = replace(part, pools=pools)
            is_here = is_on(self._services, self._name, card)
            if parts or is_here or gpu in restores:
                limits = self._services.registry.limits(self._name, card.uuid)
                claims[gpu] = Claim(
                    parts,
                    unslotted=sum(size or 0 for size in shown.values()),
                    cap=limits.memory_cap(card.total),
                    request=limits.requested(card.total) if is_here else 0,
                    swap=bool(limits.swap),
                    entitlement=limits.entitlement,
                    restore_to=restores.get(gpu, 0),
                )
        return Party(claims, self._uses, on_gpu, suspended) if claims else None

    def _part(self, gpu: int, number: int, shown: int | None) -> Part | None:
        """Where NVML gives no size, the shim's word is all that there is."""
        if self._table is None or (not shown and self._table.pages.counters.is_blank(gpu, number)):
            return None
        pages = self._table.pages
        overhead, reading, is_off = pages.limits.overhead_in_full(gpu, number)
        part = pages.counters.part(gpu, number, overhead, reading, shown or 0)
        if shown is None:
            part = replace(part, shown=part.claimed - part.arriving)
        if is_off or not (shown or part.claimed or part.swapped or part.wanted or part.host):
            return None
        uses, count, total = pages.counters.activity(gpu, number)
        self._uses += uses
        self.wakes[number] = max(self.wakes.get(number, (0, 0)), (count, total))
        return part
