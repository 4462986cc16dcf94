"""A node with so many tenants that its cards go quiet."""

import signal
from dataclasses import replace

from gpuwarden.node.quiet import CROWDED_NODE
from gpuwarden.sim import SimulatedGpu
from waiting import eventually
from workers import Load, Workers


def test_a_crowded_node_holds_its_shares_and_still_follows_changes(rig):
    rule = f'[[tenant]]\ncgroup = "{rig.cgroup()}/t*"\ncores = 5\nmemory = "2Gi"\n'
    rig.start_agent(config=rule, gpus=[SimulatedGpu()] * 4)
    starter, light = Workers(rig), Load(kernel_us=2000, depth=4)
    crowd = [
        starter.in_cgroup(rig.cgroup(f"t{n}"), n % 4, light, shim=True) for n in range(CROWDED_NODE)
    ]
    rig.settles({crowd[0].pid: 5, crowd[4].pid: 5}, within=1, seconds=1.5)
    rig.set("t0", cores=20)
    rig.settles({crowd[0].pid: 20, crowd[4].pid: 5}, within=2, seconds=1.5)
    greedy = replace(light, extra_mib=4096, role="overrun")
    overrunner = starter.in_cgroup(rig.cgroup("tover"), 0, greedy, shim=False)
    eventually(lambda: rig.use("tover").get("memory_bytes"))
    overrunner.signal(signal.SIGUSR1)
    eventually(lambda: not overrunner.is_alive())
    assert all(worker.is_alive() for worker in crowd)
