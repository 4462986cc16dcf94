"""The part of a step that decides who takes part in sharing, and sets each one's target."""

from collections.abc import Set

from gpuwarden.control import mps
from gpuwarden.control.allocator import Bid, allocate_by_group
from gpuwarden.control.loops import PauseLoop
from gpuwarden.control.state import State, TenantState, gate_holds, is_at_work, mode_of
from gpuwarden.model.entitlement import Entitlement, Group, Policy
from gpuwarden.model.record import replace
from gpuwarden.model.sample import Sample

# For so long after a neighbour's last work a person is still paused for it, so that the gaps
# between its steps do not make the pause start afresh.
RIVAL_FOR = 5.0


def set_targets(state: State, sample: Sample) -> State:
    # With those that have left, or a person's short jobs would each find the card unscheduled.
    lately = [each.entitlement for each in sample.tenants.values()]
    lately += [tenant.entitlement for _, tenant in state.absent.values()]
    people = frozenset(each.group.uid for each in lately if each.group)
    is_scheduled = _is_scheduled(sample, people)
    unsampled = mps.unsampled(sample)
    gated = {n for n, p in sample.tenants.items() if gate_holds(state.tenants[n], p, sample.now)}
    names = (gated if is_scheduled else set()) | _paused(sample, gated, unsampled, is_scheduled)
    names = {name for name in names if sample.tenants[name].entitlement.policy is not Policy.OFF}
    # Nothing tells when these are idle, so they are taken to want all that they can get.
    unseen = {name for name in unsampled - gated if sample.tenants[name].entitlement.group}
    if people:
        names |= _held_for_budget(state, sample, names, unseen)
    bids = {
        name: Bid(presence.entitlement, 1.0 if name in unseen else state.tenants[name].wanted)
        for name, presence in sample.tenants.items()
        if name in names
    }
    targets, budgets = allocate_by_group(bids)
    tenants = {
        name: _retarget(tenant, sample.tenants[name].entitlement, targets.get(name))
        for name, tenant in state.tenants.items()
    }
    return replace(
        state, tenants=tenants, is_scheduled=is_scheduled, people=people, budgets=budgets
    )


def _is_scheduled(sample: Sample, people: Set[int]) -> bool:
    """A person with no cap and no neighbour that could take part needs no scheduler."""
    for presence in sample.tenants.values():
        each = presence.entitlement
        if each.has_time_limit or (each.group and each.top.most < 1):
            return True
        can_be_held = each.policy is not Policy.OFF and (presence.gated or each.has_limits)
        if people and can_be_held and not each.group:
            return True
    return len(people) > 1


def _paused(sample: Sample, gated: Set[str], unsampled: Set[str], is_scheduled: bool) -> set[str]:
    """Those with no gate that are paused for limits of their own."""
    entitlements = {name: presence.entitlement for name, presence in sample.tenants.items()}
    limited = {each.group for each in entitlements.values() if each.has_time_limit}
    # The groups within which time is contested, and None for the top, where every group contests.
    contested = {each.group for each in entitlements.values() if each.contests} & limited
    if is_scheduled and any(each.group or each.contests for each in entitlements.values()):
        contested.add(None)
    return {
        name
        for name, each in entitlements.items()
        if name not in gated
        # With no samples, only a share could tell how much to pause it.
        if each.share is not None
        or (each.group in contested and each.has_limits and name not in unsampled)
    }


def _held_for_budget(state: State, sample: Sample, others: Set[str], unseen: Set[str]) -> set[str]:
    """The tenants of each person who has a cap, or a neighbour at work that takes part too."""
    at_work: set[Group | None] = set()
    for name, presence in sample.tenants.items():
        tenant, group = state.tenants[name], presence.entitlement.group
        if (group or name in others) and (
            name in unseen
            or sample.now - max(tenant.active_at, tenant.held_at) < RIVAL_FOR
            or is_at_work(tenant, mode_of(tenant, presence, sample.now), sample)
        ):
            at_work.add(group)
    return {
        name
        for name, presence in sample.tenants.items()
        if (group := presence.entitlement.group)
        if group.entitlement.most < 1 or len(at_work) > (group in at_work)
    }


def _retarget(tenant: TenantState, entitlement: Entitlement, target: float | None) -> TenantState:
    """The gate's trim is about the load, and carries over. A debt was against the old target."""
    old = tenant.target
    if (entitlement, target) == (tenant.entitlement, old):
        return tenant
    if entitlement.share != tenant.entitlement.share or not (old and target) or target > 2 * old:
        pause, trust = PauseLoop(idle=tenant.pause.idle), replace(tenant.trust, excess=0.0)
        tenant = replace(tenant, pause=pause, trust=trust, watched_for=0.0)
    return replace(tenant, entitlement=entitlement, target=target)
