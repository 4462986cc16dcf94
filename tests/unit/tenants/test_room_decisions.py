"""Where CUDA puts a run, and what memory is free, with no agent."""

from types import SimpleNamespace

import pytest

from gpuwarden.discovery.registry import ANY_CARD
from gpuwarden.host.procfs import Process
from gpuwarden.model.booking import Booking
from gpuwarden.model.gpu import Identity
from gpuwarden.model.gpu_settings import GpuConfig, GpuSettings
from gpuwarden.model.limits import Limits
from gpuwarden.model.precedence import resolve
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.holders import Holder
from gpuwarden.node.occupancy import READINGS
from gpuwarden.node.shared_card import SharedCard
from gpuwarden.node.sharing import CardSharing
from gpuwarden.node.visibility import Visibility
from gpuwarden.text import MIB

INSTANCES = {name: SharedCard(2, "GPU-c", instance=name) for name in ("MIG-x", "MIG-y")}
CARDS = [
    SharedCard(0, "GPU-a", cuda_cores=400),
    SharedCard(1, "GPU-b", cuda_cores=7000),
    SharedCard(2, "GPU-c", cuda_cores=7000, instances=INSTANCES),
]
CARD = 16000


@pytest.mark.parametrize(
    ("devices", "by_bus", "expected"),
    [
        (None, False, {"GPU-b"}),
        (None, True, {"GPU-a"}),
        ("0", False, {"GPU-b"}),
        ("0,1", True, {"GPU-a", "GPU-b"}),
        ("GPU-a,9,GPU-b", False, {"GPU-a"}),
        ("2", True, {"MIG-x"}),
        ("MIG-y", False, {"MIG-y"}),
        *((none, True, set()) for none in ("", "-1", "GPU-", "0,0", "NoDevFiles")),
    ],
)
def test_where_a_run_is_expected(devices, by_bus, expected):
    assert Visibility(devices, by_bus).expected(CARDS) == expected


def test_a_divided_card_stands_for_its_first_instance_and_an_empty_one_is_passed_over():
    assert Visibility().expected([SharedCard(0, "GPU-e", instances={}), CARDS[2]]) == {"MIG-x"}


def room(tenants, used, *, managed=0, readings=READINGS, without=None, parked=False, **more):
    """`tenants` gives each one's cap and what it holds, in MiB."""
    limits = {
        name: resolve([("api", Limits(memory=f"{cap}Mi", **more))] if cap else [], ANY_CARD)
        for name, (cap, _) in tenants.items()
    }
    registry = SimpleNamespace(
        cards_changed=lambda: None,
        tenants={name: Tenant(id=name, name=name, cgroup=None) for name in tenants},
        limits=lambda name, _: limits[name],
        runs=list,
        budget=lambda _: None,
        is_protected=lambda _: False,
        revision=0,
    )
    sharing = CardSharing(None, {}, GpuConfig(GpuSettings(), []), registry, None, dry_run=False)
    sharing.meet(0, "GPU-a")
    sharing.is_parked = lambda *_: parked
    holders = {
        name: [Holder(Process(1, 0), held and held * MIB, False)]
        for name, (_, held) in tenants.items()
    }
    for _ in range(readings):
        card = Identity("GPU-a", "", 0)
        sharing.review(card, holders, CARD * MIB, used * MIB, lambda *_: managed * MIB, None)
    return sharing.room(sharing.cards["GPU-a"], without=without, afresh=False)


FREE = {
    "under its cap": (12000, {"a": (4000, 1000)}, 1000, {}),
    "over its cap": (10000, {"a": (4000, 6000), "b": (None, 0)}, 6000, {}),
    "unattributed": (9000, {"a": (4000, 1000)}, 4000, {}),
    "being freed": (16000, {}, 9000, {"readings": 2}),
    "the driver's own": (8000, {"a": (8000, 8010), "xorg": (None, 4)}, 8030, {}),
    "managed": (12000, {"a": (4000, 1000)}, 4000, {"managed": 3000}),
    "sizes unknown": (11000, {"a": (4000, None)}, 5000, {}),
}


@pytest.mark.parametrize("case", FREE)
def test_free_memory(case):
    free, tenants, used, options = FREE[case]
    assert room(tenants, used, **options).free("memory") == free * MIB


def test_a_tenant_may_be_capped_at_what_it_holds_though_nothing_is_free():
    full = room({"a": (None, 7000), "b": (None, 5000), "c": (8000, 1000)}, 13000, without="a")
    assert full.lacks(Booking(1, 0, 7000 * MIB), Booking()) == []
    assert full.lacks(Booking(1, 0, 7001 * MIB), Booking()) == ["memory"]


@pytest.mark.parametrize(
    ("held", "options", "booked"),
    [
        (518, {}, 768),
        (518, {"parked": True}, 518),
        (2000, {"parked": True}, 2000),
        (None, {"parked": True}, 768),
        (518, {"parked": True, "memory_request": "1Gi"}, 1024),
    ],
)
def test_a_tenant_that_is_swapped_out_books_what_it_left_behind(held, options, booked):
    found = room({"a": (4000, held)}, held or 0, swap=True, **options).booked
    assert found == Booking(1, 0, booked * MIB, (4000 - booked) * MIB)
