"""Tries pods on the cards as they are, or as they would be, and books nothing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from gpuwarden.kubernetes.bookings import booking_of, peak
from gpuwarden.kubernetes.placement import Offer
from gpuwarden.kubernetes.pods import Grant, Pod
from gpuwarden.kubernetes.requests import RefusalError
from gpuwarden.model.booking import Booking
from gpuwarden.model.limits import Limits

Place = Callable[[Pod, Sequence[Offer]], dict[str, Grant]]


@dataclass(frozen=True)
class Trial:
    offers: Sequence[Offer]
    place: Place
    default: Limits

    def refusal(self, pod: Pod) -> str | None:
        try:
            self.place(pod, self.offers)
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
        grants = self.place(pod, self.offers)
        return self._rebooked(pod, grants, lambda had, more: Booking.total([had, more]))

    def without(self, pod: Pod) -> "Trial":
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

        return replace(self, offers=[rebook(offer) for offer in self.offers])
