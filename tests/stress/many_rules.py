"""What thousands of rules cost the agent: `make many-rules`."""

import sys
import time

from gpuwarden.client import Client
from gpuwarden.sim import SimulatedGpu
from rig import Rig
from stress.footprint import cpu_seconds
from stress.scale import GPUS, SETTLE_SECONDS, cpu_percent
from waiting import eventually
from workers import Load, Workers

PROCESSES, FEW, MANY, SECONDS = 140, 4, 4000, 15
MOST_TIMES = 2
IDLE = Load(kernel_us=1, rest_us=600_000_000)


def config(rig: Rig, count: int) -> str:
    """Of every kind, and all with wildcards. Only the last matches."""
    kinds = (
        f'cgroup = "{rig.cgroup()}/team{{}}-*"',
        'unit = "*-team{}-*.service"',
        'slurm_job = "{}??"',
        'container = "team{}-*"',
    )
    selectors = [kinds[n % len(kinds)].format(n) for n in range(count - 1)]
    selectors.append(f'cgroup = "{rig.cgroup()}/t*"')
    return "".join(f'[[tenant]]\n{selector}\nmemory = "2Gi"\n' for selector in selectors)


def measure(count: int) -> float:
    with Rig() as rig:
        rig.start_agent(config=config(rig, count), gpus=[SimulatedGpu()] * GPUS, afresh=True)
        pid, starter = rig.agent.pid, Workers(rig)
        start = cpu_seconds(pid)
        for n in range(PROCESSES):
            starter.in_cgroup(rig.cgroup(f"t{n}"), n % GPUS, IDLE, shim=False)
        eventually(lambda: sum(bool(t["gpus"]) for t in rig.tenants()) == PROCESSES, 120)
        assert all(tenant["limits"]["memory"] == "2Gi" for tenant in rig.tenants())
        time.sleep(SETTLE_SECONDS)
        [percent], _ = cpu_percent([pid], lambda: time.sleep(SECONDS))
        before = cpu_seconds(pid)
        Client(rig.paths.api_socket, timeout=120).request("POST", "/v1/reload")
        reload = cpu_seconds(pid) - before
    print(
        f"{count} rules: {percent:.1f} % of a core; "
        f"CPU seconds to start {start:.2f}, to reload {reload:.2f}"
    )
    return percent


def main() -> int:
    print(f"Simulated: {PROCESSES} idle processes, each in its own cgroup, on {GPUS} GPUs")
    few, many = measure(FEW), measure(MANY)
    print(f"{many / few:.2f} times as much, and it should be under {MOST_TIMES}")
    return many / few >= MOST_TIMES


if __name__ == "__main__":
    sys.exit(main())
