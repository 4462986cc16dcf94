"""Memory caps on real processes, without the shim."""

import getpass
import signal
import sys
import time

import pytest

from gpuwarden.errors import UserError
from gpuwarden.sim import SimulatedGpu
from logs import expect_no_crash
from programs import MIB, allocator, busy, open_gpu
from rig import Rig, is_stopped
from waiting import eventually, stays

CONTEXT = 518
A_FEW_TICKS = 0.8


@pytest.fixture(scope="module")
def shared():
    rig = Rig()
    try:
        rig.start_agent(gpus=[SimulatedGpu(memory_mib=40_000)])
        yield rig
        expect_no_crash(rig.log())
    finally:
        rig.close()


def hog(on_term: str) -> None:
    cuda, _ = open_gpu()
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    block = cuda.allocate(2000 * MIB)
    signal.sigwait({signal.SIGTERM})
    if on_term == "exit":
        return
    if on_term == "free":
        cuda.free(block)
    print("handled")
    sys.stdin.read()


def busy_until_term() -> None:
    def save(*_):
        print("saving")
        time.sleep(120)

    signal.signal(signal.SIGTERM, save)
    busy()


def holding(job, mib):
    assert job.line() == "ready"
    job.say(str(mib))
    assert job.line() == "done"
    return job


def seen_with(rig, name, mib):
    eventually(lambda: rig.use(name).get("memory_bytes") == mib * MIB)


def deeds(rig, name):
    events = rig.client.request("GET", f"/v1/events?tenant={name}")["events"]
    return [event["kind"] for event in events if event["kind"].startswith("memory")]


def test_the_process_that_grew_is_killed(shared):
    neighbour = holding(shared.run("--no-shim --name neighbour", allocator), 9000)
    jobs = [shared.spawn(allocator, cgroup=shared.cgroup("team")) for _ in range(3)]
    large, middle, small = map(holding, jobs, (2000, 1000, 2))
    seen_with(shared, "team", 3002 + 3 * CONTEXT)
    shared.set("team", memory="5000Mi")
    large.say("1200")
    assert large.process.wait(10) == -signal.SIGKILL
    assert stays(lambda: all(job.is_alive() for job in (middle, small, neighbour)), A_FEW_TICKS)
    [event] = (event for event in shared.events("memory_kill") if event["tenant"] == "team")
    assert (event["pid"], event["gpu"]) == (large.pid, shared.use("team")["uuid"])
    sizes = [event[f"{whose}_bytes"] / MIB for whose in ("process", "tenant", "limit")]
    assert sizes == [3200 + CONTEXT, 4202 + 3 * CONTEXT, 5000]
    assert f"of {event['user']}, grown from 2518 MiB to 3718 MiB" in event["message"]
    assert (event["user"], event["program"]) == (getpass.getuser(), large.identity.name)
    eventually(lambda: event["message"] in shared.log())


def test_a_percentage_is_of_the_card_and_run_explains_the_kill(shared):
    job = holding(shared.run("--no-shim --name part --memory 5%", allocator), 2000 - CONTEXT)
    seen_with(shared, "part", 2000)
    job.say("2")
    assert job.process.wait(10) == 128 + signal.SIGKILL
    [line] = job.process.stderr.read().splitlines()
    assert f"pid {job.pid}" in line and "2002 MiB" in line and "cap of 2000 MiB" in line


def test_a_cap_below_use_needs_force(shared):
    job = holding(shared.run("--no-shim --name full", allocator), 1000)
    seen_with(shared, "full", 1000 + CONTEXT)
    shared.set("full", memory="1Gi", on_overrun="warn", force=True)
    eventually(lambda: deeds(shared, "full"))
    for patch in ('{"memory": "1%"}', '{"on_overrun": "kill"}'):
        assert shared.client.exchange("PATCH", "/v1/tenants/full/limits", patch)[0] == 409
    shared.set("full", cores=50)
    assert stays(job.is_alive, A_FEW_TICKS) and deeds(shared, "full") == ["memory_warning"]
    assert shared.cli("set", "full", "--on-overrun", "kill", "--force").returncode == 0
    assert job.process.wait(10) == 128 + signal.SIGKILL


def test_term_lets_it_exit(shared):
    job = shared.run("--no-shim --name polite --memory 1Gi --on-overrun term", hog, "exit")
    assert job.process.wait(10) == 0
    assert "over its cap" in job.process.stderr.read()
    assert deeds(shared, "polite") == ["memory_term"]


def test_term_then_kill_and_freeing_spares(shared):
    flags = "--no-shim --memory 1Gi --on-overrun term --grace-seconds 2 --name"
    frees = shared.run(f"{flags} frees", hog, "free")
    assert frees.line() == "handled"
    deaf = shared.run(f"{flags} deaf", hog, "ignore")
    assert deaf.process.wait(15) == 128 + signal.SIGKILL
    term, kill = (shared.events(kind)[-1] for kind in ("memory_term", "memory_kill"))
    assert term["pid"] == kill["pid"] == deaf.pid and kill["time"] - term["time"] > 1.99
    assert frees.is_alive() and deeds(shared, "frees") == ["memory_term"]


def test_a_paused_tenant_gets_to_run_its_handler(shared):
    flags = "--no-shim --name slow --cores 1 --on-overrun term --grace-seconds 100"
    job = shared.run(flags, busy_until_term)
    assert job.line() == "ready"
    eventually(lambda: is_stopped(job.pid))
    shared.set("slow", memory="100Mi", force=True)
    eventually(lambda: deeds(shared, "slow"))
    eventually(lambda: stays(lambda: not is_stopped(job.pid), 0.5), 3)
    assert job.line() == "saving"


def test_a_dry_run_neither_kills_nor_throttles(rig):
    rig.start_agent("--dry-run")
    paused = rig.run("--no-shim --name paused --cores 1 --memory 100Mi", busy)
    gated = rig.run("--name gated --cores 1", busy)
    eventually(lambda: rig.use("gated") and deeds(rig, "paused"))
    assert stays(lambda: not is_stopped(paused.pid), A_FEW_TICKS)
    eventually(lambda: min(rig.shares(paused.pid, gated.pid, seconds=0.5)) > 20)
    [event] = rig.events("memory_warning")
    assert "would end" in event["message"] and paused.is_alive()
    holding(rig.run("--name sliced --memory 1Gi", allocator), 2000)
    eventually(lambda: deeds(rig, "sliced"))
    assert "would have refused" in rig.events("memory_warning")[-1]["message"]


def test_no_kill_on_an_unknown_or_stale_reading(node):
    job = holding(node.run("--no-shim --name job", allocator), 2000)
    node.simulator.hide_process_memory(0)
    eventually(lambda: node.use("job").get("memory_bytes", 0) is None)
    with pytest.raises(UserError, match="cannot be read"):
        node.set("job", memory="1Gi")
    node.set("job", memory="1Gi", force=True)
    assert stays(job.is_alive, A_FEW_TICKS)

    # The process list is read before the call that hangs, so it arrives out of date.
    node.set("job", memory=None)
    node.simulator.clear_faults()
    seen_with(node, "job", 2000 + CONTEXT)
    node.simulator.hang_nvml("nvmlDeviceGetMemoryInfo")
    eventually(lambda: node.use("job")["reason"].startswith("unknown"))
    node.set("job", memory="1Gi", force=True)
    job.say("free")
    assert job.line() == "done"
    node.simulator.clear_faults()
    seen_with(node, "job", CONTEXT)
    assert job.is_alive() and not deeds(node, "job")
