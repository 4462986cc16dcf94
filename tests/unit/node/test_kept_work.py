"""What is kept between ticks follows a change to its own tenants, and no other."""

import gc
import weakref
from types import SimpleNamespace

import pytest

from gpuwarden.discovery.operator_limits import OperatorLimits
from gpuwarden.discovery.registry import Registry
from gpuwarden.host.cgroupfs import CgroupMounts
from gpuwarden.host.procfs import Process
from gpuwarden.model.gpu_settings import GpuConfig, GpuSettings
from gpuwarden.model.limits import Limits
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.holders import Holder
from gpuwarden.node.report import _limits_view
from gpuwarden.node.sharing import CardSharing
from gpuwarden.node.usage.bookings import Bookings


@pytest.fixture
def node(tmp_path):
    """Tenant a is on card A, and b on B, each with the default share of 10."""
    tenants = [Tenant(id=name, name=name, cgroup=f"/kept-work/{name}") for name in "ab"]
    operator = OperatorLimits([], Limits(cores=10))
    registry = Registry(tenants, list, operator, CgroupMounts(None), tmp_path)
    sharing = CardSharing(None, {}, GpuConfig(GpuSettings(), []), registry, None, dry_run=False)
    for index, name in enumerate("ab"):
        sharing.meet(index, name.upper())
        sharing.cards[name.upper()].holders = {name: [Holder(Process(index, 0), 0, False)]}
    return SimpleNamespace(registry=registry, sharing=sharing)


def set_cores(node, name: str, cores: int) -> None:
    changed = {"override": Limits(cores=cores)}
    node.registry.restore(node.registry.tenants[name].model_copy(update=changed))


def test_only_the_card_of_a_changed_tenant_is_booked_afresh(node):
    bookings = Bookings(node)
    before = dict(bookings.by_card())
    set_cores(node, "a", 30)
    assert bookings.by_card()["A"].tenants == {"a": 0.3}
    assert bookings.by_card()["B"] is before["B"]


def test_a_new_config_or_card_setting_reaches_every_card(node):
    bookings = Bookings(node)
    bookings.by_card()
    node.registry.follow(OperatorLimits([], Limits(cores=20)))
    assert [each.tenants for each in bookings.by_card().values()] == [{"a": 0.2}, {"b": 0.2}]
    node.sharing.follow(GpuConfig(GpuSettings(policy="off"), []))
    assert [each.tenants for each in bookings.by_card().values()] == [{}, {}]


def test_a_view_of_limits_goes_with_them(node):
    old = weakref.ref(_limits_view(node.registry.limits("a", "A")))
    assert _limits_view(node.registry.limits("a", "A")) is old()
    set_cores(node, "a", 30)
    assert _limits_view(node.registry.limits("a", "A")).cores == 30
    gc.collect()
    assert old() is None
