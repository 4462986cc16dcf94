"""Names the busy tenants that take no part in sharing, when they cost another what it is due."""

import time
from collections.abc import Iterable, Mapping

from gpuwarden.control.trust import MARGIN
from gpuwarden.model.plan import Decision, Finding, Mode, Plan
from gpuwarden.node.privacy import mention
from gpuwarden.node.services import Services

MOST_NAMES = 5
# So that one which comes and goes does not fill the log.
REPORT_AGAIN_AFTER = 600.0
REMEDY = "start it with the shim, give it a share, or set [default] cores"
COSTS = {Finding.CROWDED_OUT: "its share", Finding.PRIORITY_UNMET: "its priority"}


def outsiders_beside(victim: Decision, decisions: Mapping[str, Decision]) -> list[str]:
    """No remedy of ours would end an endless kernel, so its tenant is not one of them."""
    return [
        tenant_id
        for tenant_id, each in decisions.items()
        if each.mode is Mode.NONE
        and (each.usage or 0) > MARGIN
        and Finding.ENDLESS_KERNEL not in each.findings
        and each.instance == victim.instance
    ]


def names_of(tenant_ids: Iterable[str], services: Services) -> str:
    tenants = services.registry.tenants
    known = (tenants[each] for each in tenant_ids if each in tenants)
    names = sorted(mention(tenant, services.registry, quoted=False) for tenant in known)
    return ", ".join(names[:MOST_NAMES])


class OutsiderReports:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._reported_at: dict[str, float] = {}

    def review(self, plan: Plan, uuid: str) -> None:
        now, tenants = time.monotonic(), self._services.registry.tenants
        self._reported_at = {
            name: at
            for name, at in self._reported_at.items()
            if now - at < REPORT_AGAIN_AFTER and name in tenants
        }
        for victim, decision in plan.decisions.items():
            lost = " and ".join(COSTS[each] for each in COSTS if each in decision.findings)
            for name in outsiders_beside(decision, plan.decisions) if lost else ():
                if name not in self._reported_at:
                    self._reported_at[name] = now
                    cost = f"costs {names_of([victim], self._services)} {lost}"
                    message = f"takes no part in sharing, and {cost}; {REMEDY}"
                    self._services.events.record("outsider", message, tenants[name], gpu=uuid)
