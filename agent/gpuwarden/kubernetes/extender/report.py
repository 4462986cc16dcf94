"""What an agent says of its node's cards: all that `place` needs to decide as the agent will."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field

from gpuwarden.discovery.dialects import DialectSettings
from gpuwarden.kubernetes.placement import Offer, Placement
from gpuwarden.kubernetes.pods import Pod
from gpuwarden.kubernetes.trials import Trial
from gpuwarden.model.limits import Limits

ANNOTATION = "gpuwarden.io/room"
LONGEST = 64 * 1024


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
            offers=[_without_sources(offer) for offer in offers],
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

    def trial(self) -> Trial:
        return Trial(self.offers, self.placement, self.default, self.dialects)


def _without_sources(offer: Offer) -> Offer:
    room = offer.room
    return replace(offer, room=replace(room, settings=replace(room.settings, sources={})))
