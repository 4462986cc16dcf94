"""Whether a caller may have a run of its own."""

from gpuwarden.discovery.slurm import job_of
from gpuwarden.errors import ConflictError, ForbiddenError
from gpuwarden.host.procfs import Process
from gpuwarden.model.owner import Owner
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.limited_caller import BINDING_KEYS, refuse_limited_caller
from gpuwarden.node.privacy import mention
from gpuwarden.node.services import Services

MOST_RUNS_EACH = 256


def tenant_to_join(
    services: Services, process: Process, owner: Owner, *, picks: bool
) -> tuple[Tenant, str] | None:
    """The tenant that the command must stay in, and why. A new run would escape its limits."""
    registry = services.registry
    around = registry.identify(process)
    budget = registry.budget(owner)
    if budget is None and not (owner.uid and registry.operator.people.has_self_service):
        refuse_limited_caller(services, process)  # Even root.
    is_another = bool(around.owner and around.owner.key != owner.key)
    is_bound = _has_own_limits(services, around) or (is_another and registry.budget(around.owner))
    # Its cards are numbered in its own way, and it may be unable to open any other.
    was_given_cards = around.container or job_of(around.cgroup or "/")
    name = mention(around, registry).removeprefix("tenant ") if is_another else repr(around.name)
    if registry.is_protected(around):
        return None
    if (around.run and around.run.picked) or (was_given_cards and picks):
        what = "cards and limits"
    elif is_bound and picks:
        raise ForbiddenError(
            f"no card can be picked inside limited tenant {name}; "
            "leave out --gpus and --wait, or call from outside it"
        )
    elif is_bound:
        what = "limits"
    else:
        return None
    notice = f"running as part of tenant {name}, whose {what} apply in place of any asked"
    return registry.enrol(process), notice


def _has_own_limits(services: Services, tenant: Tenant) -> bool:
    """Beyond the default and the budget, which a new run gets too. Unread ones count."""
    registry, sharing = services.registry, services.sharing
    if (tenant.run or tenant.container) and any(
        sharing.settings(uuid).equal_slice for uuid in sharing.cards
    ):
        return True
    return any(
        limits is None
        or (source not in ("default", "user") and BINDING_KEYS & limits.given().keys())
        for gpu in (None, *tenant.gpus_with_own_limits)
        for source, limits in registry.operator.layers(tenant, gpu)
    )


def check_number(services: Services, owner: Owner) -> None:
    """So that one user cannot take all the tenants that a node can have."""
    registry = services.registry
    if not (owner.uid and (registry.budget(owner) or registry.operator.people.has_self_service)):
        return
    own = [run for run in registry.runs() if run.owner and run.owner.key == owner.key]
    if len(own) >= MOST_RUNS_EACH:
        raise ConflictError(f"you already have {MOST_RUNS_EACH} runs; end some first")
