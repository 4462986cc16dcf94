"""A budget across a resume, and across a loss of stored limits."""

from types import SimpleNamespace as Fake

import pytest

from gpuwarden.enforce.held_limits import HeldLimits
from gpuwarden.model.budget import Budget
from gpuwarden.model.gpu_settings import EffectiveGpuSettings
from gpuwarden.model.groups import in_group
from gpuwarden.model.owner import Owner
from gpuwarden.model.precedence import resolve
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.budgets import MemoryBudget
from gpuwarden.node.holders import Holder
from gpuwarden.node.recovery import _tighter
from gpuwarden.node.suspend.within_budget import why_beyond_budget
from memory.script import MIB, FakeProcess

ADA = Owner(uid=1001, name="ada")


@pytest.mark.parametrize("sibling_is_returning", [False, True])
@pytest.mark.parametrize(
    ("own", "sibling", "why"),
    [
        ({"0": 60}, {"0": 40}, None),
        ({"0": 60}, {"0": 41}, "hold 41 MiB of your budget of 100 MiB"),
        ({"0": 60}, {"1": 1}, "budget of 1 GPU"),
        ({"0": 500, "1": 500}, {}, None),  # Nothing that its owner could do would make room.
        ({}, {"0": 500, "1": 500}, None),  # What was swapped never stopped counting.
    ],
)
def test_a_resume_must_fit_beside_its_owners_other_tenants(own, sibling, why, sibling_is_returning):
    def record(pid, sizes, phase):
        held = {FakeProcess(pid, [], set()): {gpu: mib * MIB for gpu, mib in sizes.items()}}
        return Fake(phase=phase, by=lambda _: held)

    cards = [
        Fake(index=n, identity=Fake(uuid=str(n)), memory_total=None, last_seen={}) for n in (0, 1)
    ]
    records = {"own": record(1, own, "suspended")}
    if sibling_is_returning:
        records["sibling"] = record(2, sibling, "resuming")
    else:
        for gpu, mib in sibling.items():
            holder = Holder(FakeProcess(2, [], set()), mib * MIB, False)
            cards[int(gpu)].last_seen["sibling"] = [holder]
    budget = MemoryBudget(ADA, Budget(memory="100Mi").memory, 1)
    services = Fake(dry_run=False, budgets=Fake(by_tenant={"own": budget, "sibling": budget}))
    found = why_beyond_budget(services, cards, records, "own")
    assert why in found if why else found is None


@pytest.mark.parametrize(
    ("rate", "is_share", "budget", "kept"),
    [
        (0.5, False, Budget(cores=50), {}),
        (0.166667, False, Budget(cores=50), {}),
        (0.3, False, Budget(ceiling=60), {}),
        (0.2, False, Budget(cores=50), {"ceiling": 20}),
        (0.25, True, Budget(cores=50), {"cores": 25}),
        (0.25, False, None, {"ceiling": 25}),
    ],
)
def test_recovery_keeps_no_equal_part_of_a_budget(rate, is_share, budget, kept):
    card = EffectiveGpuSettings({})
    limits = in_group(resolve([], card), ADA, budget, card)
    services = Fake(
        registry=Fake(limits_if=lambda *_: limits), sharing=Fake(settings=lambda _: card)
    )
    tenant, held = Tenant(id="t", name="t", cgroup=None), HeldLimits(None, rate, is_share)
    assert _tighter(Fake(services=services, cards=[]), tenant, "GPU", held).given() == kept
