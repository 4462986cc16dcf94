"""Why a tenant is treated as it is on a GPU, in plain words."""

from gpuwarden.model.entitlement import Entitlement, Policy
from gpuwarden.model.limits import EffectiveLimits
from gpuwarden.model.plan import Decision, Finding, Mode
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.card import Card
from gpuwarden.node.holders import Holder
from gpuwarden.node.instances import instances_of
from gpuwarden.node.outsiders import REMEDY, names_of, outsiders_beside
from gpuwarden.node.services import Services
from gpuwarden.node.swap.views import TenantSwap
from gpuwarden.text import mebibytes

NOTICEABLE = 0.02
MOST_PIDS = 3
SPANS = "on several MIG instances, which count together against one share and one cap"
UNSTOPPABLE = {Finding.ENDLESS_KERNEL, Finding.BUSY_WHILE_STOPPED}
REMARKS = {
    Finding.NO_SHIM: "a process has no shim",
    Finding.NO_FENCES: "the driver gives its gate no fences",
    Finding.EVADES_GATE: "it got past the gate",
    Finding.EVADES_SIGNALS: "signals did not hold it",
    Finding.BUSY_WHILE_STOPPED: "its kernels outlast stops, so it may exceed its share",
    Finding.ENDLESS_KERNEL: "a kernel of its has run for over a second, and cannot be stopped",
    Finding.NO_SAMPLES: "NVML gives no samples, so the share is not being checked",
    Finding.OWN_ACCOUNTING: "under MPS, so its usage is its gate's own count",
    Finding.GIVES_WAY: "giving way to a tenant of higher priority",
    Finding.CANNOT_GIVE_WAY: "cannot give way to a higher tenant: one of the two has no gate",
}
MIG_REMARKS = REMARKS | {
    Finding.NO_SAMPLES: "MIG hides its usage, so it is paused by wall time, and not checked",
    Finding.OWN_ACCOUNTING: "under MIG, so its usage is its gate's own count",
}


def share_in_words(entitlement: Entitlement, decision: Decision) -> str:
    """For a tenant that is enforced, and that gets at least what it was promised."""
    share, ceiling, target = entitlement.share, entitlement.ceiling, decision.target
    if share is not None and entitlement.policy is Policy.STRICT:
        if Finding.ENDLESS_KERNEL in decision.findings and (decision.usage or 0) > share:
            return "over its share"
        return "held to its share" if decision.throttled else "within its share"
    if decision.throttled and ceiling and target and target > ceiling - NOTICEABLE / 4:
        return "held to its ceiling"
    if share is not None:
        if (decision.usage or 0) > share + NOTICEABLE:
            return "borrowing idle time beyond its share"
        return (
            "held to its share while others are busy" if decision.throttled else "within its share"
        )
    if entitlement.weight is not None:
        return "held to its part by weight" if decision.throttled else "within its part by weight"
    if decision.throttled:
        return "held to the time that other tenants leave"
    if entitlement.group and entitlement.top.most < (ceiling or 1):
        return "within its owner's budget"
    return "within its ceiling" if ceiling else "no limit on its share"


def budget_in_words(decision: Decision) -> str | None:
    if decision.budget is None:
        return None
    gives = f"{round(100 * decision.budget)} % of the GPU"
    among = f" between {decision.group_size} tenants" if decision.group_size > 1 else ""
    return f"held by its owner's budget, which now gives {gives}{among}"


def reasons_for(
    tenant: Tenant,
    card: Card,
    uuid: str,
    decision: Decision,
    used: int | None,
    swap: TenantSwap | None,
    services: Services,
) -> list[str]:
    if services.registry.is_protected(tenant):
        return ["never limited: it is the root cgroup or holds the agent"]
    limits = services.registry.limits(tenant.id, uuid)
    reasons = [f"waiting for {swap.waits_for}"] if swap and swap.waits_for else []
    reasons.append(_compute(tenant, card, uuid, decision, services))
    missing_shims = _missing_shims(card.holders[tenant.id])
    if findings := decision.findings:
        remarks = REMARKS if card.instances is None else MIG_REMARKS
        if missing_shims:
            findings -= {Finding.NO_SHIM}
        reasons += [remark for finding, remark in remarks.items() if finding in findings]
    if Finding.PRIORITY_UNMET in findings:
        reasons.append(f"priority not met: {_crowd(tenant, card, uuid, decision, services)}")
    if len(instances_of(card.holders[tenant.id])) > 1:
        reasons.append(SPANS)
    if tenant.container and not tenant.container.is_read:
        reasons.append(f"its own limits are unknown until {tenant.container.runtime} answers")
    for holder in card.holders[tenant.id]:
        if obstacle := services.pauser.obstacles.get(holder.process):
            reasons.append(f"pid {holder.process.pid} cannot be paused: {obstacle}")
    reasons += missing_shims + _memory(tenant, card, limits, used, services)
    if swap and swap.swapped:
        reasons.append("swapped out")
    if swap and swap.obstacle:
        reasons.append(f"did not swap out, since {swap.obstacle}")
    if limits.swap and not services.dry_run:
        reasons += _cannot_swap(tenant, card, services)
    return reasons


def _cannot_swap(tenant: Tenant, card: Card, services: Services) -> list[str]:
    if card.instances is not None:
        return ["swap does nothing on a MIG card"]
    processes = (holder.process for holder in card.holders[tenant.id])
    pids = [each.pid for each in processes if not services.shim_server.is_gated(each, tenant.id)]
    return [f"{_pids_in_words(pids)} cannot swap without the shim"] if pids else []


def _missing_shims(held: list[Holder]) -> list[str]:
    pids: dict[str, list[int]] = {}
    for holder in held:
        if holder.why_no_shim:
            pids.setdefault(holder.why_no_shim, []).append(holder.process.pid)
    return [f"no shim holds {_pids_in_words(each)}, since {why}" for why, each in pids.items()]


def _pids_in_words(pids: list[int]) -> str:
    more = f" and {len(pids) - MOST_PIDS} more" if len(pids) > MOST_PIDS else ""
    return f"pid {', '.join(map(str, sorted(pids)[:MOST_PIDS]))}{more}"


def _compute(tenant: Tenant, card: Card, uuid: str, decision: Decision, services: Services) -> str:
    entitlement, limits = (
        services.sharing.entitlement(tenant.id, uuid),
        services.registry.limits(tenant.id, uuid),
    )
    if entitlement.group and decision.mode is Mode.NONE and not entitlement.has_time_limit:
        return "no limit on its share"
    if not (entitlement.share or limits.share or limits.weight or limits.ceiling):
        if decision.mode is Mode.NONE:
            return "no limit on its share"
    elif services.dry_run:
        return "dry run"
    elif entitlement.policy is Policy.OFF:
        return "its time is not limited: the policy is off"
    elif all(holder.untouchable for holder in card.holders[tenant.id]):
        return "never limited: a system process"
    if any(holder.process in services.pauser.obstacles for holder in card.holders[tenant.id]):
        return "its share is not enforced"
    if decision.mode is Mode.NONE:
        return "its time is not limited: it has no gate, and no share to be paused to"
    if Finding.CROWDED_OUT in decision.findings:
        return f"share not met: {_crowd(tenant, card, uuid, decision, services)}"
    return budget_in_words(decision) or share_in_words(entitlement, decision)


def _memory(
    tenant: Tenant, card: Card, limits: EffectiveLimits, used: int | None, services: Services
) -> list[str]:
    cap = limits.memory_cap(card.memory_for(tenant.id))
    if not limits.memory or (cap and used is not None and used <= cap):
        return []
    held = card.holders[tenant.id]
    refused = not services.dry_run and all(
        services.shim_server.is_gated(h.process, tenant.id) for h in held
    )
    if cap is None:
        return ["memory is not capped: the card's size is unknown"]
    if cap and used is None:
        unseen = "only its shim caps memory" if refused else "memory is not capped"
        return [f"{unseen}: NVML does not report its use"]
    if cap and used and used > cap:
        over = "over its memory cap" + (", so allocations are refused" if refused else "")
        peak = card.draining_from(tenant.id)
        return [over, f"draining from {mebibytes(peak)}"] if peak else [over]
    return []


def _crowd(tenant: Tenant, card: Card, uuid: str, decision: Decision, services: Services) -> str:
    busy = {
        name: each
        for name, each in card.plan.decisions.items()
        if (each.usage or 0) > NOTICEABLE and each.instance == decision.instance
    }
    if endless := [n for n, each in busy.items() if each.findings & UNSTOPPABLE and n != tenant.id]:
        return f"a kernel that cannot be stopped fills the GPU ({names_of(endless, services)})"
    if names := names_of(outsiders_beside(decision, card.plan.decisions), services):
        return f"a busy tenant takes no part in sharing ({names}); {REMEDY}"
    sharing = (busy.keys() | {tenant.id}) & services.registry.tenants.keys()
    entitlements = {name: services.sharing.entitlement(name, uuid) for name in sharing}
    shares = {each.group or name: each.top.share or 0 for name, each in entitlements.items()}
    total = round(100 * sum(shares.values()))
    if total > 100:
        return f"the busy tenants' shares add up to {total}"
    return "other work overlaps or delays its turns"
