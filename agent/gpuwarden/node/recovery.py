"""After a stored file was lost: reports that, and keeps the limits that running shims hold."""

import asyncio
import math
import re
import secrets
import time
from contextlib import suppress

from gpuwarden.enforce.contract import WHOLE
from gpuwarden.enforce.held_limits import HeldLimits, held_limits
from gpuwarden.enforce.shim_server import LIMITS_PATIENCE
from gpuwarden.host import cgroupfs
from gpuwarden.host.procfs import Process, boot_id
from gpuwarden.model.entitlement import Entitlement
from gpuwarden.model.limits import Limits
from gpuwarden.model.tenant import Run, Tenant
from gpuwarden.node.node import Node
from gpuwarden.node.services import Services
from gpuwarden.node.stored.losses import holds_limits, original_name
from gpuwarden.text import MIB

SEARCH_PATIENCE = 10.0
_RUN_CGROUP = re.compile(r".*/gpuwarden-(run-[0-9a-f]{8})(?=/|$)")


async def recover(node: Node) -> None:
    """Call it after the cards' first tick, and before any shim is answered."""
    services = node.services
    _report_losses(services)
    if services.losses.of_limits_at == -math.inf:
        return
    try:
        async with asyncio.timeout(SEARCH_PATIENCE):
            found = await asyncio.to_thread(held_limits)
    except TimeoutError:
        message = "running processes did not show their limits in time, so those are lost too"
        services.events.record("agent_problem", message)
        return
    # The rest use another driver, such as a simulated one.
    ours = [m for p in found if (m := services.process_table.gpu_user(p.pid, time.monotonic()))]
    with suppress(TimeoutError):  # A container's own limits need no override.
        async with asyncio.timeout(LIMITS_PATIENCE):
            for member in ours:
                if known := node.limits_known(member.tenant_id):
                    await known.wait()
    for process in sorted((m.process for m in ours), key=lambda process: process.start_ticks):
        if process in found and process.is_alive():
            _keep(node, process, found[process])
    await services.registry.save_if_possible()


def _report_losses(services: Services) -> None:
    for kept, cause in services.losses.causes.items():
        effect = "its limits are lost, so no process from before is killed for memory"
        problem = (
            f"{original_name(kept)} {cause}, and is kept as {kept}; "
            + (f"{effect}; check them, then " if holds_limits(kept) else "")
            + "run `gpuwarden acknowledge`"
        )
        services.problems.report(str(kept), problem)


def _keep(node: Node, process: Process, held: dict[str, HeldLimits]) -> None:
    """Only ever tightens a limit, because the tenant could have forged what its shim holds."""
    services = node.services
    tenant = _tenant_of(node, process)
    overrides = dict(tenant.gpu_overrides)
    for uuid, limits in held.items():  # NVML may have yet to name the card.
        if (tighter := _tighter(node, tenant, uuid, limits)).given():
            overrides[uuid] = tighter
    if overrides != tenant.gpu_overrides:
        tenant = tenant.model_copy(update={"gpu_overrides": overrides})
        services.registry.restore(tenant)
        message = "the limits that its shim held are kept, as an override"
        services.events.record("limits_changed", message, tenant, pid=process.pid)
    services.process_table.place(process, time.monotonic(), afresh=True)


def _tenant_of(node: Node, process: Process) -> Tenant:
    """A lost `run` is made again, so that its limits fall on nobody else."""
    registry = node.services.registry
    tenant = registry.enrol(process)
    in_run = _RUN_CGROUP.match(cgroupfs.membership(process.pid).get(cgroupfs.UNIFIED, ""))
    if tenant.run or not (in_run or registry.is_protected(tenant)):
        return tenant
    name = in_run[1] if in_run else f"run-{secrets.token_hex(4)}"
    run = Run(boot_id=boot_id(), pid=process.pid, start_ticks=process.start_ticks, limits=Limits())
    cgroup = in_run[0] if in_run else None
    made = Tenant(id=name, name=name, cgroup=cgroup, owner=tenant.owner, run=run)
    return tenant if name in registry.tenants else made


def _tighter(node: Node, tenant: Tenant, uuid: str, held: HeldLimits) -> Limits:
    """The tenant's override on that GPU, with whatever its shim holds tighter than it would get."""
    limits = node.services.registry.limits_if(tenant, uuid)
    given = tenant.gpu_overrides.get(uuid, Limits()).given()
    cards = (card for card in node.cards if card.identity and card.identity.uuid == uuid)
    cap = limits.memory_cap(next((card.memory_for(tenant.id) for card in cards), None))
    if held.cap and held.cap < (cap or math.inf):
        given["memory"] = f"{max(held.cap, MIB)}b"
    most = min(
        limits.cores or limits.ceiling or 100,
        100 * (node.services.sharing.settings(uuid).equal_slice or 1),
    )
    percent = max(round(100 * (held.rate or 1)), 1)
    if percent < round(most) and not _is_part_of_budget(held, limits.entitlement):
        given.pop("cores", None)
        given.pop("ceiling", None)
        given["cores" if held.is_share else "ceiling"] = percent
    return Limits(**given)


def _is_part_of_budget(held: HeldLimits, entitlement: Entitlement) -> bool:
    """A shim is given an equal part of its owner's time as a ceiling, which was never stored."""
    budget = entitlement.top.guarantee or entitlement.top.ceiling
    if not (entitlement.group and budget and held.rate) or held.is_share:
        return False
    return math.isclose(held.rate, budget / max(round(budget / held.rate), 1), abs_tol=1 / WHOLE)
