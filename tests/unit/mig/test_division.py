"""One control step for each instance, with no driver."""

from gpuwarden.control.tuning import Tuning
from gpuwarden.host.procfs import Process
from gpuwarden.model.entitlement import Entitlement
from gpuwarden.model.gpu import Instance
from gpuwarden.model.plan import Mode
from gpuwarden.model.sample import Presence, Sample
from gpuwarden.node.holders import Holder
from gpuwarden.node.instances import whole_for, whole_on_arrival
from gpuwarden.node.mig_control import MigControl

A, B = Instance((1, 0), "MIG-a", None, 2000), Instance((2, 0), "MIG-b", None, 500)


def on(*instances, pid=1):
    return Holder(Process(pid, 0), 0, untouchable=False, instances=instances)


def decide(division, **tenants):
    """Each tenant is its entitlement, and the instances that its one gated process is on."""
    presences = {
        name: Presence(entitlement, frozenset({1})) for name, (entitlement, *_) in tenants.items()
    }
    holders = {name: [on(*instances)] for name, (_, *instances) in tenants.items()}
    return division.step(Sample(0.0, None, presences), holders, Tuning(), forget=True).decisions


def test_tenants_compete_only_within_their_instance():
    a, b, c = decide(
        MigControl(), a=(Entitlement(0.2), A), b=(Entitlement(0.7), A), c=(Entitlement(0.7), B)
    ).values()
    assert [each.instance for each in (a, b, c)] == [A.ids, A.ids, B.ids]
    assert (b.target, c.target) == (0.7, 0.7)


def test_a_limit_on_one_instance_does_not_draw_in_the_tenants_of_another():
    free = Entitlement(has_limits=False)
    decisions = decide(MigControl(), a=(Entitlement(0.3), A), b=(free, A), c=(free, B))
    assert [each.mode for each in decisions.values()] == [Mode.GATE, Mode.GATE, Mode.NONE]


def test_a_tenant_on_two_instances_keeps_its_share_and_competes_on_neither():
    decisions = decide(MigControl(), a=(Entitlement(0.3), A, B), b=(Entitlement(0.5), B))
    assert (decisions["a"].target, decisions["a"].instance) == (0.3, None)
    assert decisions["b"].instance == B.ids


def test_one_process_without_the_shim_costs_a_tenant_its_gate():
    sample = Sample(0.0, None, {"a": Presence(Entitlement(0.3), frozenset({1}), frozenset({2}))})
    plan = MigControl().step(sample, {"a": [on(A), on(A, pid=2)]}, Tuning(), forget=True)
    decision = plan.decisions["a"]
    assert (decision.mode, decision.pause.duty, decision.usage) == (Mode.PAUSE, 0.3, None)


def test_what_a_percentage_is_of():
    sibling, unknown = Instance((1, 1), "MIG-c", None, 2000), Instance((3, 0))
    assert whole_for([on(A), on(sibling)], 9000) == 2000
    assert whole_for([on(A, B)], 9000) == 2500
    assert whole_for([on(A, unknown)], 9000) is None
    assert [whole_on_arrival([A, B], named) for named in ((), ("MIG-a",))] == [500, 2000]
