"""Tries pods on the cards as they are, or as they would be, and books nothing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from gpuwarden.discovery.dialects import DialectSettings
from gpuwarden.kubernetes.bookings import booking_of, peak
from gpuwarden.kubernetes.placement import Offer, Placement, place
from gpuwarden.kubernetes.pods import Grant, Pod
from gpuwarden.kubernetes.requests import RefusalError, Request, request_of
from gpuwarden.model.booking import Booking
from gpuwarden.model.limits import Limits


@dataclass(frozen=True)
class Trial:
    """The agent and the extender both decide by this."""

    offers: Sequence[Offer]
    placement: Placement
    default: Limits
    dialects: DialectSettings

    def requests(self, pod: Pod) -> list[Request]:
        """Raises RefusalError."""
        asking = (container for container in pod.containers if container.wants_cards)
        return [request_of(pod, each, self.dialects, self.default) for each in asking]

    def place(self, pod: Pod) -> dict[str, Grant]:
        """Raises RefusalError."""
        return place(self.requests(pod), self.offers, self.placement, self.default)

    def refusal(self, pod: Pod) -> str | None:
        try:
            self.place(pod)
        except RefusalError as error:
            return str(error)
        return None

    def fits(self, pod: Pod) -> bool:
        return self.refusal(pod) is None

    def copies(self, pod: Pod, most: int) -> int:
        """How many like it fit together."""
        trial = self
        for count in range(most):
            try:
                trial = trial.beside(pod)
            except RefusalError:
                return count
        return most

    def beside(self, pod: Pod) -> "Trial":
        """Raises RefusalError."""
        grants = self.place(pod)
        return self._rebooked(pod, grants, lambda had, more: Booking.total([had, more]))

    def without(self, pod: Pod) -> "Trial":
        if pod.fractions.is_reservation:  # KAI's fractions stay on its card, so count on nothing.
            return self
        return self._rebooked(pod, pod.grants, Booking.beyond)

    def emptied(self) -> "Trial":
        nothing = Booking()
        offers = [
            replace(
                each,
                room=replace(each.room, booked=nothing, kept=nothing, unbooked_bytes=0),
                fault=None,
            )
            for each in self.offers
        ]
        return replace(self, offers=offers)

    def _rebooked(
        self, pod: Pod, grants: Mapping[str, Grant], change: Callable[[Booking, Booking], Booking]
    ) -> "Trial":
        def rebook(offer: Offer) -> Offer:
            room = offer.room
            own = peak(
                (each.lasts, booking_of(limits, self.default, room.settings, room.card_bytes))
                for each in pod.containers
                if each.name in grants and (limits := grants[each.name].cards.get(offer.uuid))
            )
            return replace(offer, room=replace(room, booked=change(room.booked, own)))

        cards = {uuid for grant in grants.values() for uuid in grant.cards}
        return replace(self, offers=[rebook(o) if o.uuid in cards else o for o in self.offers])
