"""The agent itself: what it kills, what it costs, and what happens when it fails."""

import random
import signal
import time

import pytest

from gpuwarden.bench.harness.processes import send, wait_until
from gpuwarden.bench.harness.workers import dismiss
from gpuwarden.bench.results.series import Window
from gpuwarden.host.procfs import resident_bytes
from gpuwarden.text import MIB
from measuring import derived, targets
from measuring.rig import capped, cpu_seconds, is_stopped, tenant, watch
from measuring.samples import monotonic_from_unix

OVERRUN_TRIALS = 5
# Long enough past the target to see a tenant that is resumed late, or stopped again.
CRASH_WATCH_SECONDS = targets.RECOVERY_SECONDS + 1.5
# Loads report in batches, and a throttled one may wait a whole period to do so.
REPORT_DELAY_SECONDS = 0.3


def completed_since(worker, moment):
    worker.read()
    return [
        at - moment for at in derived.completions(worker.stamps, Window(moment, time.monotonic()))
    ]


def test_overrun(rig, check):
    rig.rate_alone("train")
    command, options = rig.program("allocator:Allocator"), ["--no-shim", *capped(2000)]
    allocators = [rig.spawn("allocator", command, options) for _ in range(OVERRUN_TRIALS)]
    (neighbour,) = rig.deploy("gate", tenant("train", 60)).workers
    for allocator in allocators:
        allocator.ask("prepare", "ready")
    began = watch(neighbour.go(), 1).end
    trials = [overrun_once(rig, allocator, neighbour) for allocator in allocators]
    signalled, dead, working = zip(*trials, strict=True)
    figures = {
        "signalled, ms": derived.worst(signalled),
        "dead, ms": derived.worst(dead),
        "neighbour working": all(working),
        "work of train at 60": rig.work(neighbour, "train", Window(began, time.monotonic())),
    }
    check(figures, targets.OVERRUN)


def overrun_once(rig, allocator, neighbour):
    """Milliseconds from the allocation to the signal and to death, and whether work went on."""
    time.sleep(random.uniform(0, 0.3))  # Meet the agent's polling at any phase.
    asked = time.monotonic()
    allocator.send(f"call allocate [{4 << 30}]")
    died = wait_until(lambda: not allocator.process.is_alive(), timeout=3, interval=0.002)
    ended = time.monotonic()
    allocator.read()
    # The kill can come before the allocation returns. Counting from the call errs against us.
    allocated = allocator.reports.get("returned", {"value": asked})["value"]
    working = wait_until(lambda: completed_since(neighbour, ended), timeout=1, interval=0.05)
    wait_until(lambda: rig.signals("tenant", allocator.name), timeout=1, interval=0.1)
    kills = [e["time"] for e in rig.signals("tenant", allocator.name) if e["kind"] == "memory_kill"]
    dismiss([allocator])
    return (
        1000 * (monotonic_from_unix(min(kills)) - allocated) if kills else None,
        1000 * (ended - allocated) if died else None,
        working and not neighbour.has_exited(),
    )


@pytest.mark.parametrize("path", ["gate", "pause"], ids=["shim", "no-shim"])
def test_footprint(rig, check, path):
    (worker,) = rig.deploy(path, tenant("graph", 30)).workers
    began = watch(worker.go(), 1.5).end
    processes = rig.agent.processes()
    names = ", ".join(each.name for each in processes)
    assert len(processes) >= 3 and "stop-rescuer" in names, f"the agent's processes are {names}"
    before, window = cpu_seconds(processes), watch(began, 6)
    figures = {
        "CPU, % of a core": 100 * (cpu_seconds(processes) - before) / (time.monotonic() - began),
        "RSS, MiB": sum(resident_bytes(each.pid) for each in processes) / MIB,
        "processes": names,
    }
    assert worker.rate(window) > 0, "the GPU had no work"
    check(figures, targets.FOOTPRINT)


@pytest.mark.parametrize("blow", ["SIGSTOP", "SIGKILL"])
def test_crash(rig, check, blow):
    gated, paused = rig.prepare(*(rig.start(it, tenant("graph", 10)) for it in ("gate", "pause")))
    watch(max(gated.go(), paused.go()), 2)
    agent = rig.agent.processes()[:1]
    # Strike just as a stop begins, so that it cannot have ended by the time the signal lands.
    wait_until(lambda: not is_stopped(paused.process), timeout=2, interval=0.001)
    assert wait_until(lambda: is_stopped(paused.process), 10, 0.001), "it was never seen stopped"
    assert rig.agent.is_running(), "the agent had already exited; see its log"
    rig.callback(send, agent, signal.SIGCONT)
    struck = last_stopped = time.monotonic()
    send(agent, signal.Signals[blow])
    while (now := time.monotonic()) < struck + CRASH_WATCH_SECONDS + REPORT_DELAY_SECONDS:
        if is_stopped(paused.process):
            last_stopped = now
        time.sleep(0.002)
    worked = (completed_since(worker, struck) for worker in (gated, paused))
    check(derived.recovery(last_stopped - struck, *worked), targets.CRASH)
