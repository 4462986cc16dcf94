"""The node: its cards and tenants, and what links shims and containers to them."""

import asyncio
import time
from collections.abc import Sequence
from pathlib import Path

from gpuwarden.enforce.pages import Pages
from gpuwarden.errors import NotFoundError
from gpuwarden.host.procfs import Process
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.account_waits import AccountWaits
from gpuwarden.node.card import Card
from gpuwarden.node.containers import Containers
from gpuwarden.node.report import Holdup, head_view, usage_views
from gpuwarden.node.rule_watch import RuleWatch
from gpuwarden.node.services import Services
from gpuwarden.node.shim_ration import check_ration
from gpuwarden.node.slurm_jobs import SlurmJobs
from gpuwarden.node.suspend.suspender import Suspender
from gpuwarden.node.swap.broker import Broker
from gpuwarden.node.tenant_json import tenant_json
from gpuwarden.node.views import TenantView

SWEEP_INTERVAL = 1.0


class Node:
    def __init__(
        self,
        services: Services,
        cards: Sequence[Card],
        broker: Broker,
        suspender: Suspender,
        run: Path,
    ) -> None:
        self.services, self.cards, self.broker = services, cards, broker
        self.suspender = suspender
        self.containers = Containers(
            services, run, lambda: [card.identity for card in cards], self.publish_limits
        )
        self.rule_watch = RuleWatch(services, self.publish_limits)
        self.slurm_jobs = SlurmJobs(services, self.publish_limits)
        self._account_waits = AccountWaits(services, self.publish_limits)
        self.xids: list[set[int]] = [set() for _ in cards]  # until CardHealth takes them
        services.registry.on_container = self.containers.met

    def publish_limits(self, tenant_id: str) -> None:
        """So that a shim sees a change at its next call, rather than after the next reading."""
        if slot_table := self.services.shim_server.slot_tables.get(tenant_id):
            self.fill_pages(tenant_id, slot_table.pages)

    def report_xid(self, index: int, xid: int) -> None:
        self.xids[index].add(xid)
        identity = self.cards[index].identity
        message = f"GPU {index} reported XID {xid}; the kernel's log names the process"
        self.services.events.record("xid", message, gpu=identity.uuid if identity else None)

    def tenant_of_shim(self, process: Process) -> str:
        tenant_id = self.services.process_table.place(process, time.monotonic()).tenant_id
        check_ration(self.services, process, tenant_id)
        return tenant_id

    def limits_known(self, tenant_id: str) -> asyncio.Event | None:
        return (
            self.containers.first_try(tenant_id)
            or self.slurm_jobs.first_try(tenant_id)
            or self._account_waits.first_try(tenant_id)
        )

    def fill_pages(self, tenant_id: str, pages: Pages) -> None:
        for card in self.cards:
            card.publish(tenant_id, pages)
        self.broker.welcome(pages)

    async def sweep(self) -> None:
        """Forget tenants that have ended."""
        services = self.services
        while True:
            await asyncio.sleep(SWEEP_INTERVAL)
            await self.rule_watch.check()
            self.slurm_jobs.check()
            for tenant in await services.registry.forget_ended(self._in_use, self._forget):
                if tenant.run:
                    services.events.record("run_ended", "ended", tenant)

    def view(self, tenant: Tenant) -> TenantView:
        uses = usage_views(tenant, self.cards, self.services)
        return head_view(tenant, self._holdup(tenant.id), self.services, uses)

    def view_as_json(self, tenant: Tenant) -> str:
        return tenant_json(tenant, self._holdup(tenant.id), self.cards, self.services)

    def find_card(self, gpu: str) -> tuple[Card, str]:
        for card in self.cards:
            if card.identity and gpu in (card.identity.uuid, str(card.index)):
                return card, card.identity.uuid
        raise NotFoundError(f"no GPU has the index or UUID {gpu!r}; see `gpuwarden status`")

    def _holdup(self, tenant_id: str) -> Holdup:
        # It may wait for room for its first context, and so be on no card yet.
        wait, suspender = self.broker.waits_for(tenant_id), self.suspender
        if wait and not any(self.broker.tenant_view(tenant_id, card.index) for card in self.cards):
            wait = None
        return Holdup(suspender.is_suspended(tenant_id), suspender.obstacles.get(tenant_id), wait)

    def _forget(self, tenant_id: str) -> None:
        self.services.shim_server.forget(tenant_id)
        self.containers.forget(tenant_id)

    def _in_use(self) -> set[str]:
        on_cards = {tenant_id for card in self.cards for tenant_id in card.holders}
        return on_cards | self.services.process_table.prune()
