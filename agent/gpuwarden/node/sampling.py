"""Puts NVML's reading, the gates' counters and the entitlements together, as a step's input."""

from gpuwarden.gpu.nvml import Reading
from gpuwarden.host.procfs import Process
from gpuwarden.model.entitlement import WATCHED_ONLY
from gpuwarden.model.sample import Counters, Presence, Sample
from gpuwarden.node.services import Services

Counted = dict[str, tuple[Counters | None, bool]]


def count_gates(services: Services, index: int) -> Counted:
    """As a reading starts, so that they are of its time however late the step comes."""
    names = services.holders.get(index, ())
    return {name: services.scheduler.counters(name, index) for name in names}


def sample_of(
    services: Services,
    index: int,
    uuid: str,
    reading: Reading,
    counted: Counted,
    returning: set[Process],
    moving: set[str],
) -> Sample:
    """`returning` are the processes whose shims have yet to call this agent."""
    shim_server, sharing = services.shim_server, services.sharing
    tenants, mps_servers = {}, set()
    for tenant_id, held in services.holders[index].items():
        gated: list[int] = []
        ungated: list[int] = []
        untouchable, under_mps, swapped = True, False, 0
        for holder in held:
            process = holder.process
            has_gate = process in returning or shim_server.is_gated(process, tenant_id)
            (gated if has_gate else ungated).append(process.pid)
            untouchable &= holder.untouchable
            under_mps |= holder.under_mps
            swapped += holder.swapped
            if holder.is_mps_server:
                mps_servers.add(process.pid)
        counters, is_stuck = counted.get(tenant_id) or services.scheduler.counters(tenant_id, index)
        tenants[tenant_id] = Presence(
            entitlement=WATCHED_ONLY if untouchable else sharing.entitlement(tenant_id, uuid),
            gated=frozenset(gated),
            ungated=frozenset(ungated),
            counters=counters,
            is_stuck=is_stuck,
            uncredited=under_mps,
            is_swapped=bool(swapped),
            is_moving=tenant_id in moving,
        )
    return Sample(
        reading.taken_at,
        reading.window,
        tenants,
        frozenset(mps_servers),
        sharing.turn_seconds(uuid),
        reading.sampler_period,
    )
