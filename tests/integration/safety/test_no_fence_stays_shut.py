"""Whoever works the gates may die or hang with them shut. Every tenant goes on, unharmed."""

import os
import signal
import sys
import time
from functools import partial

import pytest

from gpuwarden.host.native import native_path
from gpuwarden.host.procfs import find_process
from gpuwarden.sim import SimulatedGpu
from programs import allocator
from rig import MOUNTS, Rig, is_stopped
from safety.gates import counters_of, stop_when, waits_at_shut_fence
from safety.sums import Adder, all_run_in_time, settle_at
from waiting import eventually, stays

KILL_AND_STOP = pytest.mark.parametrize(
    "number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"]
)
SHARE = 25
# By name: its flags, its card, and how it is held. Without a scheduler the unlimited tenant runs
# across everyone's turns, so only the shares on the other card are exact.
TENANTS = {
    "limited": ("--cores 20", 0, "gate"),
    "unlimited": ("", 0, "gate"),
    "paused": ("--cores 20 --no-shim", 0, "pause"),
    "changed": ("--cores 10", 1, "gate"),
    "large": ("--cores 50", 1, "gate"),
}


@pytest.fixture(scope="module")
def shared():
    with Rig() as rig:
        rig.start_agent(gpus=[SimulatedGpu()] * 2)
        adders = {
            name: Adder(
                rig.directory / name,
                partial(rig.run, f"--name {name} {flags}", CUDA_VISIBLE_DEVICES=str(gpu)),
            )
            for name, (flags, gpu, _) in TENANTS.items()
        }
        rig.set("changed", cores=SHARE)
        yield rig, adders


def is_held_as_usual(rig) -> bool:
    uses = [(rig.use(name, gpu), way) for name, (_, gpu, way) in TENANTS.items()]
    return all(use.get("throttled") and use["enforcement"] == way for use, way in uses)


@KILL_AND_STOP
@pytest.mark.parametrize("victims", ["scheduler", "agent", "scheduler and agent"])
@pytest.mark.sanitized
def test_everyone_runs_in_time_and_keeps_to_its_share(shared, victims, number):
    rig, adders = shared
    eventually(lambda: is_held_as_usual(rig), explain=rig.tenants)
    scheduler, restarts = find_process(rig.scheduler_pid()), rig.events("scheduler_restarted")
    shares_settle = partial(settle_at, [SHARE, 50], [adders["changed"]], [adders["large"]])
    survives = (victims, number) == ("agent", signal.SIGSTOP)
    if survives:  # It goes on with the agent's last corrections, which must not be a transient's.
        shares_settle()
    names = ("limited", "unlimited", "changed")
    gates = [(counters_of(adders[name].pid), TENANTS[name][1]) for name in names]
    try:
        stop_when(scheduler.pid, lambda: all(waits_at_shut_fence(*gate) for gate in gates))
        began = time.monotonic()
        if "agent" in victims:
            rig.agent.send_signal(number)
        scheduler.send_signal(number if "scheduler" in victims else signal.SIGCONT)
        all_run_in_time(list(adders.values()), began)
        shares_settle()
    finally:
        if scheduler.is_alive() and sys.exception():  # or it would outlast the test
            scheduler.send_signal(signal.SIGCONT)
        if "agent" in victims and number == signal.SIGKILL:
            rig.stop_agent(signal.SIGKILL)
            rig.start_agent()
        rig.agent.send_signal(signal.SIGCONT)
    is_replaced = victims == "scheduler" or ("scheduler" in victims and number == signal.SIGSTOP)
    if is_replaced:
        eventually(lambda: len(rig.events("scheduler_restarted")) > len(restarts))
    assert scheduler.is_alive() == survives == (rig.scheduler_pid() == scheduler.pid)
    eventually(lambda: is_held_as_usual(rig), explain=rig.tenants)
    assert len(rig.events("scheduler_restarted")) == len(restarts) + is_replaced
    # The paused tenant may first repay what it took while it ran freely.
    all_run_in_time(list(adders.values()), time.monotonic(), within=10)
    assert not rig.events("evasion")


@KILL_AND_STOP
@pytest.mark.sanitized
def test_a_sibling_takes_over_from_the_shim_that_stands_in(rig, number):
    cgroup = rig.cgroup("t")
    rig.start_agent(config=f'[[tenant]]\ncgroup = "{cgroup}"\ncores = {SHARE}')
    start = partial(rig.spawn, cgroup=cgroup, **rig.shim())
    first, sibling = (Adder(rig.directory / name, start) for name in ("first", "sibling"))
    eventually(lambda: first.work.seconds() and sibling.work.seconds())
    counters = counters_of(first.pid)

    sibling.job.identity.send_signal(signal.SIGSTOP)  # So that it is the first that stands in.
    eventually(lambda: is_stopped(sibling.pid))
    rig.stop_agent(signal.SIGKILL)
    eventually(lambda: counters.beat % 2)
    sibling.job.identity.send_signal(signal.SIGCONT)
    all_run_in_time([first, sibling], time.monotonic())

    stop_when(first.pid, lambda: waits_at_shut_fence(counters))
    began = time.monotonic()
    first.job.identity.send_signal(number)
    all_run_in_time([sibling], began)
    settle_at([SHARE], [sibling])
    if number == signal.SIGSTOP:
        first.job.identity.send_signal(signal.SIGCONT)
        all_run_in_time([first, sibling], time.monotonic())
        settle_at([SHARE], [first, sibling])


@pytest.mark.sanitized
def test_a_process_that_moves_gets_past_its_old_fences_and_then_leaves_that_gate_alone(rig):
    old, new = rig.cgroup("old"), rig.cgroup("new")
    rig.start_agent(config=f'[[tenant]]\ncgroup = "{old}"\ncores = 10')
    mover = Adder(rig.directory / "mover", partial(rig.spawn, cgroup=old, **rig.shim()))
    rig.spawn(
        allocator, cgroup=old, **rig.shim()
    ).line()  # It keeps the tenant, and never launches.
    eventually(lambda: rig.use("old").get("throttled"))
    counters = counters_of(mover.pid)
    eventually(lambda: waits_at_shut_fence(counters), every=0.001)
    (MOUNTS.folder(new) / "cgroup.procs").write_text(str(mover.pid))
    eventually(lambda: rig.shares(mover.pid, seconds=0.3)[0] > 50)

    scheduler = rig.scheduler_pid()
    rig.agent.send_signal(signal.SIGSTOP)
    stop_when(scheduler, lambda: True)  # Now only the mover could open the old gate.
    counters.gates[0].shut = 1
    try:
        assert stays(lambda: counters.gates[0].shut, 0.5)
    finally:
        os.kill(scheduler, signal.SIGCONT)  # or it would outlast the test


def test_with_no_scheduler_to_start_shares_are_caps_and_doctor_says_so(rig):
    native = rig.directory / "native"
    native.mkdir()
    for part in native_path("").iterdir():
        if part.name != "gw-sched":
            (native / part.name).symlink_to(part)
    rig.environment["GPUWARDEN_NATIVE"] = str(native)
    rig.start_agent(gpus=[SimulatedGpu()] * 2)
    gated, paused = (
        Adder(rig.directory / gpu, partial(rig.run, flags, CUDA_VISIBLE_DEVICES=gpu))
        for gpu, flags in (("0", f"--cores {SHARE}"), ("1", f"--cores {SHARE} --no-shim"))
    )
    settle_at([SHARE, SHARE], [gated], [paused])
    doctor = rig.cli("doctor")
    assert doctor.returncode == 1 and "the scheduler cannot be started" in doctor.stdout
    assert "→ if this lasts, reinstall gpuwarden\n" in doctor.stdout
    (native / "gw-sched").symlink_to(native_path("gw-sched"))
    eventually(lambda: rig.scheduler_pid() and not rig.problems())
    settle_at([SHARE, SHARE], [gated], [paused])
