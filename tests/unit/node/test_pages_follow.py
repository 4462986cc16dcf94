"""A tick writes a tenant's limits only if they may have changed, and what it measured always."""

from decimal import Decimal
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from gpuwarden.discovery.registry import ANY_CARD
from gpuwarden.enforce import contract
from gpuwarden.enforce.contract import WHOLE
from gpuwarden.enforce.limits_page import LimitsPage
from gpuwarden.model.entitlement import Entitlement, Group
from gpuwarden.model.limits import Limits
from gpuwarden.model.owner import Owner
from gpuwarden.model.plan import Decision, Mode, Plan
from gpuwarden.model.precedence import resolve
from gpuwarden.model.units import Size
from gpuwarden.node.budgets import MemoryBudget
from gpuwarden.node.card_enforcer import CardEnforcer

UUID, GIB = "GPU-00000000-0000-0000-0000-000000000001", 1 << 30


class OneTenant:
    def __init__(self) -> None:
        page, self.services = contract.Limits(), MagicMock(dry_run=False, holders={0: {}})
        self.shown, self.card_bytes, self.budgets = page.gpus[0], 16 * GIB, {}
        self.give(cores=30, memory="50%")
        pages = SimpleNamespace(limits=LimitsPage(page, 0.1), members=MagicMock())
        self.services.shim_server.slot_tables = {"a": SimpleNamespace(pages=pages)}
        self.services.budgets.by_tenant = self.budgets
        self.services.registry.limits = lambda *_: self._limits
        self.services.sharing.entitlement = lambda *_: self.entitlement
        self.services.sharing.turn_seconds = lambda _: None
        self._enforcer = CardEnforcer(self.services, 0, lambda _: self.card_bytes)
        self.tick()

    def give(self, **limits) -> None:
        self._limits = resolve([("run", Limits(**limits))], ANY_CARD)
        self.entitlement = self._limits.entitlement

    def tick(self, usage: float = 0.0, **decided) -> None:
        plan = Plan(True, 1.0, {"a": Decision(Mode.GATE, usage, **decided)})
        self._enforcer.apply(UUID, plan, self.card_bytes, on_mig=False)


@pytest.fixture
def tenant():
    return OneTenant()


def test_what_is_measured_is_written_at_each_tick(tenant):
    tenant.tick(0.25, scales=(1.0, 0.5))
    assert (tenant.shown.usage, tenant.shown.sparse_scale) == (WHOLE // 4, WHOLE // 2)
    assert tenant.services.scheduler.set_gate.call_args.args[2].scales == (1.0, 0.5)


def test_new_limits_a_new_size_and_a_new_budget_each_reach_the_page(tenant):
    assert tenant.shown.memory_cap == 8 * GIB
    tenant.give(cores=30, memory="25%")
    tenant.tick()
    assert tenant.shown.memory_cap == 4 * GIB
    tenant.card_bytes = 8 * GIB
    tenant.tick()
    assert tenant.shown.memory_cap == 2 * GIB
    tenant.budgets["a"] = MemoryBudget(Owner(uid=1000, name="ann"), Size(Decimal(GIB)), None)
    tenant.tick()
    assert tenant.shown.budget == GIB


def test_a_new_sibling_halves_what_a_shim_keeps_to(tenant):
    tenant.give()
    tenant.entitlement = Entitlement(group=Group(1000, Entitlement(0.5)))
    tenant.tick()
    assert tenant.shown.ceiling == WHOLE // 2
    tenant.tick(group_size=2)
    assert tenant.shown.ceiling == WHOLE // 4
