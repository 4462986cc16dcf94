"""Builds the API's views from the cards' latest state, with reasons in plain words."""

from collections.abc import Sequence
from dataclasses import replace

from gpuwarden.control.memory import total_memory
from gpuwarden.control.model import Decision, Finding, Mode
from gpuwarden.node.card import Card
from gpuwarden.node.services import Services
from gpuwarden.node.views import (
    ContainerView,
    GpuHistory,
    GpuView,
    HistoryView,
    LimitsView,
    ProcessView,
    TenantHistory,
    TenantView,
    UsageView,
)
from gpuwarden.telemetry.feed import Feed
from gpuwarden.telemetry.metrics import GPU
from gpuwarden.tenants.limits import EffectiveLimits
from gpuwarden.tenants.store import Tenant

NOTICEABLE = 0.02
MOST_NAMES = 5
MOST_HISTORY_POINTS = 30_000  # about 50 ms of the loop that also runs control
REMARKS = {
    Finding.NO_SHIM: "a process has no shim",
    Finding.EVADES_GATE: "it got past the gate",
    Finding.EVADES_SIGNALS: "signals did not hold it",
    Finding.BUSY_WHILE_STOPPED: "its kernels outlast stops, so it may exceed its share",
    Finding.NO_SAMPLES: "NVML gives no samples, so the share is not being checked",
}


def _percent(fraction: float | None) -> float | None:
    return None if fraction is None else round(fraction * 100, 1)


def _limits_view(limits: EffectiveLimits) -> LimitsView:
    return LimitsView(
        cores=limits.cores,
        memory=str(limits.memory) if limits.memory else None,
        on_overrun=limits.on_overrun,
        grace_seconds=limits.grace_seconds,
        sources=dict(limits.sources),
    )


def _target(decision: Decision, share: float | None) -> float | None:
    if share is None or decision.mode is Mode.NONE:
        return None
    return min(share, decision.turn.length) if decision.turn.strict else share


def _unattributed(card: Card) -> int | None:
    """Managed memory is left in: it may lie on the card or on the host."""
    known = total_memory([holder.memory for held in card.holders.values() for holder in held])
    used = card.reading.memory_used
    if used is None or known is None or card.reading.processes is None:
        return None
    return max(used - known, 0)


def gpu_view(card: Card) -> GpuView:
    return GpuView(
        index=card.index,
        uuid=card.identity.uuid if card.identity else None,
        name=card.identity.name if card.identity else None,
        managed=card.reading.processes is not None,
        problems=card.reading.problems,
        utilization=card.reading.utilization,
        memory_total_bytes=card.memory_total,
        memory_used_bytes=card.reading.memory_used,
        memory_unattributed_bytes=_unattributed(card),
        vitals=card.vitals,
        anomalies=dict(card.anomalies),
    )


def history_view(feed: Feed, points: int, tenant: str | None) -> HistoryView:
    gpus, tenants = [], []
    points = min(points, MOST_HISTORY_POINTS // max(len(feed.history.series), 1) or 1)
    for series in feed.history.series.values():
        tags = series.tags
        if series.measurement is GPU:
            gpus.append(GpuHistory.model_validate({"gpu": tags["gpu"], **series.last(points)}))
        elif tenant in (None, tags["tenant"], tags["tenant_id"]):
            who = {"id": tags["tenant_id"], "name": tags["tenant"], "gpu": tags["gpu"]}
            tenants.append(TenantHistory.model_validate({**who, **series.last(points)}))
    return HistoryView(interval_seconds=feed.interval, gpus=gpus, tenants=tenants)


def tenant_view(tenant: Tenant, cards: Sequence[Card], services: Services) -> TenantView:
    registry, container = services.registry, tenant.container
    return TenantView(
        id=tenant.id,
        name=tenant.name,
        kind="run" if tenant.run else "container" if container else "cgroup",
        container=ContainerView(runtime=container.runtime, id=container.id) if container else None,
        cgroup=tenant.cgroup,
        protected=registry.is_protected(tenant),
        limits=_limits_view(registry.limits(tenant.id, None)),
        gpu_limits={
            uuid: _limits_view(registry.limits(tenant.id, uuid))
            for uuid in tenant.gpus_with_own_limits
        },
        gpus=[
            usage_view(tenant, card, card.identity.uuid, services)
            for card in cards
            if card.identity and tenant.id in card.last_seen
        ],
    )


def usage_view(tenant: Tenant, card: Card, uuid: str, services: Services) -> UsageView:
    held, limits = card.last_seen[tenant.id], services.registry.limits(tenant.id, uuid)
    if decision := card.plan.decisions.get(tenant.id):
        reasons = _reasons(tenant, card, decision, limits, services)
    else:
        held = [replace(holder, memory=None) for holder in held]
        gated = any(services.gates.is_gated(holder.process, tenant.id) for holder in held)
        enforced = gated and limits.share and not services.dry_run
        decision = Decision(Mode.GATE if enforced else Mode.NONE, usage=None)
        reasons = ["unknown: the GPU cannot be read, so nothing is paused or killed"]
    used, cap = card.slices.memory_of(tenant.id, held), limits.memory_cap(card.memory_total)
    return UsageView(
        uuid=uuid,
        index=card.index,
        limits=_limits_view(limits),
        usage=_percent(decision.usage),
        target=_percent(_target(decision, limits.share)),
        memory_bytes=used,
        memory_limit_bytes=cap,
        memory_free_bytes=None if cap is None or used is None else max(cap - used, 0),
        memory_refusals=card.slices.refusals(tenant.id),
        enforcement=decision.mode.value,
        output=_percent(decision.duty if decision.mode is Mode.PAUSE else decision.gate_rate),
        throttled=decision.throttled,
        share_unmet=Finding.CROWDED_OUT in decision.findings,
        reason="; ".join(reasons),
        processes=[
            ProcessView(
                pid=holder.process.pid,
                name=holder.process.name,
                memory_bytes=holder.memory,
                managed_bytes=card.slices.managed(tenant.id, holder.process),
                has_shim=services.gates.is_gated(holder.process, tenant.id),
            )
            for holder in held
        ],
    )


def _reasons(
    tenant: Tenant, card: Card, decision: Decision, limits: EffectiveLimits, services: Services
) -> list[str]:
    if services.registry.is_protected(tenant):
        return ["never limited: it is the root cgroup or holds the agent"]
    if decision.mode is Mode.NONE:
        if limits.share is None:
            reasons = ["no limit on its share"]
        else:
            reasons = ["dry run" if services.dry_run else "never limited: a system process"]
    elif Finding.CROWDED_OUT in decision.findings:
        reasons = [f"share not met: {_crowd(tenant, card, services)}"]
    else:
        reasons = ["held to its share" if decision.throttled else "within its share"]
    reasons += [remark for finding, remark in REMARKS.items() if finding in decision.findings]
    if tenant.container and not tenant.container.is_read:
        reasons.append(f"its own limits are unknown until {tenant.container.runtime} answers")
    for holder in card.holders[tenant.id]:
        if obstacle := services.pauser.obstacles.get(holder.process):
            reasons.append(f"pid {holder.process.pid} cannot be paused: {obstacle}")
    cap = limits.memory_cap(card.memory_total)
    held = card.holders[tenant.id]
    used = card.slices.memory_of(tenant.id, held)
    refused = not services.dry_run and all(
        services.gates.is_gated(h.process, tenant.id) for h in held
    )
    if limits.memory and cap is None:
        reasons.append("memory is not capped: the card's size is unknown")
    elif cap and used is None:
        unseen = "only its shim caps memory" if refused else "memory is not capped"
        reasons.append(f"{unseen}: NVML does not report its use")
    elif cap and used and used > cap:
        reasons.append("over its memory cap" + (", so allocations are refused" if refused else ""))
    return reasons


def _crowd(tenant: Tenant, card: Card, services: Services) -> str:
    busy = {name: d for name, d in card.plan.decisions.items() if (d.usage or 0) > NOTICEABLE}
    tenants = services.registry.tenants
    unlimited = [tenants[n].name for n, d in busy.items() if d.mode is Mode.NONE and n in tenants]
    if unlimited:
        names = ", ".join(sorted(unlimited)[:MOST_NAMES])
        return f"tenants with no limit fill the GPU ({names}); limit them, or set [default] cores"
    uuid = card.identity.uuid if card.identity else None
    sharing = (busy.keys() | {tenant.id}) & tenants.keys()
    total = sum(services.registry.limits(name, uuid).cores or 0 for name in sharing)
    if total > 100:
        return f"the busy tenants' shares add up to {total}"
    return "the GPU is full, and other work overlaps its turns"
