"""Puts a tenant's time under its owner's budget."""

from dataclasses import replace

from gpuwarden.model.budget import Budget
from gpuwarden.model.entitlement import Entitlement, Group, Policy
from gpuwarden.model.gpu_settings import EffectiveGpuSettings
from gpuwarden.model.limits import EffectiveLimits
from gpuwarden.model.owner import Owner
from gpuwarden.model.precedence import resolve


def in_group(
    limits: EffectiveLimits, owner: Owner | None, budget: Budget | None, card: EffectiveGpuSettings
) -> EffectiveLimits:
    if budget is None or owner is None or owner.uid is None:
        return limits
    person = resolve([("user", budget.pooled)], card).entitlement
    return replace(limits, entitlement=_member(limits.entitlement, owner.uid, person))


def _member(own: Entitlement, uid: int, person: Entitlement) -> Entitlement:
    if person.policy is Policy.OFF:
        if not own.has_time_limit:
            return replace(own, policy=Policy.OFF)
        person = Entitlement()  # A job that asks to be held still gets ahead of nobody.
    elif own.policy is Policy.OFF:  # That lifts its own limits, and not its owner's.
        own = Entitlement(policy=person.policy, has_limits=False)
    return replace(own, group=Group(uid, person))
