"""Gives the node's cards the MIG layout that its label names."""

import asyncio

from gpuwarden.errors import ConflictError, UserError
from gpuwarden.gpu.mig import Layout, apply_layout, parse_layout, plan_cards, read_cards
from gpuwarden.kubernetes.node_object import NodeObject
from gpuwarden.kubernetes.offers import Offers
from gpuwarden.kubernetes.pod_store import PodStore
from gpuwarden.node.node import Node

LABEL = "nvidia.com/mig.config"
LOOK_INTERVAL = 0.5
RETRY_WHILE_BUSY = 2.0
# Until each card's loop has seen the new layout.
SETTLE_SECONDS = 1.0


def _cards_to_change(layout: Layout) -> set[str]:
    return {plan.card.uuid for plan in plan_cards(read_cards(), layout) if plan.changes}


class MigLabel:
    def __init__(
        self, node: Node, labelled: NodeObject, pod_store: PodStore, offers: Offers
    ) -> None:
        self._node, self._labelled = node, labelled
        self._pod_store, self._offers = pod_store, offers

    async def run(self) -> None:
        """A busy card is waited for. Any other failure stands until the label changes."""
        done, said = None, None
        while True:
            await asyncio.sleep(LOOK_INTERVAL)
            if (text := self._labelled.label(LABEL)) == done:
                continue
            try:
                if text:
                    await self._apply(text)
                done, said = text, None
            except UserError as error:
                is_busy = isinstance(error, ConflictError)
                message = f"{LABEL}={text} is not applied{' yet' * is_busy}: {error}"
                if message != said:
                    self._node.services.events.record("mig_failed", said := message)
                done = None if is_busy else text
                await asyncio.sleep(RETRY_WHILE_BUSY * is_busy)

    async def _apply(self, text: str) -> None:
        layout, services = parse_layout(text), self._node.services
        if not (changing := await asyncio.to_thread(_cards_to_change, layout)):
            return
        if services.dry_run:
            raise UserError("this is a dry run; start the agent without --dry-run")
        # NVML cannot see a pod that has its card but has yet to use it.
        sharing = services.sharing
        assert sharing.reservations
        for card in (card for uuid, card in sharing.cards.items() if uuid in changing):
            settings = sharing.settings(card.uuid)
            places = (card, *card.places)
            for uid in (
                u for p in places for u in sharing.reservations.reserved(p, settings, None)
            ):
                pod = self._pod_store.pods[uid]
                raise ConflictError(f"pod {pod.namespace}/{pod.name} has a card; drain the node")
        self._offers.withheld = "its MIG layout is being changed"
        try:
            await asyncio.to_thread(apply_layout, layout)
            services.events.record("mig_applied", f"{LABEL}={text} is applied")
            await asyncio.sleep(SETTLE_SECONDS)
        finally:
            self._offers.withheld = None
