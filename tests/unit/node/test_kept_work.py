"""What is kept between ticks follows a change to its own tenants, and no other."""

import asyncio
import gc
import json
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
from gpuwarden.node.report import Holdup, head_view, limits_view
from gpuwarden.node.sharing import CardSharing
from gpuwarden.node.tenant_json import tenant_json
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
    old = weakref.ref(limits_view(node.registry.limits("a", "A")))
    assert limits_view(node.registry.limits("a", "A")) is old()
    set_cores(node, "a", 30)
    assert limits_view(node.registry.limits("a", "A")).cores == 30
    gc.collect()
    assert old() is None


def test_the_registry_names_each_tenant_whose_limits_may_differ_and_none_that_has_gone(node):
    registry, start = node.registry, node.registry.revision
    assert sorted(registry.changed_since(None)) == ["a", "b"] and not registry.changed_since(start)
    set_cores(node, "a", 30)
    assert registry.changed_since(start) == ["a"]
    later = registry.revision
    node.sharing.follow(GpuConfig(GpuSettings(policy="off"), []))
    assert sorted(registry.changed_since(later)) == ["a", "b"]

    registry.restore(Tenant(id="part", name="part", cgroup="/kept-work/a", is_part=True))
    later = registry.revision
    asyncio.run(registry.forget_ended(lambda: {"a", "b"}, lambda _: None))
    assert registry.changed_since(later) == ["a"]  # It has its cgroup's whole rule again.
    assert sorted(registry.changed_since(None)) == ["a", "b"]


def test_the_kept_text_of_a_tenant_follows_its_record_its_limits_and_what_holds_it_up(node):
    def listed(holdup: Holdup) -> dict:
        tenant = node.registry.tenants["a"]
        shown = json.loads(tenant_json(tenant, holdup, [], node))
        assert shown == head_view(tenant, holdup, node, []).model_dump(mode="json")
        return shown

    free = Holdup(False, None, None)
    assert listed(free) == listed(free)
    set_cores(node, "a", 30)
    assert listed(free)["limits"]["cores"] == 30
    node.registry.tenants["a"] = node.registry.tenants["a"].model_copy(update={"name": "renamed"})
    assert listed(free)["name"] == "renamed"
    node.registry.follow(OperatorLimits([], Limits(weight=2)))
    assert listed(free)["limits"]["weight"] == 2
    assert listed(Holdup(True, "no room", None))["suspended"]


def test_the_rules_do_not_remember_the_paths_of_many_more_tenants_than_there_are(node):
    async def churn():
        for n in range(50):
            node.registry.restore(Tenant(id=f"t{n}", name="t", cgroup=f"/kept-work/t{n}"))
            await node.registry.forget_ended(lambda: {"a", "b"}, lambda _: None)

    asyncio.run(churn())
    assert node.registry.operator.rulebook._by_path.cache_info().currsize < 10
