"""Each GPU's settings in force, each tenant's terms there, and how much of it is booked."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from gpuwarden.control.terms import Terms
from gpuwarden.node.events import Events
from gpuwarden.tenants import store
from gpuwarden.tenants.booking import Booking, Resource, Room
from gpuwarden.tenants.gpu_settings import EffectiveGpuSettings, GpuConfig, GpuSettings
from gpuwarden.tenants.registry import Registry
from gpuwarden.tenants.store import Tenant
from gpuwarden.tenants.terms import WATCHED_ONLY, terms_on

if TYPE_CHECKING:
    from gpuwarden.node.services import Holders


@dataclass
class SharedCard:
    index: int
    uuid: str
    holders: "Holders" = field(default_factory=dict)  # as last read
    memory_total: int | None = None
    overbooked: frozenset[Resource] = frozenset()  # as last reported


class CardSharing:
    def __init__(
        self,
        path: Path,
        config: GpuConfig,
        registry: Registry,
        events: Events,
        *,
        gpu_count: int,
        dry_run: bool,
    ) -> None:
        self.cards: dict[str, SharedCard] = {}
        self.has_one_gpu, self.dry_run = gpu_count == 1, dry_run
        self._path, self._config, self._registry, self._events = path, config, registry, events
        self._overrides = store.load_gpus(path)
        self._effective: dict[str, EffectiveGpuSettings] = {}

    def meet(self, index: int, uuid: str) -> None:
        """Before anything else is asked about a card. Calling it again costs nothing."""
        if uuid not in self.cards:
            self.cards[uuid] = SharedCard(index, uuid)
            self._effective.pop(uuid, None)

    def follow(self, config: GpuConfig) -> None:
        self._config = config
        self._effective.clear()

    def override(self, uuid: str) -> GpuSettings:
        return self._overrides.get(uuid) or GpuSettings()

    async def set_override(self, uuid: str, override: GpuSettings) -> None:
        """Nothing changes unless it reaches the disk. Hold the registry's `changing` meanwhile."""
        overrides = {k: v for k, v in (self._overrides | {uuid: override}).items() if v.given()}
        await asyncio.to_thread(store.save_gpus, self._path, overrides)
        self._overrides = overrides
        self._effective.pop(uuid, None)

    def settings(self, uuid: str) -> EffectiveGpuSettings:
        if uuid not in self._effective:
            self._effective[uuid] = self.settings_if(uuid, self.override(uuid))
        return self._effective[uuid]

    def settings_if(self, uuid: str, override: GpuSettings) -> EffectiveGpuSettings:
        card = self.cards.get(uuid)
        return self._config.settings(card.index if card else None, uuid, override)

    def terms(self, tenant_id: str, uuid: str) -> Terms:
        registry = self._registry
        if self.dry_run or registry.is_protected(registry.tenants[tenant_id]):
            return WATCHED_ONLY
        return terms_on(self.settings(uuid), registry.limits(tenant_id, uuid))

    def turn_seconds(self, uuid: str) -> float | None:
        turn_ms = self.settings(uuid).turn_ms
        return None if turn_ms is None else turn_ms / 1000

    def counts_on(self, card: SharedCard, tenant: Tenant, *, afresh: bool = True) -> bool:
        """`afresh` asks /proc whether it has ended since the last reading."""
        if tenant.run and (self.has_one_gpu or card.uuid in tenant.run.gpus):
            return not (afresh and self._registry.has_ended(tenant))
        return any(
            not holder.untouchable and (not afresh or holder.process.is_alive())
            for holder in card.holders.get(tenant.id, ())
        ) and not self._registry.is_protected(tenant)

    def room(
        self,
        card: SharedCard,
        *,
        settings: EffectiveGpuSettings | None = None,
        without: str | None = None,
        afresh: bool = True,
    ) -> Room:
        settings = settings or self.settings(card.uuid)
        booked = Booking.total(
            Booking.of(self._registry.limits(tenant.id, card.uuid), settings, card.memory_total)
            for tenant in self._counted(card, afresh)
            if tenant.id != without
        )
        return Room(settings, card.memory_total, booked)

    def review(self, uuid: str, holders: "Holders", memory_total: int | None) -> None:
        """Nobody asks before starting a container, so all that can be done is to say so."""
        card = self.cards[uuid]
        card.holders, card.memory_total = holders, memory_total
        room = self.room(card, afresh=False)
        if not card.overbooked.issuperset(room.overbooked()):
            room = self.room(card)  # One tenant may have just made way for another.
        known, card.overbooked = card.overbooked, frozenset(room.overbooked())
        if card.overbooked - known:
            sums = "; ".join(map(room.describe_excess, room.overbooked()))
            scaled = room.booked.amount("cores") > 100 and not self.dry_run
            outcome = "shares scale down in proportion" if scaled else "every tenant runs on"
            message = f"GPU {card.index} is overbooked: {sums}; {outcome}"
            self._events.record("overbooked", message, gpu=uuid)

    def _counted(self, card: SharedCard, afresh: bool) -> Iterator[Tenant]:
        tenants = self._registry.tenants.values()
        return (tenant for tenant in tenants if self.counts_on(card, tenant, afresh=afresh))
