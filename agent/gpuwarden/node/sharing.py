"""Each GPU's settings in force, each tenant's entitlement, and how much of it is booked."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from gpuwarden.discovery.layouts import Place, user_of_slice
from gpuwarden.discovery.registry import Registry
from gpuwarden.model.booking import Booking, Room, wants_whole
from gpuwarden.model.entitlement import WATCHED_ONLY, Entitlement
from gpuwarden.model.gpu import Identity, Instance
from gpuwarden.model.gpu_settings import EffectiveGpuSettings, GpuConfig, GpuRule, GpuSettings
from gpuwarden.model.limits import EffectiveLimits
from gpuwarden.model.owner import Owner
from gpuwarden.model.tenant import PodRef, Tenant
from gpuwarden.node.events import Events
from gpuwarden.node.holders import Holder, Holders
from gpuwarden.node.instances import by_instance
from gpuwarden.node.occupancy import Managed, held_by, unless_negligible
from gpuwarden.node.shared_card import SharedCard
from gpuwarden.node.stored import store
from gpuwarden.node.visibility import Visibility


class Reservations(Protocol):
    """What pods have been granted, whether or not they use it."""

    def reserved(
        self, card: SharedCard, settings: EffectiveGpuSettings, without: PodRef | None
    ) -> Mapping[str, Booking]:
        """By the pod's UID."""

    def has_pod(self, uid: str) -> bool: ...

    def described(self, uid: str) -> tuple[PodRef, Mapping[str, str]]:
        """A pod and its labels."""


def _booked_as(tenant: Tenant, known: Container[str]) -> str:
    """Until a container has been named, only its cgroup says which of the known pods it is in."""
    if tenant.pod:
        return tenant.pod.uid
    if (container := tenant.container) and not container.is_read and (cgroup := tenant.cgroup):
        uid = Place(cgroup, container.id, container.runtime, user=user_of_slice(cgroup)).pod_uid
        if uid and uid in known:
            return uid
    return tenant.id


class CardSharing:
    def __init__(
        self,
        path: Path,
        overrides: dict[str, GpuSettings],
        config: GpuConfig,
        registry: Registry,
        events: Events,
        *,
        dry_run: bool,
    ) -> None:
        self.cards: dict[str, SharedCard] = {}
        self.reservations: Reservations | None = None
        self.dry_run = dry_run
        # Whether a tenant is swapped out of a card, or suspended.
        self.is_parked: Callable[[str, SharedCard], bool] = lambda *_: False
        self.swap_space = 0  # in bytes
        self._path, self._config, self._registry, self._events = path, config, registry, events
        self._overrides = overrides
        self._settings: dict[str, EffectiveGpuSettings] = {}
        # By run: the places where it was last seen, or until then where CUDA should put it.
        self._expected: dict[str, frozenset[str]] = {}
        registry.card_settings = self.settings

    def _settings_changed(self) -> None:
        self._settings.clear()
        self._registry.cards_changed()

    def meet(self, index: int, uuid: str) -> None:
        """Before anything else is asked about a card. Calling it again costs nothing."""
        if uuid not in self.cards:
            self.cards[uuid] = SharedCard(index, uuid)
            self._settings_changed()

    def follow(self, config: GpuConfig) -> None:
        self._config = config
        self._settings_changed()

    @property
    def gpu_rules(self) -> Sequence[GpuRule]:
        return self._config.rules

    def override(self, uuid: str) -> GpuSettings:
        return self._overrides.get(uuid) or GpuSettings()

    async def set_override(self, uuid: str, override: GpuSettings) -> None:
        """Nothing changes unless it reaches the disk. Hold the registry's `changing` meanwhile."""
        overrides = {k: v for k, v in (self._overrides | {uuid: override}).items() if v.given()}
        await asyncio.to_thread(store.save_gpus, self._path, overrides)
        self._overrides = overrides
        self._settings_changed()

    def settings(self, uuid: str) -> EffectiveGpuSettings:
        if uuid not in self._settings:
            self._settings[uuid] = self.settings_if(uuid, self.override(uuid))
        return self._settings[uuid]

    def settings_if(self, uuid: str, override: GpuSettings) -> EffectiveGpuSettings:
        card = self.cards.get(uuid)
        return self._config.settings(card.index if card else None, uuid, override)

    def entitlement(self, tenant_id: str, uuid: str) -> Entitlement:
        registry = self._registry
        if self.dry_run or registry.is_protected(registry.tenants[tenant_id]):
            return WATCHED_ONLY
        return registry.limits(tenant_id, uuid).entitlement

    def turn_seconds(self, uuid: str) -> float | None:
        turn_ms = self.settings(uuid).turn_ms
        return None if turn_ms is None else turn_ms / 1000

    def expect(self, run_id: str, visibility: Visibility) -> None:
        """Before a run is admitted. Hold the registry's `changing` until it has been."""
        self._expected = {k: v for k, v in self._expected.items() if k in self._registry.tenants}
        if self.cards:
            self._expected[run_id] = visibility.expected(self.cards.values())

    def _is_expected(self, card: SharedCard, run_id: str, named: tuple[str, ...]) -> bool:
        expected = self._expected.get(run_id)
        if expected is None:  # It started under an earlier agent.
            expected = frozenset() if named else Visibility().expected(self.cards.values())
        return card.key in named or card.key in expected

    def counts_on(self, card: SharedCard, tenant: Tenant, *, afresh: bool = True) -> bool:
        """`afresh` asks /proc whether it has ended since the last reading."""
        if tenant.run and self._is_expected(card, tenant.id, tenant.run.gpus):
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
        without: str | PodRef | None = None,
        afresh: bool = True,
    ) -> Room:
        """A pod books its grant, or what its containers' limits come to if that is more."""
        proposed, settings, pods = settings, settings or self.settings(card.uuid), self.reservations
        if isinstance(without, str) and without in self._registry.tenants:
            without = self._registry.tenants[without].pod or without
        parts: dict[str, list[Booking]] = defaultdict(list)
        own: dict[str, list[Booking]] = defaultdict(list)
        given: dict[str, list[Booking]] = defaultdict(list)
        owners: dict[str, Owner | None] = {}
        left_out = without if isinstance(without, PodRef) else None
        reserved = pods.reserved(card, settings, left_out) if pods else {}
        for tenant in self.counted(card, afresh=afresh):
            booked_as = _booked_as(tenant, reserved)
            if not tenant.pod and booked_as in reserved:
                continue  # Its pod's grant stands for it, until its own limits are known.
            if not self._is_leaving(tenant) and without != (tenant.pod or tenant.id):
                limits = (
                    self._registry.limits_if(tenant, card.uuid, card=proposed)
                    if proposed
                    else self._registry.limits(tenant.id, card.uuid)
                )
                booking = self._booking(card, tenant, limits)
                parts[booked_as].append(booking)
                owners[key := tenant.owner.key if tenant.owner else ""] = tenant.owner
                own[key].append(booking)
                given[key].append(self.given(card, tenant, booking))
        booked = {key: Booking.total(bookings) for key, bookings in parts.items()}
        for uid, granted in reserved.items():
            booked[uid] = Booking.most(granted, booked.get(uid, granted))
        total, kept = Booking.total(booked.values()), Booking()
        for key, owner in owners.items():
            budget, asked = self._registry.budget(owner), Booking.total(own[key])
            counted = asked.within(budget, settings, card.memory_total)
            total = total.beyond(asked.beyond(counted))
            most = Booking.total(given[key]).within(budget, settings, card.memory_total)
            kept = Booking.total([kept, most.beyond(counted)])
        unbooked, held = self._in_use(card, booked, without, afresh)
        return Room(settings, card.memory_total, total, unbooked, held, kept, self.swap_space)

    def booking(self, card: SharedCard, tenant: Tenant) -> Booking:
        """By its own limits, whatever its owner's budget."""
        return self._booking(card, tenant, self._registry.limits(tenant.id, card.uuid))

    def _booking(self, card: SharedCard, tenant: Tenant, limits: EffectiveLimits) -> Booking:
        booking = Booking.of(limits, card.memory_total, on_mig=bool(card.instance))
        left = self.left_behind(card, tenant.id, limits)
        return booking if left is None else booking.leaving(left)

    def left_behind(self, card: SharedCard, tenant_id: str, limits: EffectiveLimits) -> int | None:
        """What cannot move of a tenant that is swapped out. Until then that is only a guess."""
        held = card.holders.get(tenant_id)
        if not (held and limits.swap) or limits.memory_request or card.instance:
            return None
        is_known = all(holder.memory is not None for holder in held)
        return held_by(held) if is_known and self.is_parked(tenant_id, card) else None

    def given(self, card: SharedCard, tenant: Tenant, booking: Booking) -> Booking:
        """That booking, or the whole card or budget if the card was picked for it as a whole."""
        if not (tenant.run and tenant.run.picked and card.key in tenant.run.gpus):
            return booking
        limits = self._registry.limits(tenant.id, card.uuid)
        if not wants_whole(limits) or self.is_parked(tenant.id, card):
            return booking
        budget = self._registry.budget(tenant.owner)
        return Booking.allowed_by(budget, self.settings(card.uuid), card.memory_total)

    def booked_by(self, card: SharedCard, owner: Owner, without: str) -> Booking:
        return Booking.total(
            self.booking(card, tenant)
            for tenant in self.counted(card)
            if tenant.id != without and tenant.owner and tenant.owner.key == owner.key
        )

    def _is_leaving(self, tenant: Tenant) -> bool:
        """A pod that was deleted by force has moments left, and its successor is on its way."""
        pods = self.reservations
        return bool(pods and tenant.pod and not pods.has_pod(tenant.pod.uid))

    def _in_use(
        self,
        card: SharedCard,
        booked: Mapping[str, Booking],
        without: str | PodRef | None,
        afresh: bool,
    ) -> tuple[int, int]:
        """The memory that others hold beyond their bookings, and all that `without` holds."""
        groups: Holders = defaultdict(list)
        own: list[Holder] = []
        for tenant_id, held in card.holders.items():
            tenant = self._registry.tenants.get(tenant_id)
            if tenant and not self._is_leaving(tenant):
                is_own = without == (tenant.pod or tenant.id)
                (own if is_own else groups[_booked_as(tenant, booked)]).extend(held)
        beyond = 0
        # Where NVML gives no size for a process, what is unattributed may be within its cap.
        unattributed = 0 if any(h.memory is None for h in own) else card.unattributed.size
        for key, held in groups.items():
            booking = booked.get(key, Booking())
            # Without the shim nothing moves, so all that it holds beyond its booking is taken.
            moves = not any(holder.why_no_shim or holder.other_shim for holder in held)
            cap = booking.memory + booking.swappable * moves
            if tenant := self._registry.tenants.get(key):
                cap = max(cap, self.given(card, tenant, Booking()).memory)
            if held_by(held) > cap:
                beyond += max(held_by(held, afresh=afresh) - cap, 0)
            elif any(holder.memory is None for holder in held):
                unattributed = max(unattributed - (cap - held_by(held)), 0)
        return unless_negligible(beyond + unattributed, card.memory_total), held_by(own)

    def review(
        self,
        identity: Identity,
        holders: Holders,
        memory_total: int | None,
        memory_used: int | None,
        managed: Managed,
        instances: Sequence[Instance] | None,
    ) -> None:
        uuid, card = identity.uuid, self.cards[identity.uuid]
        card.holders, card.memory_total = holders, memory_total
        card.cuda_cores = identity.cuda_cores
        card.unattributed.note(memory_used, memory_total, holders, managed)
        known, card.instances = card.instances or {}, None
        if instances is not None:
            card.instances, groups = {}, by_instance(holders)
            for each in instances:
                if name := each.uuid:
                    place = known.get(name) or SharedCard(card.index, uuid, instance=name)
                    place.holders, place.memory_total = groups.get(each.ids, {}), each.memory_total
                    place.unattributed.note(
                        each.memory_used, each.memory_total, place.holders, managed
                    )
                    card.instances[name] = place
        self._follow_runs(holders)
        for place in card.places:
            self._report_overbooking(place)

    def _follow_runs(self, holders: Holders) -> None:
        """A run keeps its room between two of its processes, as those of a script."""
        places = [place for card in self.cards.values() for place in card.places]
        for run in (run for run in self._registry.runs() if run.id in holders):
            seen = frozenset(place.key for place in places if run.id in place.holders)
            if seen and seen != self._expected.get(run.id):
                self._expected[run.id] = seen
                for place in places:
                    place.reviewed = None

    def _report_overbooking(self, card: SharedCard) -> None:
        """Nobody asks before starting a container, so all that can be done is to say so."""
        # Pods' grants change on their own, so with those it is worked out every time.
        reviewed, card.reviewed = card.reviewed, self._basis(card)
        if reviewed == card.reviewed and not self.reservations:
            return
        room = self.room(card, afresh=False)
        if not card.overbooked.issuperset(room.overbooked()):
            room = self.room(card)  # One tenant may have just made way for another.
            card.reviewed = None  # That asked /proc, which can change unseen.
        known, card.overbooked = card.overbooked, frozenset(room.overbooked())
        if card.overbooked - known:
            sums = "; ".join(map(room.describe_excess, room.overbooked()))
            scaled = room.booked.amount("cores") > 100 and not self.dry_run
            outcome = "shares scale down in proportion" if scaled else "every tenant runs on"
            message = f"{card.label} is overbooked: {sums}; {outcome}"
            self._events.record("overbooked", message, gpu=card.uuid)

    def _basis(self, card: SharedCard) -> object:
        processes = [
            (key, h.process, h.untouchable) for key, held in card.holders.items() for h in held
        ]
        return self.terms_on(card), processes

    def terms_on(self, card: SharedCard) -> object:
        """Differs after any change to the card or to a tenant that could be booked on it.

        The registry makes new limits after each change to a tenant or to its owner's budget.
        """
        registry = self._registry
        names = [name for name in card.holders if name in registry.tenants]
        names += (run.id for run in registry.runs())
        limits = [registry.limits(name, card.uuid) for name in names]
        return self.settings(card.uuid), card.memory_total, limits

    def counted(self, card: SharedCard, *, afresh: bool = True) -> Iterator[Tenant]:
        known = self._registry.tenants
        tenants = [known[key] for key in card.holders if key in known]
        tenants += (run for run in self._registry.runs() if run.id not in card.holders)
        return (tenant for tenant in tenants if self.counts_on(card, tenant, afresh=afresh))
