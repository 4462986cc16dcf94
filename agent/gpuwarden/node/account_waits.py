"""Has a shim wait for its owner's account, since a provisional budget may refuse it wrongly."""

import asyncio
from collections.abc import Callable

from gpuwarden.enforce.shim_server import LIMITS_PATIENCE
from gpuwarden.host import users
from gpuwarden.node.services import Services


class AccountWaits:
    def __init__(self, services: Services, on_change: Callable[[str], None]) -> None:
        self._services, self._on_change = services, on_change
        self._waits: dict[str, tuple[asyncio.Event, asyncio.Task[None]]] = {}

    def first_try(self, tenant_id: str) -> asyncio.Event | None:
        """A tenant waits only once, in case the name service is down."""
        budget = self._services.budgets.by_tenant.get(tenant_id)
        if not (budget and budget.is_provisional and budget.owner.uid):
            return None
        if tenant_id not in self._waits:
            tenants, over = self._services.registry.tenants, asyncio.Event()
            self._waits = {n: w for n, w in self._waits.items() if n in tenants or not w[1].done()}
            task = asyncio.create_task(self._wait(tenant_id, budget.owner.uid, over))
            self._waits[tenant_id] = over, task
        over = self._waits[tenant_id][0]
        return None if over.is_set() else over

    async def _wait(self, tenant_id: str, uid: int, over: asyncio.Event) -> None:
        await users.accounts.wait(uid, LIMITS_PATIENCE)
        if tenant_id in self._services.registry.tenants:
            self._services.registry.refresh(tenant_id)
            self._on_change(tenant_id)
        over.set()
