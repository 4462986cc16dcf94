"""The cards that the node offers to pods."""

import time

from gpuwarden.kubernetes.card_health import CardHealth
from gpuwarden.kubernetes.placement import Offer
from gpuwarden.node.card import Card
from gpuwarden.node.node import Node

# So that one slow call to NVML turns no pod away.
UNREADABLE_FOR = 2.0
SEPARATOR = "::"


def card_of(device: str) -> str:
    return device.partition(SEPARATOR)[0]


class Offers:
    def __init__(self, node: Node, health: CardHealth) -> None:
        self._node, self._health = node, health
        self._read_at: dict[str, float] = {}
        self.withheld: str | None = None  # why no card is on offer for the moment

    def now(self) -> list[Offer]:
        """A card in MIG mode is not among them."""
        sharing, offers = self._node.services.sharing, []
        for card in self._node.cards:
            shared = sharing.cards.get(card.identity.uuid) if card.identity else None
            if shared and card.identity and card.instances is None:
                room, fault = sharing.room(shared, afresh=True), self.fault(card, shared.uuid)
                is_strict = room.settings.admission and not sharing.dry_run
                model, numa = card.identity.name, card.identity.numa
                offers.append(Offer(card.index, shared.uuid, room, fault, is_strict, model, numa))
        return offers

    def fault(self, card: Card, uuid: str) -> str | None:
        now = time.monotonic()
        if card.reading.processes is not None:
            self._read_at[uuid] = now
        is_readable = uuid in self._read_at and now - self._read_at[uuid] <= UNREADABLE_FOR
        news = self._node.xids[card.index]
        if fault := self._health.fault(uuid, news, now, is_readable=is_readable):
            return fault
        if not is_readable:
            return "NVML cannot read it"
        return self.withheld
