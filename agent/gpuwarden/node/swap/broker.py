"""The node's broker: reads the slots, steps, and writes what comes of it.

It steps at each reading of a card, which a shim that waits asks for. Between readings it follows
the slots only while something waits or moves.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

from gpuwarden.control.swap.state import State
from gpuwarden.control.swap.step import step
from gpuwarden.enforce.pages import Pages
from gpuwarden.gpu.nvml import Reading
from gpuwarden.host.cgroupfs import CgroupMounts
from gpuwarden.host.procfs import Process
from gpuwarden.model.record import replace
from gpuwarden.model.swap import CARD_MARGIN, HOST, Party, Ruling, Scene, Wait, resident_of
from gpuwarden.node.holders import Holder, Holders
from gpuwarden.node.services import Services
from gpuwarden.node.swap.pools import Pools
from gpuwarden.node.swap.reports import Reports, Wakes
from gpuwarden.node.swap.scenes import CardFacts, PartyReader, capacity_of, is_on
from gpuwarden.node.swap.views import NodeSwap, TenantSwap
from gpuwarden.node.swap.writer import Writer

# While memory moves, and while a tenant waits for a neighbour to fall idle.
CLOSELY, LOOSELY = 0.004, 0.05
CALM = 0.15
# However many tenants there are, following takes no more than this part of a core.
MOST_LOAD = 0.2
GATHERING_SECONDS = 1.5
SAMPLED_WITHIN = 0.5
SILENT_AFTER = 1.5  # as in the shim


class Broker:
    def __init__(self, services: Services, mounts: CgroupMounts) -> None:
        self._services, self._pools = services, Pools(mounts)
        self._writer = Writer(services.shim_server)
        self._reports = Reports(services.registry, services.events)
        self._cards: dict[int, CardFacts] = {}
        self._state, self._ruling = State(), Ruling()
        self._scene = Scene(0, {}, {}, 0, {})
        self._suspended: set[str] = set()
        self._parked: dict[str, int] = {}  # by tenant, its `uses` when it was found idle
        self._restores: dict[str, dict[int, int]] = {}
        self._askers: dict[int, tuple[int, list[str]]] = {}  # by GPU, with the registry's revision
        self._gathers_until = math.inf
        self._stirred = asyncio.Event()
        self._marked = False  # some page says `suspended`

    def observe(
        self, index: int, uuid: str, full: Reading, holders: Holders, *, on_mig: bool
    ) -> None:
        """At each reading, before it is ended. `full` is the last that had the card's figures."""
        known = self._cards.pop(index, None)
        total = full.memory_total or (known.total if known else None)
        if total and not (on_mig or self._services.dry_run):
            reserved = full.memory_reserved or (known.reserved if known else 0)
            busy = [pid for pid, part in full.window.busy.items() if part] if full.window else []
            self._cards[index] = CardFacts(uuid, total, reserved, holders, busy, time.monotonic())
        if index not in self._scene.capacity:
            is_due = self._is_brokered(index)
        else:  # One step serves every card, so most of their regular readings need none.
            is_due = time.monotonic() - self._scene.now > CALM or self._someone_waits(index)
        if is_due:
            self.decide()

    def welcome(self, pages: Pages) -> None:
        """When a tenant's pages are new, or its limits have changed."""
        if self._suspended or any(
            self._is_brokered(gpu) and not pages.limits.has_room(gpu) for gpu in self._cards
        ):
            self.decide()
        elif self._scene.capacity:
            self._stirred.set()  # A reload changes every tenant's, and one step will do for all.

    def decide(self) -> None:
        cards = {gpu: card for gpu, card in self._cards.items() if self._is_brokered(gpu)}
        if not (cards or self._scene.capacity or self._suspended or self._marked):
            return
        self._step(cards)
        if self._ruling.again:
            self._step(cards)
        if self.pace():
            self._stirred.set()

    def expect_shims(self) -> None:
        """When they are first answered. Those of an earlier agent have a little time to call."""
        self._gathers_until = time.monotonic() + GATHERING_SECONDS

    async def run(self) -> None:
        cost = 0.0
        while True:
            await asyncio.sleep(cost / MOST_LOAD)
            self._stirred.clear()
            if (pace := self.pace()) == CLOSELY:
                await asyncio.sleep(pace)
            else:
                with suppress(TimeoutError):
                    async with asyncio.timeout(pace):
                        await self._stirred.wait()
            began = time.thread_time()
            self.decide()
            cost = time.thread_time() - began

    def set_suspended(self, tenant_id: str, *, suspended: bool) -> None:
        """It is not stored: after a restart, say so again before shims are answered."""
        if suspended != (tenant_id in self._suspended):
            self._suspended ^= {tenant_id}
            self._askers.clear()  # So that a tenant that has just been forgotten is dropped.
            self.decide()

    def park(self, tenant_id: str) -> None:
        """Swaps out what it holds beyond its request, until its next call or a failure."""
        if party := self._scene.parties.get(tenant_id):
            self._parked[tenant_id] = party.uses
            self.decide()

    def unpark(self, tenant_id: str) -> None:
        """What has left stays out until its next call."""
        self._parked.pop(tenant_id, None)

    def reserve(self, tenant_id: str, room: Mapping[int, int]) -> None:
        """For a restore: by GPU, all that the tenant will then hold. Give {} once that is over.

        A process without the shim may have filled the card's margin, and must be able to again. So
        call it afresh while it waits, and the margin is left out if only that is missing.
        """
        asked = {}
        for gpu in room.keys() & self._cards.keys():
            most = self._ruling.attainable.get((tenant_id, gpu), room[gpu])
            asked[gpu] = most if most < room[gpu] <= most + CARD_MARGIN else room[gpu]
        if asked != self._restores.get(tenant_id, {}):
            self._restores = {k: v for k, v in (self._restores | {tenant_id: asked}).items() if v}
            self.decide()

    def is_reserved(self, tenant_id: str) -> bool:
        """Whether all of that room is free, and held for it."""
        room = self._restores.get(tenant_id, {})
        is_moving = any(key[1] in room for key in self._ruling.orders)
        return not is_moving and all(
            self._ruling.room.get((tenant_id, gpu), 0) >= size for gpu, size in room.items()
        )

    def waits_for(self, tenant_id: str) -> Wait | None:
        return self._ruling.waits.get(tenant_id)

    def is_leaving(self, tenant_id: str) -> bool:
        return any(key[0] == tenant_id for key in self._ruling.orders)

    def holders(self, tenant_id: str, gpu: int) -> list[Holder]:
        """At the last reading, even an early one. None on a card that it cannot broker."""
        return self._cards[gpu].holders.get(tenant_id, []) if gpu in self._cards else []

    def short_pool(self, sizes: Mapping[Process, int]) -> str | None:
        """The host or a cgroup, if it has no room for so many more of those processes' pages."""
        self._pools.refresh(time.monotonic(), force=True)
        need = Counter[str]()
        for process, size in sizes.items():
            need.update(dict.fromkeys((HOST, *self._pools.of(process)), size))
        return next((pool for pool, size in need.items() if size > self._pools.free[pool]), None)

    def moving(self, now: float) -> set[str]:
        """The tenants whose copies NVML may show as work. None can put itself among them."""
        return {key[0] for key in self._ruling.orders} | {
            name
            for name, account in self._state.accounts.items()
            if now < max(account.left_at, account.returns_until) + SAMPLED_WITHIN
        }

    def node_view(self) -> NodeSwap:
        return NodeSwap(self._ruling.host_bytes, self._services.sharing.swap_space)

    def tenant_view(self, tenant_id: str, gpu: int) -> TenantSwap | None:
        """None unless the card is brokered, and the tenant is on it."""
        party = self._scene.parties.get(tenant_id)
        if party is None or (claim := party.claims.get(gpu)) is None:
            return None
        parts, wakes = claim.parts.values(), self._reports.wakes.get(tenant_id, Wakes())
        stuck = (why for key, (why, _) in self._state.stuck.items() if key[:2] == (tenant_id, gpu))
        resident = claim.unslotted + sum(map(resident_of, parts))
        return TenantSwap(
            resident=resident,
            swapped=sum(part.swapped for part in parts),
            unmovable=claim.unslotted
            + sum(max(part.claimed - part.movable - part.arriving, 0) for part in parts),
            host=sum(part.host for part in parts),
            waits_for=self._ruling.waits.get(tenant_id),
            wakes=wakes.count,
            wake_seconds=wakes.seconds,
            last_wake_seconds=wakes.last,
            obstacle=next(stuck, None),
            suspended=party.suspended,
        )

    def pace(self) -> float | None:
        """How soon to step again, if that cannot wait for a reading."""
        waits = self._ruling.waits.values()
        if self._ruling.orders or Wait.NEIGHBOURS in waits:
            return CLOSELY
        return LOOSELY if Wait.TURN in waits else None

    def _someone_waits(self, gpu: int) -> bool:
        tables = self._services.shim_server.slot_tables.values()
        return any(t.pages.counters.waits(gpu, n) for t in tables for n in t.assigned.values())

    def _is_brokered(self, gpu: int) -> bool:
        services, registry = self._services, self._services.registry
        if (card := self._cards.get(gpu)) is None:
            return False
        revision, askers = self._askers.get(gpu, (None, []))
        if revision != registry.revision:
            known = registry.tenants
            names = (known.keys() & askers).union(registry.changed_since(revision))
            limits = {name: registry.limits(name, card.uuid) for name in names}
            askers = [name for name, each in limits.items() if each.swap or each.memory_request]
            self._askers[gpu] = registry.revision, askers
            self._suspended &= known.keys()
            self._restores = {k: room for k, room in self._restores.items() if k in known}
        parties = self._scene.parties.values()
        return (
            any(is_on(services, name, card) for name in (*self._askers[gpu][1], *self._suspended))
            or any(map(self._is_arriving, self._askers[gpu][1]))
            or any(gpu in room for room in self._restores.values())
            or any(holder.swapped for held in card.holders.values() for holder in held)
            or any(
                part.swapped
                for party in parties
                if gpu in party.claims
                for part in party.claims[gpu].parts.values()
            )
        )

    def _is_arriving(self, name: str) -> bool:
        """Its shim has called, and may take any card before a reading shows which."""
        table = self._services.shim_server.slot_tables.get(name)
        cards = self._cards.values()
        return bool(table and table.assigned) and not any(
            is_on(self._services, name, card) for card in cards
        )

    def _step(self, cards: Mapping[int, CardFacts]) -> None:
        services, now = self._services, time.monotonic()
        # A process that is getting pages would be counted neither in its order nor in the pools.
        self._pools.refresh(now, force=bool(self._ruling.orders) or self._ruling.again)
        parties = {}
        for name in services.registry.tenants:
            reader = PartyReader(services, self._pools, name)
            restores = self._restores.get(name, {})
            if party := reader.read(cards, restores, suspended=name in self._suspended):
                is_parked = self._parked.get(name) == party.uses and not _asks(party)
                parties[name] = replace(party, parked=True) if is_parked else party
                self._reports.note_wakes(name, reader.wakes, now)
        self._scene = Scene(
            now,
            {
                gpu: capacity_of(services, gpu, card, parties.values())
                for gpu, card in cards.items()
            },
            parties,
            services.sharing.swap_space,
            self._pools.free,
            gathering=now < self._gathers_until and self._expects_shims(cards),
            unread=frozenset(g for g, card in cards.items() if now - card.read_at > SILENT_AFTER),
        )
        self._state, self._ruling = step(self._state, self._scene)
        failed = {key[0] for key in self._ruling.failed}
        self._parked = {n: p.uses for n, p in parties.items() if p.parked and n not in failed}
        self._writer.write(self._scene, self._ruling, self._suspended)
        self._marked = bool(self._suspended)
        uuids = {gpu: card.uuid for gpu, card in cards.items()}
        self._reports.review(self._state, self._scene, self._ruling, uuids)

    def _expects_shims(self, cards: Mapping[int, CardFacts]) -> bool:
        """Whether a shim that an earlier agent answered has yet to post what it holds."""
        server = self._services.shim_server
        for gpu, card in cards.items():
            for name, held in card.holders.items():
                table = server.slot_tables.get(name)
                for process in (holder.process for holder in held):
                    number = table.assigned.get(process) if table else None
                    if table and number is not None:
                        if not table.pages.counters.process_slot(gpu, number).raised:
                            return True
                    elif self._services.shim_server.may_have_shim(process, name):
                        return True
        return False


def _asks(party: Party) -> bool:
    """A wake-up shows in `uses` only once it is over."""
    parts = (part for claim in party.claims.values() for part in claim.parts.values())
    return any(part.waking or part.wanted for part in parts)
