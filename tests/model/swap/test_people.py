"""People take turns on a card, whatever the number and the terms of their jobs."""

import pytest

from gpuwarden.discovery.registry import ANY_CARD
from gpuwarden.model.budget import Budget
from gpuwarden.model.groups import in_group
from gpuwarden.model.limits import Limits
from gpuwarden.model.owner import Owner
from gpuwarden.model.precedence import resolve
from gpuwarden.model.tenant import Tenant
from memory.model_swap import ModelNode

ANN, BEN = 1001, 1002


@pytest.fixture
def node():
    with ModelNode(cards=1) as made:
        yield made


def start(node, name, uid, gib, *, busy=True, budget=None, **own):
    limits = resolve([("run", Limits(swap=True, **own))], ANY_CARD)
    owner = Owner(uid=uid, name=str(uid))
    node.limits[name] = in_group(limits, owner, Budget(**budget or {}), ANY_CARD)
    node.services.registry.tenants[name] = Tenant(id=name, name=name, cgroup=None)
    node.services.registry.revision += 1
    return node.start(name, gib, busy=busy)


@pytest.mark.parametrize(
    ("jobs", "budget", "due"),
    [
        ([{}] * 4, {}, 0.5),
        ([{"priority": "high", "weight": 9}], {}, 0.5),
        ([{"priority": "high"}, {}], {}, 0.5),
        ([{}] * 2, {"weight": 3}, 0.75),
    ],
    ids=str,
)
def test_only_budgets_divide_the_turns(node, jobs, budget, due):
    anns = [start(node, f"ann-{n}", ANN, 42, budget=budget, **own) for n, own in enumerate(jobs)]
    ben = start(node, "ben", BEN, 42)
    node.run(300)
    ann = sum(each.worked for each in anns)
    assert ann / (ann + ben.worked) == pytest.approx(due, abs=0.07)
    assert all(each.worked and not each.failures for each in anns)


def test_a_jobs_priority_chooses_only_which_of_its_owners_leaves(node):
    high = start(node, "high", ANN, 20, busy=False, priority="high")
    bens = start(node, "bens", BEN, 20, busy=False, priority="low")
    plain = start(node, "plain", ANN, 20, busy=False)
    node.start("new", 30, settle=1.5)
    assert plain.swapped and not (high.moved or bens.moved)
