"""Builds the API's views from the cards' latest state."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from gpuwarden.model.booking import RESOURCES
from gpuwarden.model.gpu import Instance
from gpuwarden.model.keys import KEYS
from gpuwarden.model.limits import EffectiveLimits
from gpuwarden.model.plan import Finding
from gpuwarden.model.swap import Wait
from gpuwarden.model.tenant import Tenant
from gpuwarden.model.units import total_memory, written
from gpuwarden.node.card import Card
from gpuwarden.node.instances import instances_of
from gpuwarden.node.services import Services
from gpuwarden.node.standing import Standing
from gpuwarden.node.swap.views import gpu_swap_view, swap_view
from gpuwarden.node.views import (
    BookingView,
    ContainerView,
    GpuView,
    InstanceName,
    InstanceView,
    LeftoverView,
    LimitsView,
    ProcessView,
    ResidencyView,
    TenantView,
    UsageView,
)

# Limits never change: the registry makes new ones. So a view lasts for as long as its limits do.
_limits_views: WeakKeyDictionary[EffectiveLimits, LimitsView] = WeakKeyDictionary()


def limits_view(limits: EffectiveLimits) -> LimitsView:
    if (view := _limits_views.get(limits)) is None:
        values = {name: written(getattr(limits, name)) for name in KEYS}
        view = _limits_views[limits] = LimitsView(sources=limits.sources, **values)
    return view


def _booking_view(tenants: float | None, cores: float | None, memory: float | None) -> BookingView:
    return BookingView(
        tenants=None if tenants is None else int(tenants),
        cores=None if cores is None else round(cores, 2),
        memory_bytes=None if memory is None else int(memory),
    )


def _unattributed(card: Card) -> int | None:
    """Managed memory is left in: it may lie on the card or on the host."""
    known = total_memory([holder.memory for held in card.holders.values() for holder in held])
    used = card.reading.memory_used
    if used is None or known is None or card.reading.processes is None:
        return None
    return max(used - known, 0)


def _names(instances: Iterable[Instance]) -> list[InstanceName]:
    return [
        InstanceName(
            uuid=i.uuid, profile=i.profile, gpu_instance=i.ids[0], compute_instance=i.ids[1]
        )
        for i in instances
    ]


def _instance_views(card: Card, uuid: str, services: Services, afresh: bool) -> list[InstanceView]:
    places, views = services.sharing.cards[uuid].instances or {}, []
    readable = card.reading.processes is not None
    for instance in card.instances or ():
        if place := places.get(instance.uuid or ""):
            room = services.sharing.room(place, afresh=afresh)
            view = InstanceView(
                **_names([instance])[0].model_dump(),
                memory_total_bytes=instance.memory_total,
                memory_used_bytes=instance.memory_used if readable else None,
                booked=_booking_view(*map(room.booked.amount, RESOURCES)),
                free=_booking_view(*map(room.free, RESOURCES)),
                overbooked=bool(room.overbooked()),
            )
            views.append(view)
    return views


def _gpu_swap(card: Card, uuid: str, services: Services) -> ResidencyView | None:
    return gpu_swap_view(
        (swap, services.registry.limits(name, uuid))
        for name in card.holders
        if (swap := card.broker.tenant_view(name, card.index))
    )


def gpu_view(card: Card, services: Services, *, afresh: bool = True) -> GpuView:
    """`afresh` leaves out tenants that have ended since the last reading, as admission does."""
    sharing, uuid = services.sharing, card.identity.uuid if card.identity else ""
    settings = sharing.settings(uuid)
    room, instances, overbooked = None, None, None
    if card.instances is not None:
        instances = _instance_views(card, uuid, services, afresh)
        overbooked = any(instance.overbooked for instance in instances)
    elif uuid in sharing.cards:
        room = sharing.room(sharing.cards[uuid], afresh=afresh)
        overbooked = bool(room.overbooked())
    return GpuView(
        index=card.index,
        uuid=uuid or None,
        name=card.identity.name if card.identity else None,
        managed=card.reading.processes is not None,
        problems=card.reading.problems,
        utilization=card.reading.utilization,
        memory_total_bytes=card.memory_total,
        memory_used_bytes=card.reading.memory_used,
        memory_unattributed_bytes=_unattributed(card),
        leftovers=[
            LeftoverView(
                pid=each.parent.pid,
                name=each.parent.name,
                memory_bytes=each.memory,
                worker_pids=[worker.pid for worker in each.workers],
            )
            for each in card.leftovers
        ],
        swap=_gpu_swap(card, uuid, services),
        vitals=card.vitals,
        anomalies=dict(card.anomalies),
        policy=settings.policy,
        max_tenants=settings.max_tenants,
        equal_slices=settings.equal_slice is not None,
        turn_ms=settings.turn_ms,
        memory_overcommit=settings.memory_overcommit,
        max_cores=settings.max_cores,
        admission=settings.admission,
        sources=dict(settings.sources),
        booked=_booking_view(*map(room.booked.amount, RESOURCES)) if room else None,
        free=_booking_view(*map(room.free, RESOURCES)) if room else None,
        overbooked=overbooked,
        instances=instances,
    )


class Holdup(NamedTuple):
    """What keeps a tenant from running."""

    suspended: bool
    resume_obstacle: str | None
    waits_for: Wait | None


def head_view(
    tenant: Tenant, holdup: Holdup, services: Services, gpus: list[UsageView]
) -> TenantView:
    """`tenant_json` keeps this text, so it must depend only on those two and on its limits."""
    registry, container = services.registry, tenant.container
    return TenantView(
        id=tenant.id,
        name=tenant.name,
        kind="run" if tenant.run else "container" if container else "cgroup",
        container=ContainerView(runtime=container.runtime, id=container.id) if container else None,
        owner=tenant.owner,
        pod=tenant.pod,
        cgroup=tenant.cgroup,
        protected=registry.is_protected(tenant),
        suspended=holdup.suspended,
        resume_obstacle=holdup.resume_obstacle,
        limits=limits_view(registry.limits(tenant.id, None)),
        gpu_limits={
            uuid: limits_view(registry.limits(tenant.id, uuid))
            for uuid in tenant.gpus_with_own_limits
        },
        waits_for=holdup.waits_for,
        gpus=gpus,
    )


def usage_views(tenant: Tenant, cards: Sequence[Card], services: Services) -> list[UsageView]:
    name = tenant.id
    return [
        usage_view(tenant, card, card.identity.uuid, services)
        for card in cards
        if name in card.last_seen and card.identity
    ]


def usage_view(tenant: Tenant, card: Card, uuid: str, services: Services) -> UsageView:
    standing = Standing(tenant, card, uuid, services)
    held, limits, decision = standing.held, standing.limits, standing.decision
    on_mig = card.instances is not None
    return UsageView(
        uuid=uuid,
        index=card.index,
        instances=_names(instances_of(held)) if on_mig else [],
        limits=limits_view(limits),
        usage=standing.usage,
        policy=standing.policy,
        guarantee=standing.guarantee,
        target=standing.target,
        memory_bytes=standing.used,
        memory_limit_bytes=standing.cap,
        memory_free_bytes=standing.free,
        memory_draining_from_bytes=card.draining_from(tenant.id),
        memory_refusals=card.memory_accounts.refusals(tenant.id),
        idle_seconds=card.idle_seconds(tenant.id),
        swap=swap_view(standing.swap, limits) if standing.swap else None,
        enforcement=decision.mode.value,
        output=standing.output,
        throttled=decision.throttled,
        share_unmet=Finding.CROWDED_OUT in decision.findings,
        reason=standing.reason(),
        processes=[
            ProcessView(
                pid=holder.process.pid,
                name=holder.process.name,
                memory_bytes=holder.memory,
                managed_bytes=managed_bytes,
                swapped_bytes=holder.swapped,
                has_shim=services.shim_server.is_gated(holder.process, tenant.id),
                why_no_shim=holder.why_no_shim,
                instances=_names(holder.instances) if on_mig else [],
            )
            for holder, managed_bytes in zip(held, standing.managed, strict=True)
        ],
    )
