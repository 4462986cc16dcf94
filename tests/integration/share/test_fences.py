"""The gate is on the card: what that means for a tenant's host, and when there is none."""

import os
import sys
import time
from ctypes import byref, c_void_p
from itertools import count
from pathlib import Path

import pytest

import settling
from gpuwarden.load.cuda import Cuda
from programs import MS, busy, open_gpu
from share.cards import side_by_side
from waiting import eventually

SPIN_WHILE_WAITING = 1  # CU_CTX_SCHED_SPIN, which is what a real context does by default


def queues_when_told(launches: int) -> None:
    """Prints how many of the launches were unfinished when the last had been queued."""
    cuda, spin = open_gpu()
    events = [cuda.create_event() for _ in range(launches)]
    print("ready")
    for _ in sys.stdin:
        for event in events:
            cuda.launch(spin, MS)
            cuda.record(event)
        unfinished = sum(not cuda.event_done(event) for event in events)
        cuda.synchronize()
        print(unfinished)


def counts_fences() -> None:
    """For each line, prints how many waits and writes were queued with some launches."""
    cuda, spin = open_gpu()
    print("ready")
    for _ in sys.stdin:
        before = cuda.library.cuSimCountWordOperations()
        for _ in range(20):
            cuda.launch(spin, MS)
        cuda.synchronize()
        print(cuda.library.cuSimCountWordOperations() - before)


def waits_by(way: str) -> None:
    cuda = Cuda()
    cuda.call("cuCtxCreate_v2", byref(c_void_p()), SPIN_WHILE_WAITING, 0)
    spin, cell, event = cuda.kernel(), cuda.allocate(8), cuda.create_event()
    waits = {
        "context": cuda.synchronize,
        "stream": cuda.synchronize_stream,
        "event": lambda: (cuda.record(event), cuda.synchronize_event(event)),
        "copy": lambda: cuda.read(cell, 8),
        "full queue": lambda: None,
    }
    for launched in count(1):
        cuda.launch(spin, MS)
        if way == "queue full of events":
            cuda.record(event)
        elif launched % 20 == 0:
            waits[way]()
        if launched == 20:
            print("ready")


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def test_a_held_tenants_host_runs_ahead(node):
    job = node.run("--cores 10", queues_when_told, 100)
    job.line()
    job.say()
    assert int(job.line()) > 50


def test_a_held_tenant_does_not_spin(rig):
    def check(card, way):
        job = card.run("--cores 5", waits_by, way)
        card.assert_held("gate", 5, within=2, seconds=0.5)
        # The driver may spin for as long as the tenant has the card.
        assert settling.measure(lambda: [cpu_seconds(job.pid)], 1)[0] < 15

    ways = ["context", "stream", "event", "copy", "full queue", "queue full of events"]
    side_by_side(rig, check, [(way,) for way in ways])


def test_there_are_fences_only_on_a_card_where_someone_has_a_time_limit(rig):
    def is_fenced(job) -> bool:
        job.say()
        return int(job.line()) > 0

    def check(card, flags):
        job = card.run("--memory 8Gi", counts_fences)
        eventually(card.use)
        assert not is_fenced(job)
        limited = card.beside(flags, counts_fences)
        eventually(lambda: is_fenced(job))
        limited.process.stdin.close()
        eventually(lambda: not is_fenced(job))

    limits = ["--cores 30", "--ceiling 30", "--weight 2", "--priority high"]
    side_by_side(rig, check, [(flags,) for flags in limits])


@pytest.mark.sanitized
def test_a_tenant_is_paused_if_the_driver_gives_no_fences(rig):
    def check(card, refuse):
        refuse(card.index)
        card.run("--cores 30", busy, MS, 2)
        eventually(lambda: card.use().get("enforcement") == "pause")
        assert "the driver gives its gate no fences" in card.use()["reason"]
        time.sleep(1)
        card.assert_held("pause", 30, within=4, seconds=1)

    faults = [rig.simulator.refuse_host_registration, rig.simulator.refuse_stream_memory_operations]
    side_by_side(rig, check, [(fault,) for fault in faults])
    assert not rig.events("evasion")
