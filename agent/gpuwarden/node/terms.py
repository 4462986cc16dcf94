"""Turns an entitlement into the terms of the scheduler's rows, and of a shim that stands in."""

from gpuwarden.control.pid import clamp
from gpuwarden.enforce.rows import GroupTerms, Terms
from gpuwarden.model.entitlement import Entitlement, Policy
from gpuwarden.model.plan import Decision, Pause, Plan

# A switch between tenants costs the card some 0.3 ms. A small share has the shorter turns, since it
# must wait for long after each.
SHORTEST_QUANTUM, LONGEST_QUANTUM = 0.02, 0.05


def needs_fences(entitlement: Entitlement, plan: Plan) -> bool:
    """A person's new job has them from its first launch, if anyone else has lately been here."""
    group = entitlement.group
    if entitlement.has_time_limit or (
        group and (entitlement.bound < 1 or plan.people - {group.uid})
    ):
        return True
    return plan.is_scheduled and entitlement.policy is not Policy.OFF


def gate_terms(
    entitlement: Entitlement, decision: Decision, domain: int | None, turn: float | None
) -> Terms:
    """With no `domain` it competes with nobody. `turn` is the card's quantum, if that is set."""
    return Terms(
        domain,
        entitlement.guarantee,
        entitlement.bound if domain is None else entitlement.most,
        entitlement.weight or 1,
        entitlement.priority.rank,
        turn or _quantum(min(entitlement.most, entitlement.top.most / decision.group_size)),
        decision.scales,
        group=_group_terms(entitlement, domain, turn),
    )


def pause_terms(
    entitlement: Entitlement, target: float, pause: Pause, domain: int | None, turn: float | None
) -> Terms:
    return Terms(
        domain,
        min(entitlement.guarantee, pause.limit),
        min(pause.limit, entitlement.bound) if domain is None else pause.limit,
        entitlement.weight or 1,
        entitlement.priority.rank,
        pause.period * min(target, pause.limit),
        scales=(target / pause.turn, 1.0),
        gain=pause.duty / pause.turn,
        rest=pause.rest,
        group=_group_terms(entitlement, domain, turn),
    )


def shim_terms(entitlement: Entitlement, decision: Decision) -> Entitlement:
    """A shim sees no siblings, so without a scheduler it keeps to an equal part of the budget.

    Its streams get its owner's priority, since under MPS theirs counts against other people.
    """
    if not entitlement.group:
        return entitlement
    person = entitlement.top
    if budget := person.guarantee or person.ceiling:
        part = budget / decision.group_size
        if part < (entitlement.guarantee or entitlement.ceiling or 1):
            return Entitlement(ceiling=part, priority=person.priority)
    return Entitlement(entitlement.share, ceiling=entitlement.ceiling, priority=person.priority)


def _group_terms(
    entitlement: Entitlement, domain: int | None, turn: float | None
) -> GroupTerms | None:
    if entitlement.group is None or domain is None:
        return None
    person = entitlement.top
    return GroupTerms(
        entitlement.group.uid + 1,
        person.guarantee,
        person.most,
        person.weight or 1,
        person.priority.rank,
        turn or _quantum(person.most),
    )


def _quantum(most: float) -> float:
    return clamp(2 * most * LONGEST_QUANTUM, SHORTEST_QUANTUM, LONGEST_QUANTUM)
