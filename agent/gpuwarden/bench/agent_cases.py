"""Cases about the agent itself: what it kills, what it costs, and what happens when it fails."""

import random
import signal
import time
from collections.abc import Iterator

from gpuwarden.bench import verdicts
from gpuwarden.bench.processes import BenchError, monotonic_from_unix, wait_until
from gpuwarden.bench.rig import Rig, Role
from gpuwarden.bench.series import Window, completions
from gpuwarden.bench.verdicts import Overrun, Row
from gpuwarden.bench.workers import Worker, program

OVERRUN_TRIALS = 5
OVERRUN_CAP = "2000Mi"
OVERRUN_BYTES = 4 << 30
FOOTPRINT_SECONDS = 6
CRASH_SHARE = 10
# Long enough past the target to see a tenant that is resumed late, or stopped again.
CRASH_WATCH_SECONDS = verdicts.RECOVERY_SECONDS + 1.5
# Loads report in batches, and a throttled one may wait a whole period to do so.
REPORT_DELAY_SECONDS = 0.3


def overrun(rig: Rig) -> Iterator[Row]:
    alone = rig.rate_alone("train")
    command = program("allocator", str(OVERRUN_BYTES))
    allocators = [
        rig.spawn(f"overrun-{trial}", command, ["--no-shim", "--memory", OVERRUN_CAP])
        for trial in range(OVERRUN_TRIALS)
    ]
    for allocator in allocators:
        allocator.expect("started", timeout=30)
    neighbour = rig.run_at(Role("train", "gate"), 60)
    time.sleep(1)
    began = time.monotonic()
    trials = [overrun_once(rig, allocator, neighbour) for allocator in allocators]
    window = rig.observe("overrun", began, time.monotonic() - began)
    rig.windows[-1]["trials"] = [trial._asdict() for trial in trials]
    yield verdicts.overrun(trials, "train at 60", 100 * neighbour.rate(window) / alone)


def overrun_once(rig: Rig, allocator: Worker, neighbour: Worker) -> Overrun:
    time.sleep(random.uniform(0, 0.3))  # Meet the agent's polling at any phase.
    allocator.send("allocate")
    allocator.expect("allocating", timeout=5)
    died = wait_until(lambda: not allocator.process.is_alive(), timeout=3, interval=0.002)
    ended = time.monotonic()
    allocator.read()
    # The kill can come before the allocation returns. Counting from the call errs against us.
    allocated = allocator.reports.get("allocated", allocator.reports["allocating"])["time"]

    def neighbour_works() -> bool:
        neighbour.read()
        return bool(completions(neighbour.stamps, Window(ended, time.monotonic())))

    working = wait_until(neighbour_works, timeout=1, interval=0.05) and not neighbour.has_exited()
    wait_until(lambda: kill_times(rig, allocator), timeout=1, interval=0.1)
    kills = kill_times(rig, allocator)
    allocator.kill()
    return Overrun(
        signalled_ms=1000 * (min(kills) - allocated) if kills else None,
        dead_ms=1000 * (ended - allocated) if died else None,
        neighbour_working=working,
    )


def kill_times(rig: Rig, tenant: Worker) -> list[float]:
    return [
        monotonic_from_unix(event["time"])
        for event in rig.agent.events()
        if event["kind"] == "memory_kill" and event["tenant"] == tenant.name
    ]


def footprint(rig: Rig, role: Role) -> Iterator[Row]:
    if not (helpers := rig.agent.find_helpers()):
        raise BenchError("the agent has no pacer among its children")
    processes = [rig.agent.process, *helpers]
    with rig.agent.undisturbed():
        worker = rig.run_at(role, 30)
        time.sleep(1.5)
        began = time.monotonic()
        before = [process.cpu_seconds() for process in processes]
        window = rig.observe(f"footprint {role.name}", began, FOOTPRINT_SECONDS)
        used = [process.cpu_seconds() - at for process, at in zip(processes, before, strict=True)]
        percent = 100 * sum(used) / (time.monotonic() - began)
    resident = [process.resident_bytes() for process in processes]
    rig.windows[-1] |= {"cpu_seconds": used, "resident_bytes": resident}
    worker.rate(window)  # Fails unless the GPU had work all along.
    yield verdicts.footprint(f"{role.load} at 30, {role.path}", percent, sum(resident) / 2**20)


def crash(rig: Rig, blow: signal.Signals) -> Iterator[Row]:
    gated = rig.run_at(Role("graph", "gate"), CRASH_SHARE)
    paused = rig.run_at(Role("graph", "pause"), CRASH_SHARE)
    rig.agent.find_helpers()
    time.sleep(2)
    # Strike just as a stop begins, so that it cannot have ended by the time the signal lands.
    wait_until(lambda: not paused.process.is_stopped(), timeout=2, interval=0.001)
    if not wait_until(paused.process.is_stopped, timeout=10, interval=0.001):
        raise BenchError(f"{paused.name} was never seen stopped")
    if not rig.agent.is_running():
        raise BenchError("the agent had already exited; see its log")

    with rig.agent.undisturbed():
        try:
            struck = last_stopped = time.monotonic()
            rig.agent.process.signal(blow)
            while (now := time.monotonic()) < struck + CRASH_WATCH_SECONDS:
                if paused.process.is_stopped():
                    last_stopped = now
                time.sleep(0.002)
            window = rig.observe(f"crash {blow.name}", struck, CRASH_WATCH_SECONDS)
            time.sleep(REPORT_DELAY_SECONDS)
        finally:
            rig.agent.process.signal(signal.SIGCONT)

    def worked_at(worker: Worker) -> list[float]:
        worker.read()
        return [moment - struck for moment in completions(worker.stamps, window)]

    subject = f"{blow.name} to the agent"
    yield verdicts.crash(subject, last_stopped - struck, worked_at(gated), worked_at(paused))
