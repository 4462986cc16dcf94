"""Whatever happens to the agent or the pacer, a paused tenant runs again."""

import asyncio
import ctypes
import os
import signal
import socket
import struct
from pathlib import Path

import pytest
import uvloop

from gpuwarden.enforce.pacer import Pacer
from gpuwarden.host.procfs import boot_id, find_process
from programs import MS, busy, spins_for_ever
from rig import is_stopped
from waiting import eventually, stays


@pytest.fixture
def held(node):
    """A tenant so deep in debt that it stays stopped for seconds unless something intervenes."""
    job = node.run("--name t --cores 1 --no-shim", busy, MS, 300)
    eventually(lambda: node.use("t").get("output") == 0 and stays(lambda: is_stopped(job.pid), 0.3))
    return job


def runs_freely(job, within=4):
    eventually(lambda: not is_stopped(job.pid), within)
    return stays(lambda: not is_stopped(job.pid), 1)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
@pytest.mark.sanitized
def test_the_agent_ends_or_hangs(node, held, number):
    os.killpg(node.agent.pid, number)
    assert runs_freely(held)


def test_an_agent_that_wakes_holds_its_tenants_again(node, held):
    node.agent.send_signal(signal.SIGSTOP)
    assert runs_freely(held)
    node.agent.send_signal(signal.SIGCONT)
    eventually(lambda: is_stopped(held.pid))


def test_the_agent_and_the_pacer_are_killed_together(node, held):
    pacer = node.pacer_pid()
    os.kill(pacer, signal.SIGSTOP)  # So that it cannot tidy up between the two kills.
    node.stop_agent(signal.SIGKILL)
    assert is_stopped(held.pid)
    os.kill(pacer, signal.SIGKILL)
    assert runs_freely(held)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_or_hung_pacer_is_replaced(node, held, number):
    pacer = node.pacer_pid()
    os.kill(pacer, number)
    eventually(lambda: node.events("pacer_restarted"))
    assert node.pacer_pid() not in (None, pacer)
    node.set("t", cores=100)
    assert runs_freely(held)


@pytest.mark.parametrize("rescuer", ["release", "agent"])
@pytest.mark.sanitized
def test_the_journal_lets_a_successor_resume(node, held, rescuer):
    pacer = node.pacer_pid()
    os.kill(pacer, signal.SIGSTOP)
    node.stop_agent(signal.SIGKILL)
    eventually(lambda: is_stopped(pacer))
    os.kill(int(Path(f"/proc/{pacer}/task/{pacer}/children").read_text()), signal.SIGKILL)
    assert stays(lambda: is_stopped(held.pid), 0.3)
    if rescuer == "release":
        assert node.cli("release").returncode == 0
    else:
        node.start_agent("--dry-run")
    assert runs_freely(held)


def write_journal(rig, process, boot, version=1):
    """Format 1, which every later release must be able to read."""
    header = struct.pack("8sQ48s", b"GWSTOPS", version, f"{boot}\n".encode())
    rig.paths.journal.write_bytes(header + struct.pack("qQx", process.pid, process.start_ticks))


@pytest.mark.parametrize("record", ["right", "reused pid", "earlier boot", "newer format"])
@pytest.mark.sanitized
def test_release_resumes_only_the_very_process_recorded(rig, record):
    sleeper = rig.popen(["sleep", "60"])
    sleeper.send_signal(signal.SIGSTOP)
    eventually(lambda: is_stopped(sleeper.pid))
    process = find_process(sleeper.pid)
    if record == "reused pid":
        process = type(process)(process.pid, process.start_ticks - 1)
    boot = "0" * 36 if record == "earlier boot" else boot_id()
    write_journal(rig, process, boot, version=2 if record == "newer format" else 1)
    done = rig.cli("release")
    assert (str(sleeper.pid) in done.stdout) == (not is_stopped(sleeper.pid)) == (record == "right")
    assert ("newer" in done.stderr) == (record == "newer format")
    rig.paths.journal.unlink()


@pytest.mark.sanitized
def test_a_stop_by_someone_else_during_ours_is_kept(node, held):
    os.kill(held.pid, signal.SIGSTOP)
    node.set("t", cores=60)
    assert stays(lambda: is_stopped(held.pid), 1.5)
    node.stop_agent()
    node.cli("release")
    assert is_stopped(held.pid)
    os.kill(held.pid, signal.SIGCONT)
    assert runs_freely(held)


def test_a_stop_by_someone_else_outlasts_a_killed_pacer(node, held):
    os.kill(held.pid, signal.SIGSTOP)
    node.set("t", cores=60)
    assert stays(lambda: is_stopped(held.pid), 1.5)
    os.kill(node.pacer_pid(), signal.SIGKILL)
    eventually(lambda: node.events("pacer_restarted"))
    assert stays(lambda: is_stopped(held.pid), 0.5)


def test_a_stop_by_someone_else_before_ours_is_kept(node):
    job = node.run("--name t --no-shim", busy, MS, 2000)
    job.line()
    eventually(lambda: node.use("t").get("usage"))
    os.kill(job.pid, signal.SIGSTOP)  # Its queue keeps the GPU busy, so it is wanted paused.
    node.set("t", cores=50)
    assert stays(lambda: is_stopped(job.pid), 2)
    node.stop_agent()
    assert is_stopped(job.pid)


def test_a_debt_that_cannot_be_repaid_still_leaves_turns(rig):
    rig.start_agent(config="[control.pause]\nlongest_stop_seconds = 0.3")
    job = rig.run("--name t --cores 5 --no-shim", spins_for_ever)
    eventually(lambda: rig.use("t").get("output") == 0 and is_stopped(job.pid))
    for word in ("one", "two", "three"):
        job.say(word)
        assert job.line() == word


def test_a_debuggers_visit_does_not_leave_it_stopped(node, held):
    libc, attach, detach, all_threads = ctypes.CDLL(None), 16, 17, 0x40000000
    assert libc.ptrace(attach, held.pid, 0, 0) == 0
    os.waitpid(held.pid, all_threads)
    assert libc.ptrace(detach, held.pid, 0, 0) == 0
    pending = Path(f"/proc/{held.pid}/status").read_text().partition("SigPnd:")[2].split()[0]
    assert int(pending, 16) == 1 << (signal.SIGSTOP - 1)
    node.stop_agent()
    assert runs_freely(held)


def test_a_dead_pacer_is_replaced_without_waiting_for_the_next_check(tmp_path, monkeypatch):
    monkeypatch.setattr("gpuwarden.enforce.child.CHECK_INTERVAL", 3600)

    async def kill_it_twice(turns: socket.socket) -> None:
        pacer, restarts = Pacer(tmp_path / "journal", 5, turns), asyncio.Queue()
        await pacer.start()
        supervisor = asyncio.create_task(pacer.supervise(lambda: restarts.put_nowait(None)))
        try:
            for _ in range(2):
                pacer._child.kill()
                await asyncio.wait_for(restarts.get(), 10)
        finally:
            supervisor.cancel()
            await pacer.stop()

    turns, unused = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with turns, unused:
        uvloop.run(kill_it_twice(turns))
