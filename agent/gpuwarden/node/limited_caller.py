"""Whether a caller is inside a tenant whose limits it could lift or leave behind."""

from gpuwarden.errors import ForbiddenError
from gpuwarden.host.procfs import Process
from gpuwarden.model.keys import KEYS
from gpuwarden.node.services import Services

# These only say how a limit is enforced, and by themselves hold nobody to anything.
BINDING_KEYS = KEYS.keys() - {"on_overrun", "grace_seconds", "on_idle"}


def refuse_limited_caller(services: Services, caller: Process | None) -> None:
    """Being in the API's group must not let a tenant lift its own limits."""
    if caller is None:
        raise ForbiddenError("the caller cannot be identified; call from the host, or as root")
    registry = services.registry
    tenant = registry.identify(caller)
    sharing = services.sharing
    sliced = any(sharing.settings(uuid).equal_slice for uuid in sharing.cards)
    on_slices = sliced and (tenant.run or tenant.container) and not registry.is_protected(tenant)
    for gpu in (None, *tenant.gpus_with_own_limits):
        limits = registry.limits_if(tenant, gpu)
        # The default and budgets cover operators' own shells too, so they make no tenant.
        own = (limits.sources.get(key) not in (None, "default", "user") for key in BINDING_KEYS)
        if on_slices or any(own) or registry.operator.awaits_shards(tenant):
            raise ForbiddenError(
                f"the caller is inside limited tenant {tenant.name!r}; call from outside it"
            )
