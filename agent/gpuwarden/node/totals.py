"""Each tenant's running totals on one GPU."""

import time
from collections.abc import Container
from dataclasses import dataclass

from gpuwarden.model.owner import Owner
from gpuwarden.model.tenant import PodRef, Tenant
from gpuwarden.node.swap.views import TenantSwap

# A tenant that has been killed must outlast a scrape interval, or the kill is never seen.
LINGER_SECONDS = 60.0


@dataclass
class TenantTotals:
    name: str
    pod: PodRef | None = None
    owner: Owner | None = None
    seen_at: float = 0.0
    gpu_seconds: float = 0.0
    throttled_seconds: float = 0.0
    refusals: int = 0
    kills: int = 0
    wakes: int | None = None  # until it takes part in swap
    wake_seconds: float | None = None
    tenant: Tenant | None = None  # as last seen, since the registry may forget it first


class WakeCounter:
    """Credits each wake-up to one card, so that a sum over cards counts it once."""

    def __init__(self) -> None:
        self._counted: dict[str, tuple[int, float]] = {}

    def credit(self, tenant_id: str, swap: TenantSwap, totals: TenantTotals) -> None:
        wakes, seconds = self._counted.get(tenant_id, (0, 0.0))
        self._counted[tenant_id] = swap.wakes, swap.wake_seconds
        totals.wakes = (totals.wakes or 0) + max(swap.wakes - wakes, 0)
        totals.wake_seconds = (totals.wake_seconds or 0) + max(swap.wake_seconds - seconds, 0)

    def keep_only(self, tenants: Container[str]) -> None:
        self._counted = {key: each for key, each in self._counted.items() if key in tenants}


class CardTotals:
    def __init__(self) -> None:
        self.by_tenant: dict[str, TenantTotals] = {}

    def of(self, tenant: Tenant) -> TenantTotals:
        if tenant.id not in self.by_tenant:
            self.by_tenant[tenant.id] = TenantTotals(tenant.name)
        totals = self.by_tenant[tenant.id]
        totals.owner = tenant.owner
        if tenant.container or tenant.is_part:  # Its runtime, or the directory, may answer late.
            totals.name, totals.pod = tenant.name, tenant.pod
        totals.seen_at, totals.tenant = time.monotonic(), tenant
        return totals

    def prune(self, reported_at: float) -> None:
        """Forget those that had lingered long enough when they were last reported."""
        oldest = reported_at - LINGER_SECONDS
        self.by_tenant = {key: t for key, t in self.by_tenant.items() if t.seen_at > oldest}
