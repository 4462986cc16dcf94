"""Tenants' records, such that the earlier release gives each the limits that it has now."""

import asyncio
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from gpuwarden.config import Config
from gpuwarden.discovery.operator_limits import OperatorLimits
from gpuwarden.discovery.registry import ANY_CARD, Registry
from gpuwarden.host import users
from gpuwarden.host.cgroupfs import CgroupMounts
from gpuwarden.host.procfs import Process, find_process
from gpuwarden.install.rollback import shapes
from gpuwarden.model.limits import EffectiveLimits, Limits
from gpuwarden.model.precedence import resolve
from gpuwarden.model.tenant import Tenant

_GPU_LIBRARY = re.compile(rb"/libgpuwarden-|/libcuda\.so")
DIRECTORY_PATIENCE = 10.0
_WARN = Limits(on_overrun="warn")


def gpu_processes() -> Iterator[Process]:
    """Those that use the driver, and those that have the shim for when they do."""
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
            is_one = _GPU_LIBRARY.search((folder / "maps").read_bytes())
            if is_one and (process := find_process(int(folder.name))):
                yield process


def learn_accounts(stored: Iterable[Tenant]) -> None:
    """Until the directory answers, a person has a stand-in budget, which is not their own."""
    uids = {tenant.owner.uid for tenant in stored if tenant.owner and tenant.owner.uid}

    async def wait() -> None:
        await asyncio.gather(*(users.accounts.wait(uid, DIRECTORY_PATIENCE) for uid in uids))

    asyncio.run(wait())


def registry_of(stored: Iterable[Tenant], operator: OperatorLimits, config: Config) -> Registry:
    mounts, run = CgroupMounts.discover(), config.containers.run_folder
    return Registry(stored, lambda _: None, operator, mounts, run)


def limits_of(tenant: Tenant, operator: OperatorLimits, gpu: str | None = None) -> EffectiveLimits:
    return resolve(operator.layers(tenant, gpu), ANY_CARD)


def carried(tenant: Tenant, now: OperatorLimits, earlier: OperatorLimits) -> Tenant:
    """What its owner, its budget or Slurm has set becomes an operator's override."""
    if container := tenant.container:  # The least share on other cards is no limit of its own.
        ungranted = container.model_copy(update={"granted": ()})
        tenant = tenant.model_copy(update={"container": ungranted})
    bare = {"owner_override": Limits(), "owner_gpu_overrides": {}, "shards": None}
    # A memory_request that stayed could forbid the cap that is carried over.
    known = {
        "override": _known(tenant.override),
        "gpu_overrides": {gpu: _known(own) for gpu, own in tenant.gpu_overrides.items()},
    }
    kept = tenant.model_copy(update=bare | known)
    for gpu in (None, *tenant.gpus_with_own_limits):
        wanted, found = limits_of(tenant, now, gpu), limits_of(kept, earlier, gpu)
        values = {key: getattr(wanted, key) for key in shapes.LIMITS}
        lost = {k: v for k, v in values.items() if v not in (None, getattr(found, k))}
        if lost:
            kept = _overridden(kept, gpu, Limits(**lost))
    return kept


def spared(tenant: Tenant, earlier: OperatorLimits) -> Tenant:
    """The earlier agent cannot hear today's shim, and kills for any excess, however it arose."""
    on_each = (limits_of(tenant, earlier, gpu) for gpu in (None, *tenant.gpus_with_own_limits))
    # A container's own cap may not have been read yet.
    if not (tenant.container or any(limits.memory for limits in on_each)):
        return tenant
    for gpu in (None, *tenant.gpu_overrides):
        tenant = _overridden(tenant, gpu, _WARN)
    return tenant


def _known(limits: Limits) -> Limits:
    return Limits(**{key: value for key, value in limits.given().items() if key in shapes.LIMITS})


def _overridden(tenant: Tenant, gpu: str | None, patch: Limits) -> Tenant:
    if gpu is None:
        return tenant.model_copy(update={"override": tenant.override.patched(patch)})
    own = tenant.gpu_overrides.get(gpu, Limits()).patched(patch)
    return tenant.model_copy(update={"gpu_overrides": tenant.gpu_overrides | {gpu: own}})
