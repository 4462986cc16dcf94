"""The cards that the node offers to pods."""

import time

from gpuwarden.kubernetes.placement import Offer
from gpuwarden.node.card import Card
from gpuwarden.node.node import Node

# So that one slow call to NVML turns no pod away.
UNREADABLE_FOR = 2.0
# A double-bit ECC error, a card off the bus, and an uncontained ECC error: each needs a reset.
FATAL_XIDS = (48, 79, 95)
SEPARATOR = "::"


def card_of(device: str) -> str:
    return device.partition(SEPARATOR)[0]


class Offers:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._read_at: dict[str, float] = {}
        self.withheld: str | None = None  # why no card is on offer for the moment

    def now(self) -> list[Offer]:
        """A card in MIG mode is not among them."""
        sharing, offers = self._node.services.sharing, []
        for card in self._node.cards:
            shared = sharing.cards.get(card.identity.uuid) if card.identity else None
            if shared and card.instances is None:
                room, fault = sharing.room(shared, afresh=True), self._fault(card, shared.uuid)
                is_strict = room.settings.admission and not sharing.dry_run
                offers.append(Offer(card.index, shared.uuid, room, fault, is_strict))
        return offers

    def _fault(self, card: Card, uuid: str) -> str | None:
        now = time.monotonic()
        if card.reading.processes is not None:
            self._read_at[uuid] = now
        if fatal := self._node.xids[card.index].intersection(FATAL_XIDS):
            return f"it reported XID {min(fatal)}"
        if uuid not in self._read_at or now - self._read_at[uuid] > UNREADABLE_FOR:
            return "NVML cannot read it"
        return self.withheld
