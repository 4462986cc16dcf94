"""The part of a step that decides who takes part in sharing, and sets each one's target."""

from gpuwarden.control import mps
from gpuwarden.control.allocator import Bid, allocate
from gpuwarden.control.loops import PauseLoop
from gpuwarden.control.state import State, TenantState, gate_holds
from gpuwarden.model.entitlement import Entitlement, Policy
from gpuwarden.model.record import replace
from gpuwarden.model.sample import Sample


def set_targets(state: State, sample: Sample) -> State:
    entitlements = [presence.entitlement for presence in sample.tenants.values()]
    is_scheduled = any(each.has_time_limit for each in entitlements)
    is_contested = is_scheduled and any(each.contests for each in entitlements)
    bids, unsampled = {}, mps.unsampled(sample)
    for name, presence in sample.tenants.items():
        tenant, entitlement = state.tenants[name], presence.entitlement
        if gate_holds(tenant, presence, sample.now):
            takes_part = is_scheduled
        else:  # With no samples, only a share could tell how much to pause it.
            by_default = is_contested and entitlement.has_limits and name not in unsampled
            takes_part = by_default or entitlement.share is not None
        if takes_part and entitlement.policy is not Policy.OFF:
            bids[name] = Bid(entitlement, tenant.wanted)
    targets = allocate(bids)
    tenants = {
        name: _retarget(tenant, sample.tenants[name].entitlement, targets.get(name))
        for name, tenant in state.tenants.items()
    }
    return replace(state, tenants=tenants, is_scheduled=is_scheduled)


def _retarget(tenant: TenantState, entitlement: Entitlement, target: float | None) -> TenantState:
    """The gate's trim is about the load, and carries over. A debt was against the old target."""
    old = tenant.target
    if (entitlement, target) == (tenant.entitlement, old):
        return tenant
    if entitlement.share != tenant.entitlement.share or not (old and target) or target > 2 * old:
        pause, trust = PauseLoop(idle=tenant.pause.idle), replace(tenant.trust, excess=0.0)
        tenant = replace(tenant, pause=pause, trust=trust, watched_for=0.0)
    return replace(tenant, entitlement=entitlement, target=target)
