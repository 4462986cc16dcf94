"""Brings checkpointed processes back, once the broker has their room."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager

from gpuwarden.enforce.checkpoint.link import Checkpointer
from gpuwarden.host.procfs import Process
from gpuwarden.model.swap import Wait
from gpuwarden.node.card import Card
from gpuwarden.node.services import Services
from gpuwarden.node.swap.broker import Broker
from gpuwarden.text import mebibytes

LOOK = 0.02
Sizes = Mapping[Process, Mapping[str, int]]


class Restoring:
    def __init__(
        self, services: Services, cards: Sequence[Card], broker: Broker, checkpointer: Checkpointer
    ) -> None:
        self._services, self._cards, self._broker = services, cards, broker
        self._checkpointer = checkpointer

    async def restore(self, tenant_id: str, sizes: Sizes, on_wait: Callable[[str], None]) -> None:
        """From any state. `on_wait` is told if there is no room to be had."""
        with self._services.left_alone(sizes):
            async with self._checkpointer.child(sizes) as take:
                off_card = await take("unlock")
        if not off_card:
            return
        await self.catch_up()
        while away := {p: held for p, held in sizes.items() if p.pid in off_card and p.is_alive()}:
            room = self.reserve(tenant_id, away)
            if self._broker.is_reserved(tenant_id):
                async with self._excused(tenant_id, sizes), self._checkpointer.child(sizes) as take:
                    await take("restore")
                return
            if self._broker.waits_for(tenant_id) is Wait.ROOM:
                needs = " and ".join(f"{mebibytes(n)} on GPU {gpu}" for gpu, n in room.items())
                on_wait(f"it needs {needs}, which no swap can free")
                await asyncio.sleep(10 * LOOK)
            await asyncio.sleep(LOOK)

    def reserve(self, tenant_id: str, sizes: Sizes) -> dict[int, int]:
        """Room for those, beside the tenant's other processes. The caller gives it back."""
        room = Counter[int]()
        for card in self._cards:
            uuid = card.identity.uuid if card.identity else ""
            if size := sum(held.get(uuid, 0) for held in sizes.values()):
                held = self._broker.holders(tenant_id, card.index)
                room[card.index] = size + sum(h.memory or 0 for h in held if h.process not in sizes)
        for _ in range(2):  # The first shows the broker what the tenant could have.
            self._broker.reserve(tenant_id, room)
        return room

    async def catch_up(self) -> None:
        await asyncio.gather(*(card.catch_up() for card in self._cards))

    @asynccontextmanager
    async def _excused(self, tenant_id: str, processes: Collection[Process]) -> AsyncIterator[None]:
        """What comes back is not growth, even past a cap that was lowered meanwhile."""

        def excuse() -> None:
            for card in self._cards:
                if card.guard:
                    card.guard.watch.expect_change(tenant_id, None)

        async def keep_excusing() -> None:
            while True:
                excuse()
                await asyncio.sleep(LOOK)

        excusing = asyncio.create_task(keep_excusing())
        with self._services.left_alone(processes):
            try:
                yield
            finally:
                excusing.cancel()
                excuse()
                await self.catch_up()
