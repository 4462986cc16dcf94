"""Carries out one GPU's plan, through the shims' pages, the scheduler and the pacer."""

import time
from collections.abc import Callable, Collection

from gpuwarden.discovery.registry import process_of
from gpuwarden.enforce.pacer import Pace
from gpuwarden.enforce.pages import Pages
from gpuwarden.enforce.pauser import PauseRequest
from gpuwarden.enforce.rows import Terms
from gpuwarden.host.procfs import Process
from gpuwarden.model.entitlement import Entitlement
from gpuwarden.model.plan import Decision, Finding, Mode, Pause, Plan
from gpuwarden.node.outsiders import OutsiderReports
from gpuwarden.node.services import Services
from gpuwarden.node.terms import gate_terms, needs_fences, pause_terms, shim_terms

CLEAR_AFTER = 2.0  # many ticks, so that a problem that comes and goes is reported once
EVASIONS = {
    Finding.EVADES_GATE: (
        "used more than its share in spite of the gate, as a cheat or a very long kernel can; "
        "pausing it instead"
    ),
    Finding.EVADES_SIGNALS: "used more than its share in spite of signals; trying the freezer",
}
UNLIMITED_EVASION = "got past the gate, and has no limit to be paused to; give it a share"
ABSENT = Decision(Mode.GATE, usage=None)


class CardEnforcer:
    def __init__(
        self, services: Services, index: int, memory_for: Callable[[str], int | None]
    ) -> None:
        """`memory_for` gives the size that a tenant's percentage is of."""
        self._services, self._index, self._memory_for = services, index, memory_for
        self.plan = Plan()
        self._on_mig = False
        self._memory_total: int | None = None
        self._bases: dict[str, object] = {}  # of the pages that the last tick saw to
        self._met: set[str] = set()  # the tenants with pages that NVML has ever listed here
        self._shown_revision: int | None = None
        self._shown_under: object = None
        self._obstructed_at = 0.0
        self._outsiders = OutsiderReports(services)

    def apply(self, uuid: str, plan: Plan, memory_total: int | None, *, on_mig: bool) -> None:
        services, before = self._services, self.plan
        self.plan, self._on_mig = plan, on_mig
        is_blind = plan.busy is None
        under = (services.sharing.settings(uuid), plan.is_scheduled, is_blind, memory_total, on_mig)
        if under != self._shown_under or on_mig or plan.people != before.people:
            self._shown_under, self._shown_revision, self._bases = under, None, {}
        self._memory_total = memory_total
        self._met = (self._met | plan.decisions.keys()) & services.shim_server.slot_tables.keys()
        self._publish_changes(uuid, before)
        self._stagger(uuid)
        for tenant_id, decision in before.decisions.items():
            if decision.pause and not plan.decisions.get(tenant_id, ABSENT).pause:
                services.scheduler.set_pause(tenant_id, self._index, None)
        requests = {
            holder.process: request
            for tenant_id, decision in plan.decisions.items()
            if decision.pause
            and (request := self._pause(uuid, tenant_id, decision, decision.pause))
            for holder in services.holders[self._index][tenant_id]
            if not holder.untouchable and holder.process not in services.ending
            if holder.process not in services.in_transit
        }
        services.pauser.apply(self._index, requests)
        services.scheduler.flush()
        self._report_obstacles(requests)
        self._report_evasions(before, uuid)
        self._outsiders.review(plan, uuid)

    def publish(self, uuid: str, tenant_id: str, pages: Pages) -> None:
        """A tenant that is not on this card yet has its gate too, for its first launch."""
        self._services.sharing.meet(self._index, uuid)
        decision = self.plan.decisions.get(tenant_id, ABSENT)
        self._publish_decision(uuid, tenant_id, pages, decision)
        self._publish_limits(uuid, tenant_id, pages, decision)
        self._bases.pop(tenant_id, None)

    def _publish_decision(
        self, uuid: str, tenant_id: str, pages: Pages, decision: Decision
    ) -> None:
        services = self._services
        entitlement = services.sharing.entitlement(tenant_id, uuid)
        is_fenced = needs_fences(entitlement, self.plan)
        terms = self._gate_terms(uuid, tenant_id, entitlement, decision) if is_fenced else None
        services.scheduler.set_gate(tenant_id, self._index, terms)
        held = services.holders.get(self._index, {}).get(tenant_id, ())
        usage = decision.usage
        if usage is None and self.plan.busy is not None and not any(h.under_mps for h in held):
            usage = 0.0  # A tenant that is new to the card, or not on it, has used none of it.
        pages.members.name(self._index, {holder.process for holder in held})
        pages.limits.set_measured(self._index, usage, decision.scales[1])

    def _publish_limits(self, uuid: str, tenant_id: str, pages: Pages, decision: Decision) -> None:
        """All that this depends on must be in `_shown_under`, or in `_basis`."""
        services = self._services
        entitlement = services.sharing.entitlement(tenant_id, uuid)
        limits = services.registry.limits(tenant_id, uuid)
        budget = None if services.dry_run else services.budgets.by_tenant.get(tenant_id)
        pooled = budget.cap(self._memory_total or self._memory_for(tenant_id)) if budget else None
        cap = None if services.dry_run else limits.memory_cap(self._memory_for(tenant_id))
        has_cap = bool(limits.memory or (budget and budget.memory)) and not services.dry_run
        pages.limits.publish(
            self._index,
            uuid,
            shim_terms(entitlement, decision) if needs_fences(entitlement, self.plan) else None,
            cap,
            limits.extra_managed_bytes,
            cap_unknown=has_cap and cap is None and pooled is None,
            sliced=bool(cap or pooled) or entitlement.has_time_limit,
            swap=bool(limits.swap) and not (services.dry_run or self._on_mig),
            budget=pooled,
            max_gpus=budget.max_gpus if budget else None,
        )
        services.shim_server.ledgers.set_person(tenant_id, budget.owner.key if budget else None)

    def _basis(self, uuid: str, tenant_id: str, decision: Decision) -> object:
        budget = self._services.budgets.by_tenant.get(tenant_id)
        return self._services.registry.limits(tenant_id, uuid), budget, decision.group_size

    def _publish_changes(self, uuid: str, before: Plan) -> None:
        """Most tenants are on other cards, and even those here seldom get new limits."""
        registry, slot_tables = self._services.registry, self._services.shim_server.slot_tables
        stale = self.plan.decisions.keys() | before.decisions.keys()
        stale.update(registry.changed_since(self._shown_revision))
        self._shown_revision = registry.revision
        bases, self._bases = self._bases, {}
        for tenant_id in stale & slot_tables.keys():
            decision = self.plan.decisions.get(tenant_id, ABSENT)
            pages, basis = slot_tables[tenant_id].pages, self._basis(uuid, tenant_id, decision)
            self._publish_decision(uuid, tenant_id, pages, decision)
            if basis != bases.get(tenant_id):
                self._publish_limits(uuid, tenant_id, pages, decision)
            self._bases[tenant_id] = basis

    def _stagger(self, uuid: str) -> None:
        """Without a scheduler each shim keeps to its own share, in a turn of its own."""
        services, slot_tables = self._services, self._services.shim_server.slot_tables
        by_place: dict[object, dict[str, float]] = {}
        for tenant_id, decision in self.plan.decisions.items():
            if decision.mode is Mode.GATE and tenant_id in slot_tables:
                entitlement = shim_terms(services.sharing.entitlement(tenant_id, uuid), decision)
                if share := entitlement.guarantee or entitlement.ceiling:
                    by_place.setdefault(decision.instance, {})[tenant_id] = share
        for shares in by_place.values():
            total, before = sum(shares.values()), 0.0
            for tenant_id in sorted(shares):
                slot_tables[tenant_id].pages.limits.set_phase(self._index, before / total)
                before += shares[tenant_id]

    def _domain(self, decision: Decision) -> int | None:
        if not self._on_mig:
            return self._index
        return decision.instance and hash((self._index, *decision.instance)) % (1 << 63)

    def _gate_terms(
        self, uuid: str, tenant_id: str, entitlement: Entitlement, decision: Decision
    ) -> Terms:
        """The gate only keeps the limit of a paused tenant, which competes as such, and of one that
        has never been here, nor its owner lately, or it could feign work on a card that it cannot
        even reach."""
        is_known = entitlement.group and entitlement.group.uid in self.plan.people
        has_come = decision is not ABSENT or tenant_id in self._met or is_known
        domain = self._domain(decision) if has_come and not decision.pause else None
        return gate_terms(entitlement, decision, domain, self._services.sharing.turn_seconds(uuid))

    def _pause(self, uuid: str, tenant_id: str, decision: Decision, pause: Pause) -> PauseRequest:
        services, target = self._services, decision.target or 1.0
        entitlement = services.sharing.entitlement(tenant_id, uuid)
        turn = services.sharing.turn_seconds(uuid)
        terms = pause_terms(entitlement, target, pause, self._domain(decision), turn)
        serial = services.scheduler.set_pause(
            tenant_id, self._index, terms if pause.limit else None
        )
        run = services.registry.tenants[tenant_id].run
        return PauseRequest(
            Pace(pause.period, pause.duty * pause.period, serial) if decision.throttled else None,
            run=process_of(run) if run else None,
            prefer_freezer=Finding.EVADES_SIGNALS in decision.findings,
        )

    def _report_obstacles(self, requested: Collection[Process]) -> None:
        """A process is tried only while it is over its share, so one may come and go."""
        services, subject = self._services, f"pausing on GPU {self._index}"
        obstacles = services.pauser.obstacles
        if blocked := [process for process in requested if process in obstacles]:
            self._obstructed_at = time.monotonic()
            others = f" and {len(blocked) - 1} more" if blocked[1:] else ""
            services.problems.report(
                subject,
                f"GPU {self._index}: shares are not enforced on pid {blocked[0].pid}{others}: "
                + obstacles[blocked[0]],
            )
        elif time.monotonic() > self._obstructed_at + CLEAR_AFTER:
            services.problems.clear(subject)

    def _report_evasions(self, before: Plan, uuid: str) -> None:
        for tenant_id, decision in self.plan.decisions.items():
            known = before.decisions.get(tenant_id, decision).findings
            for finding in (decision.findings - known) & EVASIONS.keys():
                tenant = self._services.registry.tenants[tenant_id]
                message = UNLIMITED_EVASION if decision.mode is Mode.NONE else EVASIONS[finding]
                self._services.events.record("evasion", message, tenant, gpu=uuid)
