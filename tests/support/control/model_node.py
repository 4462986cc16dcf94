"""The real enforcer and status around a model card, with stand-ins for pages and processes."""

import random
from types import SimpleNamespace
from unittest.mock import Mock

from control.model_card import PIDS, Card
from gpuwarden.discovery.operator_limits import OperatorLimits
from gpuwarden.discovery.registry import ANY_CARD
from gpuwarden.host.procfs import Process
from gpuwarden.model.limits import Limits
from gpuwarden.model.plan import Decision
from gpuwarden.model.precedence import resolve
from gpuwarden.model.sample import Counters, Presence
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.card_enforcer import CardEnforcer
from gpuwarden.node.events import Events
from gpuwarden.node.holders import Holder
from gpuwarden.node.report import usage_view
from gpuwarden.node.stored.event_file import StoredEvents
from gpuwarden.node.views import UsageView

UUID = "GPU-0"


class Node(Card):
    """Each tenant is given as its limits. Those in `no_shim` have none."""

    def __init__(self, no_shim: str = "", **given: dict) -> None:
        self.gates, self.pauses, self.fenced, self.requests = {}, {}, {}, {}
        self._rng, self._no_shim = random.Random(1), no_shim
        self._limits = {
            n: resolve([("run", Limits(**each))], ANY_CARD) for n, each in given.items()
        }
        self._holders = {name: [Holder(Process(PIDS[name], 0), 0, False)] for name in given}
        self._services = self._stand_ins()
        self._enforcer = CardEnforcer(self._services, 0, lambda _: None)
        super().__init__(**{name: self._presence(name) for name in given})

    def tick(self, busy: dict[int, float] | None, **rates: Counters) -> Decision:
        decision = super().tick(busy, **rates)
        self._enforcer.apply(UUID, self.plan, None, on_mig=False)
        return decision

    def sample(self, usage: dict[str, float], **rates: Counters) -> Decision:
        """As NVML does: the card's whole busy time goes to one process, by chance."""
        (name,) = self._rng.choices(list(usage), list(usage.values()))
        return self.tick({PIDS[name]: sum(usage.values())}, **rates)

    def status(self, name: str = "a") -> UsageView:
        card = SimpleNamespace(
            index=0,
            plan=self.plan,
            instances=None,
            holders=self._holders,
            last_seen=self._holders,
            memory_accounts=SimpleNamespace(managed=lambda *_: 0, refusals=lambda _: 0),
            broker=SimpleNamespace(tenant_view=lambda *_: None),
            memory_for=lambda _: None,
            draining_from=lambda _: None,
            idle_seconds=lambda _: None,
        )
        return usage_view(self._services.registry.tenants[name], card, UUID, self._services)

    def events(self, kind: str) -> list[tuple[str, str]]:
        return [(e.tenant, e.message) for e in self._services.events.after(0) if e.kind == kind]

    def _presence(self, name: str) -> Presence:
        entitlement, pids = self._limits[name].entitlement, frozenset({PIDS[name]})
        if name in self._no_shim:
            return Presence(entitlement, ungated=pids)
        return Presence(entitlement, gated=pids, counters=Counters())

    def _slot_table(self, name: str) -> SimpleNamespace:
        def publish(_gpu, _uuid, fenced, *_, **__):
            self.fenced[name] = fenced is not None

        def ignore(*_, **__):
            pass

        limits = SimpleNamespace(set_phase=ignore, set_measured=ignore, publish=publish)
        members = SimpleNamespace(name=ignore)
        return SimpleNamespace(pages=SimpleNamespace(limits=limits, members=members))

    def _stand_ins(self) -> SimpleNamespace:
        def apply(_gpu, requests):
            self.requests = {process.pid: request for process, request in requests.items()}

        return SimpleNamespace(
            registry=SimpleNamespace(
                tenants={n: Tenant(id=n, name=f"job-{n}", cgroup=None) for n in self._limits},
                limits=lambda name, _uuid: self._limits[name],
                is_protected=lambda _: False,
                operator=OperatorLimits([], Limits()),
                revision=1,
                changed_since=lambda revision: [] if revision else list(self._limits),
            ),
            sharing=SimpleNamespace(
                entitlement=lambda name, _uuid: self._limits[name].entitlement,
                settings=lambda _: None,
                turn_seconds=lambda _: None,
                meet=Mock(),
            ),
            shim_server=SimpleNamespace(
                slot_tables={
                    n: self._slot_table(n) for n in self._limits if n not in self._no_shim
                },
                ledgers=Mock(),
                is_gated=lambda _process, name: name not in self._no_shim,
            ),
            scheduler=SimpleNamespace(
                set_gate=lambda name, _gpu, terms: self.gates.update({name: terms}),
                set_pause=lambda name, _gpu, terms: self.pauses.update({name: terms}) or 1,
                flush=Mock(),
            ),
            pauser=SimpleNamespace(apply=apply, obstacles={}),
            events=Events(StoredEvents()),
            problems=Mock(),
            budgets=SimpleNamespace(by_tenant={}),
            holders={0: self._holders},
            ending=set(),
            in_transit=set(),
            dry_run=False,
        )
