"""Inside a slice, NVML shows the tenant's own processes and utilisation, and no neighbour's."""

import ctypes
import os
import time

import pynvml
import pytest

from memory.remote import CONTEXT, Remote, serve
from needs import need_root
from programs import busy, open_gpu
from rig import MOUNTS
from waiting import eventually

CLONE_NEWPID = 0x20000000


def serve_in_namespace(depth: int) -> None:
    """As pid 1 of a PID namespace, with a second process on the card in one that is deeper."""

    def descend(levels: int) -> None:
        for _ in range(levels):
            assert ctypes.CDLL(None).unshare(CLONE_NEWPID) == 0
            if os.fork():
                os._exit(os.wait()[1])

    descend(1)
    ready, say_ready = os.pipe()
    if not os.fork():
        descend(depth)
        cuda, _ = open_gpu()
        cuda.allocate(100 << 20)
        os.write(say_ready, b".")
        os.read(os.pipe()[0], 1)
    os.read(ready, 1)
    serve()


def come_and_go() -> None:
    for _ in range(20):
        if not os.fork():
            open_gpu()
            time.sleep(1)
            os._exit(0)
        time.sleep(0.02)
    for _ in range(20):
        os.wait()


def test_nvidia_smi_lists_no_neighbour_while_neighbours_come_and_go(tenant):
    viewer, own = tenant.start(None), tenant.start()
    eventually(lambda: viewer("smi_names()") == [f"process {own.pid}"])
    neighbours = tenant.rig.run("", come_and_go)
    while neighbours.process.poll() is None:
        assert viewer("{tuple(smi_names()) for _ in range(20)}") == {(f"process {own.pid}",)}
    assert neighbours.process.poll() == 0


@pytest.mark.sanitized
def test_every_list_has_the_tenants_processes_and_no_others(tenant):
    neighbour, viewer = Remote(tenant.rig.run("", serve)), tenant.start(None)
    assert viewer("listed(), room_asked_for(0)") == ({}, (pynvml.NVML_SUCCESS, 0))
    first, second = tenant.start(), tenant.start()
    assert second("take(100), listed()")[1] == {first.pid: CONTEXT, second.pid: CONTEXT + 100}
    assert viewer("smi_names()") == sorted(f"process {each.pid}" for each in (first, second))
    too_few = (pynvml.NVML_ERROR_INSUFFICIENT_SIZE, 2)
    assert viewer("room_asked_for(1), room_asked_for(2)") == (too_few, (pynvml.NVML_SUCCESS, 2))

    bare = tenant.start(shim=False)
    eventually(lambda: viewer("listed()").keys() == {first.pid, second.pid, bare.pid})
    # A tenant with no limit is in no slice.
    assert neighbour("listed()").keys() >= {neighbour.pid, first.pid, second.pid, bare.pid}


def test_a_process_that_leaves_the_tenant_leaves_its_lists(tenant):
    viewer, leaver = tenant.start(None), tenant.start()
    assert viewer("listed()") == {leaver.pid: CONTEXT}
    (MOUNTS.folder(tenant.rig.cgroup("elsewhere")) / "cgroup.procs").write_text(str(leaver.pid))
    eventually(lambda: viewer("listed()") == {})


def test_utilisation_is_the_tenants_own_while_an_agent_can_tell(lone_tenant):
    tenant, rig = lone_tenant, lone_tenant.rig
    neighbour, idle = rig.run("--cores 60", busy), tenant.start()
    neighbour.line()
    eventually(lambda: neighbour.pid in tenant.host("sampled()")[0])
    eventually(lambda: min(tenant.host("utilization()")) > 40)
    assert idle("utilization(), sampled()") == ([0, 0], [[], []])

    tenant.set(cores=20)
    own = tenant.spawn(busy)
    eventually(lambda: idle("utilization()") == pytest.approx([20, 20], abs=5), 20, every=0.1)
    eventually(lambda: idle("sampled()") == [[own.pid]] * 2, 20, every=0.1)

    rig.stop_agent()
    eventually(lambda: min(idle("utilization()")) > 40)
    assert idle("listed()").keys() == {neighbour.pid, idle.pid, own.pid}


@pytest.mark.parametrize(("driver_gives", "depth"), [("host", 0), ("host", 2), ("namespace", 0)])
def test_pids_are_those_of_the_callers_namespace(tenant, driver_gives, depth):
    need_root()
    if driver_gives == "namespace":
        tenant.rig.simulator.give_namespace_pids(0)
    try:
        outside, inside = tenant.start(), Remote(tenant.spawn(serve_in_namespace, depth))
        assert inside("listed()") == {1: CONTEXT, 2 + depth: CONTEXT + 100}
        inside("work(0.5)")
        eventually(lambda: 1 in set.intersection(*map(set, inside("sampled()"))))
        from_outside = outside("listed()")
        assert len(from_outside) == 3 and from_outside.items() <= tenant.host("listed()").items()
    finally:
        tenant.rig.simulator.clear_faults()
