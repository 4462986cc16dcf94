"""Control of a card that MIG divides: one step for each instance, joined into one plan."""

from collections.abc import Sequence
from dataclasses import replace

from gpuwarden.control.sampler_phase import SAMPLER_PERIOD
from gpuwarden.control.state import State
from gpuwarden.control.step import step
from gpuwarden.control.tuning import Tuning
from gpuwarden.model.gpu import InstanceIds
from gpuwarden.model.plan import Decision, Plan, Spent
from gpuwarden.model.sample import Presence, Sample, Window
from gpuwarden.node.holders import Holder, Holders
from gpuwarden.node.instances import by_instance

SHORTEST_WINDOW = 0.01  # a rate over less would be mostly the jitter of reading the counters


class MigControl:
    def __init__(self) -> None:
        self._states: dict[InstanceIds, State] = {}

    def step(self, sample: Sample, holders: Holders, tuning: Tuning, *, forget: bool) -> Plan:
        """`sample` is that of the whole card."""
        groups = {
            ids: {name: _presence(sample.tenants[name], held) for name, held in group.items()}
            for ids, group in by_instance(holders).items()
        }
        states, plans = {}, {}
        # An empty instance is stepped too, as it remembers tenants of short-lived processes.
        for ids in sorted(groups.keys() | self._states.keys()):
            state, tenants = self._states.get(ids, State()), groups.get(ids, {})
            since = SAMPLER_PERIOD if state.sampled_at is None else sample.now - state.sampled_at
            window = Window(max(since, SHORTEST_WINDOW), {})
            own = Sample(sample.now, window, tenants, turn_seconds=sample.turn_seconds)
            states[ids], plans[ids] = step(state, own, tuning)
        if forget:
            self._states = {ids: s for ids, s in states.items() if s.tenants or s.absent}
        return _joined(plans)


def _joined(plans: dict[InstanceIds, Plan]) -> Plan:
    """A tenant has one gate on the card, so one on several instances competes on none of them."""
    decisions: dict[str, Decision] = {}
    spent: dict[str, Spent] = {}
    for ids, plan in plans.items():
        spent |= plan.spent
        for name, decision in plan.decisions.items():
            if other := decisions.get(name):
                decisions[name] = replace(min(other, decision, key=_strictness), instance=None)
            else:
                decisions[name] = replace(decision, instance=ids)
    people = frozenset(uid for plan in plans.values() for uid in plan.people)
    return Plan(any(plan.is_scheduled for plan in plans.values()), None, decisions, spent, people)


def _presence(on_card: Presence, held: Sequence[Holder]) -> Presence:
    """With no samples, a process that lacks the shim can never be seen to be idle."""
    pids = frozenset(holder.process.pid for holder in held)
    unseen = any(h.process.pid in on_card.ungated and not h.untouchable for h in held)
    gated = frozenset() if unseen else on_card.gated & pids
    return replace(on_card, gated=gated, ungated=pids - gated, uncredited=True)


def _strictness(decision: Decision) -> tuple[float, float]:
    return decision.pause.duty if decision.pause else 1.0, decision.target or 2.0
