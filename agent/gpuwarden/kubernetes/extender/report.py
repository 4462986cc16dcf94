"""What an agent says of its node's cards: all that `place` needs to decide as the agent will."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field

from gpuwarden.discovery.dialects import DialectSettings
from gpuwarden.kubernetes.bookings import booking_of, peak
from gpuwarden.kubernetes.placement import Offer, Placement, place
from gpuwarden.kubernetes.pods import Pod
from gpuwarden.kubernetes.requests import request_of
from gpuwarden.model.booking import Booking
from gpuwarden.model.limits import Limits
from gpuwarden.text import MIB

ANNOTATION = "gpuwarden.io/room"
LONGEST = 64 * 1024
# Memory outside any cap is measured, and each wobble would be a write.
STEP = 256 * MIB


def mark(uid: str) -> str:
    """Enough of a UID to tell one node's pods apart."""
    return uid[-12:]


def wants_cards(pod: Pod) -> bool:
    return any(container.wants_cards for container in pod.containers)


class Report(BaseModel):
    version: Literal[1]
    offers: Annotated[list[Offer], Field(max_length=64)]
    pods: list[str]  # the marks of those that the offers have counted
    placement: Placement = "binpack"
    default: Limits = Limits()
    dialects: DialectSettings = DialectSettings()

    @classmethod
    def of(
        cls,
        offers: Sequence[Offer],
        pods: Iterable[Pod],
        placement: Placement,
        default: Limits,
        dialects: DialectSettings,
    ) -> Self:
        counted = (pod for pod in pods if wants_cards(pod) and (pod.grants or pod.is_admitted))
        return cls(
            version=1,
            offers=[_steady(offer) for offer in offers],
            pods=sorted(mark(pod.uid) for pod in counted),
            placement=placement,
            default=default,
            dialects=DialectSettings(
                **{name: getattr(dialects, name) for name in DialectSettings.model_fields}
            ),
        )

    @classmethod
    def read(cls, text: str) -> Self:
        """Raises ValueError."""
        if len(text) > LONGEST:
            raise ValueError(f"it is longer than {LONGEST} characters")
        return cls.model_validate_json(text)

    def text(self) -> str:
        return self.model_dump_json(exclude_defaults=True)

    def after(self, pod: Pod, offers: Sequence[Offer]) -> list[Offer]:
        """The offers once the agent has admitted the pod. Raises RefusalError."""
        asking = [container for container in pod.containers if container.wants_cards]
        requests = [request_of(pod, each, self.dialects, self.default) for each in asking]
        grants = place(requests, offers, self.placement, self.default)

        def booked(offer: Offer) -> Offer:
            room = offer.room
            parts = [
                (each.lasts, booking_of(limits, self.default, room.settings, room.card_bytes))
                for each in asking
                if (limits := grants[each.name].cards.get(offer.uuid)) is not None
            ]
            if not parts:
                return offer
            total = Booking.total([room.booked, peak(parts)])
            return replace(offer, room=replace(room, booked=total))

        return [booked(offer) for offer in offers]


def _steady(offer: Offer) -> Offer:
    room = offer.room
    unbooked = -(-room.unbooked_bytes // STEP) * STEP
    settings = replace(room.settings, sources={})
    return replace(offer, room=replace(room, settings=settings, unbooked_bytes=unbooked))
