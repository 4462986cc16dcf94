"""A label that a user writes does not undo what the operator has set for people."""

from types import SimpleNamespace as Stub

import pytest

from gpuwarden.discovery.layouts import places
from gpuwarden.discovery.operator_limits import OperatorLimits
from gpuwarden.discovery.people import People
from gpuwarden.discovery.registry import Registry
from gpuwarden.host.cgroupfs import CgroupMounts
from gpuwarden.model.budget import Budget
from gpuwarden.model.limits import Limits
from gpuwarden.model.owner import Owner
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.containers import Containers
from gpuwarden.node.events import Events
from gpuwarden.node.stored.event_file import StoredEvents

SCOPE = f"libpod-{'a1' * 32}.scope"
ROOTLESS, ROOTS = f"/user.slice/user-51001.slice/{SCOPE}", f"/machine.slice/{SCOPE}"


def adopt(root, cgroup, budget, limited=None, **labels):
    """Returns its limits, and what was said of them. `limited` is where a memory limit is set."""
    (folder := root / cgroup[1:] / "container").mkdir(parents=True)
    for each in (folder.parent, folder):
        most = 8 << 30 if each.name == limited else "max"
        files = {"max": most, "high": "max", "current": 0, "stat": "inactive_file 0"}
        for name, text in files.items():
            (each / f"memory.{name}").write_text(f"{text}\n")
    tenant = Tenant(id="t", name="t", cgroup=cgroup, owner=Owner(uid=51001, name="x"))
    operator = OperatorLimits([], Limits(), People(budget))
    registry = Registry([tenant], list, operator, CgroupMounts(root), root)
    events = Events(StoredEvents())
    containers = Containers(Stub(registry=registry, events=events), root, list, lambda _: None)
    labels = {f"gpuwarden.io/{key}": text for key, text in labels.items()}
    spec = Stub(name="web", labels=labels, environment={}, devices=())
    containers._adopt("t", next(places(cgroup, root)), spec)
    return registry.limits("t", None), [event.kind for event in events.after(0)]


@pytest.mark.parametrize(
    ("cgroup", "budget", "limited", "swaps"),
    [
        (ROOTLESS, Budget(swap=True), None, True),
        (ROOTLESS, Budget(on_idle="swap"), None, True),
        (ROOTLESS, Budget(), None, False),
        (ROOTS, Budget(swap=True), None, False),
        # Swapped memory could take these past their own memory limits.
        (ROOTLESS, Budget(swap=True), SCOPE, False),
        (ROOTLESS, Budget(swap=True), "container", False),
    ],
)
def test_who_may_opt_out_of_swap(tmp_path, cgroup, budget, limited, swaps):
    limits, said = adopt(tmp_path, cgroup, budget, limited, swap="false")
    assert (bool(limits.swap), said) == (swaps, ["limit_ignored"] * swaps)


@pytest.mark.parametrize(
    ("cgroup", "budget", "counts"),
    [(ROOTLESS, Budget(memory="1Gi"), False), (ROOTLESS, None, True), (ROOTS, Budget(), True)],
)
def test_a_label_reserves_nothing_past_a_budget(tmp_path, cgroup, budget, counts):
    limits, said = adopt(tmp_path, cgroup, budget, memory_request="100%", cores="30")
    assert (bool(limits.memory_request), limits.cores) == (counts, 30)
    assert said == ["limit_ignored"] * (not counts)
