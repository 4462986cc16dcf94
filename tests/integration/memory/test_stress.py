"""Threads and processes race for one slice, with the shim built under ThreadSanitizer."""

import os
import signal
from pathlib import Path

import races
from memory.remote import CONTEXT
from rig import Job, inside
from waiting import eventually

ROOM = 4000 - 3 * CONTEXT


def test_a_race_for_the_slice_across_a_restart_of_the_agent(lone_tenant, tmp_path):
    rig, watcher = lone_tenant.rig, lone_tenant.start(None)
    program = races.command_for(Path(__file__).with_name("stress.c"), tmp_path)
    command = [*inside(lone_tenant.cgroup), *program]
    job = Job(rig.popen(command, **rig.simulator.environment()))

    def refusals_reach(count: int) -> None:
        eventually(lambda: lone_tenant.use().get("memory_refusals", 0) >= count, 60)

    refusals_reach(100)
    rig.stop_agent(signal.SIGKILL)
    lone_tenant.restart()
    refusals_reach(100)
    job.say()
    peak, refusals = map(int, job.line().split())
    assert ROOM - 256 < peak <= ROOM and refusals >= 200
    eventually(lambda: watcher("nvml_memory()")[0][0] == ROOM)
    _, reports = job.process.communicate("\n", timeout=30)
    assert (job.process.returncode, reports) == (os.EX_OK, "")
    assert not rig.events("memory_kill")
