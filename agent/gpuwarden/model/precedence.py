"""Which of a tenant's sources of limits wins. Each source has already been read into `Limits`."""

from collections.abc import Sequence
from typing import Any

from gpuwarden.model.budget import Budget
from gpuwarden.model.entitlement import Entitlement, Policy, Priority
from gpuwarden.model.gpu_settings import EffectiveGpuSettings
from gpuwarden.model.keys import LimitValues
from gpuwarden.model.limits import EffectiveLimits, Limits, Source
from gpuwarden.model.tenant import Tenant

Layer = tuple[Source, Limits | None]
"""What a source says, or None while it cannot be read."""

_ON_TIME = ("cores", "weight", "ceiling", "priority")
_OPERATORS = ("slurm", "config", "api")
# The least that can be given. All the room on a card that a pod was not granted may be others'.
_ASTRAY = Limits(cores=1, policy="strict", memory="1Mi", extra_managed_memory="1Mi", swap=False)


def layers_of(
    tenant: Tenant,
    gpu: str | None,
    default: Limits,
    budget: Budget | None,
    rule: Limits | None,
    *,
    rule_is_sure: bool,
) -> list[Layer]:
    """A tenant's sources on one GPU, from the weakest to the strongest."""
    layers: list[Layer] = [("default", default)]
    if budget:
        layers.append(("user", budget.for_each_tenant))
    if tenant.run:
        layers.append(("run", tenant.run.limits))
    if container := tenant.container:
        layers.append(("container", container.limits if container.is_read else None))
        if gpu in container.gpu_limits:
            layers.append(("container", container.gpu_limits[gpu]))
        if gpu and container.is_astray(gpu):
            layers.append(("container", _ASTRAY))
    layers.append(("owner", tenant.owner_override))
    if gpu in tenant.owner_gpu_overrides:
        layers.append(("owner", tenant.owner_gpu_overrides[gpu]))
    if rule:
        layers.append(("config", rule))
    if not rule_is_sure:
        layers.append(("config", None))
    layers.append(("api", tenant.override))
    if gpu in tenant.gpu_overrides:
        layers.append(("api", tenant.gpu_overrides[gpu]))
    return layers


def resolve(layers: Sequence[Layer], card: EffectiveGpuSettings) -> EffectiveLimits:
    """Key by key, a later layer beats an earlier one. The comments give the six exceptions."""
    values: dict[str, Any] = {}
    sources: dict[str, Source] = {}
    without_container: dict[str, Any] = {}
    winner, loser, cap_is_sure = "cores", "ceiling", True
    for source, limits in layers:
        if limits is None:
            cap_is_sure = "memory" not in values
            continue
        given = limits.given()
        values |= given
        sources |= dict.fromkeys(given, source)
        without_container |= {} if source == "container" else given
        cap_is_sure |= "memory" in given
        if limits.cores or limits.ceiling:
            winner, loser = ("ceiling", "cores") if limits.ceiling else ("cores", "ceiling")

    # 1. If a ceiling from one source is below the cores from another, the later sets both.
    if values.get("ceiling", 100) < values.get("cores", 100) < 100:
        values[loser], sources[loser] = values[winner], sources[winner]
    # 2. A source that cannot be read may raise the cap, and nothing is killed on an unknown.
    if not cap_is_sure:
        values["on_overrun"] = "warn"
    # 3. A container's own policy cannot undo a limit that it did not set.
    if sources.get("policy") == "container" and _lifts_a_limit(values["policy"], sources):
        del values["policy"], sources["policy"]
        if "policy" in without_container:
            values["policy"], sources["policy"] = without_container["policy"], "default"
    # 4. Nor can its wish to borrow lift an equal slice, or gate a card that is left ungated.
    policy = values.get("policy", card.policy)
    borrows = policy is Policy.ELASTIC and sources.get("policy") == "container"
    if borrows and (card.policy is Policy.OFF or card.equal_slice is not None):
        policy = without_container.get("policy", card.policy)
    # 5. Only memory that was taken with swap on can move, so nothing may turn that off.
    if values.get("on_idle") == "swap":
        values["swap"], sources["swap"] = True, sources["on_idle"]
    # 6. A source that cannot be read may exempt it from being ended for idleness.
    if values.get("on_idle") == "term" and any(limits is None for _, limits in layers):
        values["on_idle"] = "warn"

    entitlement = _entitlement(LimitValues(**values), policy, card.equal_slice)
    return EffectiveLimits(sources, entitlement, **values)


def _lifts_a_limit(policy: Policy, sources: dict[str, Source]) -> bool:
    if policy is Policy.ELASTIC:
        return sources.get("cores", "container") != "container"
    # An opt-out that the operator allows beats the default, but no more than that.
    return policy is Policy.OFF and any(sources.get(key) in _OPERATORS for key in _ON_TIME)


def _entitlement(limits: LimitValues, policy: Policy, equal_slice: float | None) -> Entitlement:
    share = limits.share
    ceiling = None if limits.ceiling in (None, 100) else limits.ceiling / 100
    if equal_slice is not None:
        share = min(equal_slice, share or 1, ceiling or 1)
    given = (share, limits.memory, limits.weight, limits.ceiling, limits.priority)
    return Entitlement(
        share=None if share == 1 else share,
        policy=policy,
        weight=limits.weight,
        ceiling=ceiling,
        priority=limits.priority or Priority.NORMAL,
        has_limits=any(limit is not None for limit in given),
    )
