"""Chooses the cards for a pod's containers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from gpuwarden.kubernetes import swapping
from gpuwarden.kubernetes.bookings import booking_of, peak
from gpuwarden.kubernetes.pods import Grant
from gpuwarden.kubernetes.requests import RefusalError, Request
from gpuwarden.kubernetes.wishes import NUMA_BIND, POLICY
from gpuwarden.model.booking import Booking, Room
from gpuwarden.model.limits import Limits

Placement = Literal["binpack", "spread"]


class MisfitError(RefusalError):
    """Says what the cards lack. The advice is only for a pod that has failed of it."""

    def __init__(self, why: str, advice: str) -> None:
        super().__init__(why)
        self.advice = advice


@dataclass(frozen=True)
class Offer:
    """One card, as the plugin sees it."""

    index: int
    uuid: str
    room: Room
    fault: str | None = None
    is_strict: bool = True  # whether it refuses what does not fit
    model: str = ""  # as NVML names it
    numa: int | None = None  # None for all the cards of a machine that has no NUMA nodes

    @property
    def is_full(self) -> bool:
        free = (self.room.free(resource) for resource in ("tenants", "cores", "memory"))
        return self.is_strict and 0 in free

    def lacks(self, wanted: Booking, *, alone: bool) -> list[str]:
        room = self.room
        if not self.is_strict:
            return []
        if alone and (room.booked.cores or room.booked.memory):
            return ["it asks for the whole card, and part is booked"]
        short = [room.describe_lack(each, wanted) for each in room.lacks(wanted, Booking())]
        # A container with no share would find no time left, or land beside one that has it alone.
        return short or ["all its cores are booked"] * (room.free("cores") == 0)


class _Draft:
    def __init__(self, requests: Sequence[Request], default: Limits) -> None:
        self._requests, self._default = requests, default
        self.cards: dict[str, list[Offer]] = {each.container.name: [] for each in requests}

    def on(self, offer: Offer, adding: Request | None = None) -> list[Request]:
        return [r for r in self._requests if r is adding or offer in self.cards[r.container.name]]

    def limits(self, offer: Offer, request: Request) -> Limits:
        size = offer.room.card_bytes
        return swapping.granted(
            request.limits, request.container, request.cards, self._default, size
        )

    def booking(self, offer: Offer, requests: Sequence[Request]) -> Booking:
        settings, size = offer.room.settings, offer.room.card_bytes
        return peak(
            (
                each.container.lasts,
                booking_of(self.limits(offer, each), self._default, settings, size),
            )
            for each in requests
        )

    def lacks(self, offer: Offer, request: Request) -> list[str]:
        if why := request.wishes.rules_out(offer.uuid, offer.model) or offer.fault:
            return [why]
        together = self.on(offer, request)
        wanted = self.booking(offer, together)
        if request.wishes.idle_only and offer.room.booked.tenants + wanted.tenants > 1:
            return [f"{POLICY} asks for a card with no tenant"]
        alone = [each for each in together if each.limits.cores == 100]
        if offer.is_strict and wanted.tenants > 1 and any(r.container.lasts for r in alone):
            return ["a container of this pod asks for the whole card"]
        return offer.lacks(wanted, alone=bool(alone))

    def lacks_for_swap(self, offer: Offer, request: Request, offers: Sequence[Offer]) -> list[str]:
        def overflow(card: Offer, adding: Request | None = None) -> int:
            return card.room.overflow(self.booking(card, self.on(card, adding)))

        wanted = self.booking(offer, self.on(offer, request))
        if not (offer.is_strict and (wanted.swappable or offer.room.booked.swappable)):
            return []
        others = [each for each in offers if each is not offer]
        # Its other cards are not chosen yet, so take those on which it would need the most.
        rises = sorted((overflow(each, request) - overflow(each) for each in others), reverse=True)
        elsewhere = sum(map(overflow, others)) + sum(rises[: request.cards - 1])
        return swapping.lacks(offer.room, wanted, elsewhere)

    def fullness(self, offer: Offer) -> tuple[float, int]:
        booked = Booking.total([offer.room.booked, self.booking(offer, self.on(offer))])
        parts = (booked.amount(r) / (offer.room.capacity(r) or 1) for r in ("cores", "memory"))
        return round(sum(parts), 6), booked.tenants


def place(
    requests: Sequence[Request], offers: Sequence[Offer], placement: Placement, default: Limits
) -> dict[str, Grant]:
    """All of a pod's containers or none. Raises RefusalError."""
    draft = _Draft(requests, default)

    def hardest_first(request: Request) -> tuple[float, ...]:
        sizes = (draft.booking(offer, [request]) for offer in offers)
        size = Booking.most(Booking(), *sizes)
        return not request.container.lasts, -request.cards, -size.memory, -size.cores

    for request in sorted(requests, key=hardest_first):

        def preference(offer: Offer, request: Request = request) -> tuple[float, ...]:
            # An init container can use what its pod's other containers have booked.
            is_new = not request.container.lasts and not draft.on(offer)
            fullness = draft.fullness(offer)
            keys: dict[str, Sequence[float]] = {
                "binpack": [-part for part in fullness],
                "spread": fullness,
                "numa": [-(offer.numa or 0)],  # HAMi takes the highest first.
            }
            order = (*request.wishes.order, placement)
            return is_new, *(part for each in order for part in keys[each]), offer.index

        lacks = {
            offer.index: draft.lacks(offer, request) or draft.lacks_for_swap(offer, request, offers)
            for offer in offers
        }
        fitting = sorted((offer for offer in offers if not lacks[offer.index]), key=preference)
        if len(fitting) < request.cards:
            raise _refusal(request, offers, lacks)
        if request.wishes.one_numa_node:
            fitting = _on_one_numa_node(request, fitting)
        draft.cards[request.container.name] = fitting[: request.cards]
    return {
        request.container.name: Grant(
            cards={
                offer.uuid: draft.limits(offer, request)
                for offer in sorted(draft.cards[request.container.name], key=lambda o: o.index)
            }
        )
        for request in requests
    }


def _on_one_numa_node(request: Request, fitting: Sequence[Offer]) -> list[Offer]:
    for best in fitting:
        if len(near := [offer for offer in fitting if offer.numa == best.numa]) >= request.cards:
            return near
    raise RefusalError(
        f"no NUMA node has {request.cards} GPUs with room for container "
        f"{request.container.name}, as {NUMA_BIND} asks"
    )


def _refusal(
    request: Request, offers: Sequence[Offer], lacks: Mapping[int, list[str]]
) -> RefusalError:
    name, count = request.container.name, request.cards
    if count > len(lacks):
        return RefusalError(
            f"container {name} asks for {count} GPU(s), and the node offers {len(lacks)}"
        )
    facts = "; ".join(f"on GPU {index}: {', '.join(why)}" for index, why in lacks.items() if why)
    wanted = sum(not request.wishes.rules_out(offer.uuid, offer.model) for offer in offers)
    if count > wanted:
        return MisfitError(
            f"container {name} asks for {count} GPU(s), and its annotations allow {wanted} of this "
            f"node's ({facts})",
            "give it a nodeSelector for the nodes that have such cards",
        )
    what = "no single GPU has" if count == 1 else f"fewer than {count} GPUs have"
    return MisfitError(
        f"{what} room for container {name} ({facts})",
        "the scheduler counts only the node's totals, so ask for less, or create the pod again "
        "once another has ended",
    )
