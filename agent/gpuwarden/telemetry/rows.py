"""The node's state as rows of the table of metrics."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields

from gpuwarden.host.procfs import resident_bytes
from gpuwarden.model.entitlement import Priority
from gpuwarden.model.event import Event
from gpuwarden.model.plan import Decision, Finding, Mode
from gpuwarden.model.tenant import PodRef
from gpuwarden.model.units import total_memory
from gpuwarden.model.vitals import Activity, Vitals
from gpuwarden.node.card import Card
from gpuwarden.node.holders import Holder
from gpuwarden.node.node import Node
from gpuwarden.node.report import gpu_view
from gpuwarden.node.standing import Standing
from gpuwarden.node.swap.views import swap_view
from gpuwarden.node.totals import TenantTotals, WakeCounter
from gpuwarden.node.views import GpuView, ResidencyView
from gpuwarden.telemetry.gain import Gain
from gpuwarden.telemetry.incidents import Incidents
from gpuwarden.telemetry.metrics import AGENT, EVENT, GPU, IDLE_SECONDS, TENANT, Row, Value

Values = Mapping[str, Value]
GONE: Values = {
    "usage_percent": 0,
    "throttled": 0,
    "share_unmet": 0,
    "gives_way": 0,
    "memory_used_bytes": 0,
    "memory_idle_bytes": 0,
    "over_cap": 0,
    "processes": 0,
    "reason": "no process on the GPU",
}


class Rows:
    def __init__(
        self,
        node: Node,
        node_tags: Mapping[str, str | None],
        output_health: Callable[[], Values],
        ignored_xids: tuple[int, ...],
        *,
        with_reasons: bool,
    ) -> None:
        """Reasons are costly to put in words, and Prometheus takes no text."""
        self._services, self._cards, self._node_tags = node.services, node.cards, node_tags
        self._broker, self._wakes = node.broker, WakeCounter()
        self._output_health, self._with_reasons = output_health, with_reasons
        self._began = self._collected_at = time.monotonic()
        self._incidents = Incidents(node.services.events, ignored_xids)
        self._gains = {card.index: Gain(self._began) for card in node.cards}

    def collect(self) -> Iterator[list[Row]]:
        """A card at a time, so that the caller can let other work in between."""
        rows, began = [Row(AGENT, self._node_tags, self._agent_values())], time.monotonic()
        for card in self._cards:
            tags = self._card_tags(card)
            model = card.identity.name if card.identity else None
            of_card, holders, sharers = self._gpu_values(card), card.holders, []
            rows.append(Row(GPU, tags | {"model": model}, of_card))
            card.totals.prune(self._collected_at)
            for tenant_id, totals in card.totals.by_tenant.items():
                own = {"tenant": totals.name, "tenant_id": tenant_id, **_pod_tags(totals.pod)}
                own["owner"] = totals.owner.name if totals.owner else None
                present = self._tenant_values(tenant_id, card, totals)
                values = {**_totals(totals), **present}
                rows.append(Row(TENANT, tags | own, values))
                # An MPS server would not be given a card of its own.
                if not all(holder.untouchable for holder in holders.get(tenant_id, ())):
                    sharers.append(present)
            of_card |= self._gains[card.index].add(sharers, began)
            yield rows
            rows = []
        self._collected_at = began
        self._wakes.keep_only(self._services.registry.tenants)

    def of_event(self, event: Event) -> Row:
        cards = (c for c in self._cards if c.identity and c.identity.uuid == event.gpu)
        tags = self._card_tags(card) if (card := next(cards, None)) else dict(self._node_tags)
        tags |= {"tenant": event.tenant, "tenant_id": event.tenant_id, "kind": event.kind}
        tags |= {"owner": event.owner.name if event.owner else None, **_pod_tags(event.pod)}
        return Row(EVENT, tags, {m.name: getattr(event, m.name) for m in EVENT.metrics})

    def _card_tags(self, card: Card) -> dict[str, str | None]:
        uuid = card.identity.uuid if card.identity else None
        return {**self._node_tags, "gpu": str(card.index), "uuid": uuid}

    def _agent_values(self) -> Values:
        now, swap_space = time.monotonic(), self._broker.node_view()
        return {
            "uptime_seconds": now - self._began,
            "tick_age_seconds": max(now - card.ticked_at for card in self._cards),
            "dry_run": self._services.dry_run,
            "problems": len(self._services.problems.listed()),
            "last_kill_age_seconds": self._incidents.since_kill(),
            "cpu_seconds": time.process_time(),
            "resident_bytes": resident_bytes(os.getpid()),
            "swap_space_used_bytes": swap_space.used,
            "swap_space_bytes": swap_space.allowed,
            "pacer_restarts": self._services.events.counts["pacer_restarted"],
            "scheduler_restarts": self._services.events.counts["scheduler_restarted"],
            "dcgm_connected": self._services.sensors.dcgm_connected,
            **self._output_health(),
        }

    def _gpu_values(self, card: Card) -> dict[str, Value]:
        view = gpu_view(card, self._services, afresh=False)
        vitals, activity = _flat(view.vitals), _flat(view.vitals.activity)
        del vitals["activity"]
        return {
            "readable": view.managed,
            "tenants": len(card.holders) if view.managed else None,
            "utilization_percent": view.utilization,
            "memory_used_bytes": view.memory_used_bytes,
            "memory_total_bytes": view.memory_total_bytes,
            "memory_unattributed_bytes": view.memory_unattributed_bytes,
            "policy": view.policy.value,
            "cores_booked_percent": view.booked.cores if view.booked else None,
            **_booked(view),
            "overbooked": view.overbooked,
            "last_fault_age_seconds": self._incidents.since_fault(view.uuid),
            "anomalies": card.anomalies.total(),
            "activity_source": activity.pop("source"),
            **_residency(view.swap),
            **vitals,
            **activity,
        }

    def _tenant_values(self, tenant_id: str, card: Card, totals: TenantTotals) -> Values:
        tenant = self._services.registry.tenants.get(tenant_id)
        if tenant is None or card.identity is None or tenant_id not in card.last_seen:
            return GONE
        standing = Standing(tenant, card, card.identity.uuid, self._services)
        limits, decision, idle = standing.limits, standing.decision, card.idle_seconds(tenant_id)
        values: dict[str, Value] = {
            "usage_percent": standing.usage,
            "target_percent": standing.target,
            "cores_limit_percent": limits.cores,
            "guarantee_percent": standing.guarantee,
            "ceiling_percent": limits.ceiling,
            "weight": limits.weight,
            "priority": (limits.priority or Priority.NORMAL).rank,
            "policy": standing.policy.value,
            "on_gate": decision.mode is Mode.GATE,
            "on_pause": decision.mode is Mode.PAUSE,
            "reason": standing.reason() if self._with_reasons else None,
            "output_percent": standing.output,
            "memory_used_bytes": standing.used,
            "memory_limit_bytes": standing.cap,
            "memory_free_bytes": standing.free,
            "idle_seconds": idle,
            "memory_idle_bytes": _idle_memory(idle, standing.held),
            "over_cap": _is_over_cap(tenant_id, card, standing),
        }
        if limits.memory_request:
            values["memory_request_bytes"] = limits.requested(card.memory_for(tenant_id)) or None
        if standing.usage is None:
            values |= {"gpu_seconds": None, "throttled_seconds": None}
        if standing.is_read:
            values["throttled"], values["processes"] = decision.throttled, len(standing.held)
            values["share_unmet"] = Finding.CROWDED_OUT in decision.findings
            values["gives_way"] = Finding.GIVES_WAY in decision.findings
            values |= _pid_terms(decision)
            values |= self._swap_values(tenant_id, standing, totals)
        return values

    def _swap_values(self, tenant_id: str, standing: Standing, totals: TenantTotals) -> Values:
        if (swap := standing.swap) is None:
            return {}
        values: dict[str, Value] = {"waits_for_memory": swap.waits_for is not None}
        view = swap_view(swap, standing.limits)
        if view or swap.wakes:
            self._wakes.credit(tenant_id, swap, totals)
        if view:
            values |= _residency(view)
            values |= {"swap_host_bytes": swap.host, "swap_failing": swap.obstacle is not None}
            values["last_wake_seconds"] = swap.last_wake_seconds
        return values


def _booked(view: GpuView) -> Values:
    """Under MIG the instances are booked, and the card is not."""
    parts = [view.booked] if view.booked else [each.booked for each in view.instances or ()]
    if not parts:
        return {}
    total = view.memory_total_bytes
    return {
        "tenants_booked": sum(part.tenants or 0 for part in parts),
        "memory_booked_bytes": sum(part.memory_bytes or 0 for part in parts),
        "memory_bookable_bytes": total and total * view.memory_overcommit // 100,
        "cores_bookable_percent": view.max_cores,
    }


def _idle_memory(idle_seconds: float | None, held: list[Holder]) -> int | None:
    if idle_seconds is None:
        return None
    return 0 if idle_seconds < IDLE_SECONDS else total_memory([each.memory for each in held])


def _is_over_cap(tenant_id: str, card: Card, standing: Standing) -> bool | None:
    """As the guard judges it, which puts some memory past a cap down to the driver."""
    if standing.used is None or standing.cap is None or card.guard is None:
        return None
    return standing.used > standing.cap and bool(
        card.draining_from(tenant_id) or card.guard.watch.overrun(tenant_id, standing.held)
    )


def _residency(view: ResidencyView | None) -> Values:
    if view is None:
        return {}
    return {f"memory_{name}": getattr(view, name) for name in ResidencyView.model_fields}


def _flat(readings: Vitals | Activity) -> dict[str, Value]:
    """`asdict` would make a deep copy of each value."""
    return {each.name: getattr(readings, each.name) for each in fields(readings)}


def _pod_tags(pod: PodRef | None) -> dict[str, str | None]:
    return {"namespace": pod.namespace, "pod": pod.name, "container": pod.container} if pod else {}


def _totals(totals: TenantTotals) -> Values:
    return {
        "gpu_seconds": totals.gpu_seconds,
        "throttled_seconds": totals.throttled_seconds,
        "memory_refusals": totals.refusals,
        "memory_kills": totals.kills,
        "wakes": totals.wakes,
        "wake_seconds": totals.wake_seconds,
    }


def _pid_terms(decision: Decision) -> Values:
    if decision.mode is Mode.NONE:
        return {}
    names = ("pid_proportional", "pid_integral", "pid_derivative")
    return dict(zip(names, decision.pid_terms, strict=True))
