"""Only processes that hold the GPU are paused, and never in a way that a shell or runtime sees."""

import os
import resource
import select
import shlex
import signal
import subprocess
import sys
import threading
import time

import pytest

from gpuwarden.host.procfs import find_process
from programs import MS, busy, open_gpu, python_call
from rig import MOUNTS, cgroup_of, is_stopped
from waiting import eventually, stays


def with_a_helper() -> None:
    """Start a process that never uses the GPU, at each line of input."""
    cuda, spin = open_gpu()
    while True:
        if select.select([sys.stdin], [], [], 0)[0]:
            sys.stdin.readline()
            print(subprocess.Popen(["sleep", "600"]).pid)
        cuda.launch(spin, MS)
        cuda.synchronize()


def is_frozen(cgroup: str) -> bool:
    return (MOUNTS.folder(cgroup) / "cgroup.freeze").read_text().strip() == "1"


class Shell:
    """An interactive bash on a terminal of its own, inside a limited cgroup."""

    def __init__(self, rig, cores: int) -> None:
        self.cgroup = rig.cgroup("box")
        rig.start_agent(config=f'[[tenant]]\ncgroup = "{self.cgroup}"\ncores = {cores}')
        self.terminal, theirs = os.openpty()
        self.process = subprocess.Popen(
            ["setsid", "--ctty", "bash", "--norc", "--noediting", "-i"],
            env=rig.environment | rig.simulator.environment() | {"PS1": ""},
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
        )
        os.close(theirs)
        (MOUNTS.folder(self.cgroup) / "cgroup.procs").write_text(str(self.process.pid))

    def start(self, function, *arguments) -> int:
        self.type(shlex.join(python_call(function, *arguments)) + "\n")
        pid = self.read_number()
        eventually(lambda: cgroup_of(pid) != self.cgroup and is_frozen(cgroup_of(pid)))
        return pid

    def type(self, text: str) -> None:
        os.write(self.terminal, text.encode())

    def read_number(self) -> int:
        text = ""
        while not (numbers := [line for line in text.split("\r\n")[:-1] if line.isdigit()]):
            text += os.read(self.terminal, 4096).decode()
        return int(numbers[0])

    def foreground(self) -> int:
        return os.tcgetpgrp(self.terminal)


@pytest.fixture
def shell(rig):
    shell = Shell(rig, cores=30)
    yield shell
    shell.process.kill()
    shell.process.wait()
    os.close(shell.terminal)


def test_signals_reach_only_the_process_on_the_gpu(node):
    job = node.run("--cores 10 --no-shim", with_a_helper)
    job.say()
    helper = int(job.line())
    eventually(lambda: is_stopped(job.pid))
    assert stays(lambda: not is_stopped(helper) and not is_stopped(job.process.pid), 1)


def test_a_process_with_no_limit_or_on_the_gate_is_never_stopped(node):
    jobs = [node.run(flags, busy) for flags in ("--no-shim", "--cores 10")]
    assert stays(lambda: not any(is_stopped(job.pid) for job in jobs), 2)


@pytest.mark.sanitized
def test_a_foreground_job_is_frozen_in_a_child_cgroup_and_keeps_its_terminal(rig, shell):
    pid = shell.start(busy, MS, 1)
    assert cgroup_of(pid) == f"{shell.cgroup}/gpuwarden-pause-{pid}"
    assert stays(lambda: shell.foreground() == pid and not is_frozen(shell.cgroup), 1)
    rig.settles({pid: 30}, within=3)
    rig.stop_agent()
    assert cgroup_of(pid) == shell.cgroup
    assert not list(MOUNTS.folder(shell.cgroup).glob("gpuwarden-*"))


def test_a_child_born_in_the_pause_cgroup_is_let_out(shell):
    shell.start(with_a_helper)
    shell.type("\n")
    helper = shell.read_number()
    eventually(lambda: cgroup_of(helper) == shell.cgroup)


def test_ctrl_z_works_on_a_frozen_job_and_is_not_undone(shell):
    pid = shell.start(busy, MS, 1)
    shell.type("\x1a")
    eventually(lambda: shell.foreground() == shell.process.pid)
    assert stays(lambda: is_stopped(pid), 1)


@pytest.mark.parametrize("blow", ["agent", "both"])
def test_a_frozen_job_is_thawed_after_a_crash(rig, shell, blow):
    cell = cgroup_of(shell.start(busy, MS, 300))
    rig.set("box", cores=1)
    eventually(lambda: stays(lambda: is_frozen(cell), 0.5))
    if blow == "both":
        pacer = rig.pacer_pid()
        os.kill(pacer, signal.SIGSTOP)
        rig.stop_agent(signal.SIGKILL)
        os.kill(pacer, signal.SIGKILL)
    else:
        rig.stop_agent(signal.SIGKILL)
    eventually(lambda: not is_frozen(cell), 2)
    assert stays(lambda: not is_frozen(cell), 0.5)


def test_a_pacer_with_no_descriptor_left_still_thaws(rig, shell):
    cell = cgroup_of(shell.start(busy, MS, 300))
    rig.set("box", cores=1)
    eventually(lambda: stays(lambda: is_frozen(cell), 0.5))
    resource.prlimit(rig.pacer_pid(), resource.RLIMIT_NOFILE, (3, 3))
    rig.stop_agent(signal.SIGKILL)
    eventually(lambda: stays(lambda: not is_frozen(cell), 0.5), 4)


def test_a_container_that_its_user_paused_stays_paused(rig, shell):
    pid = shell.start(busy, MS, 1)
    (MOUNTS.folder(shell.cgroup) / "cgroup.freeze").write_text("1")
    time.sleep(0.3)
    assert rig.shares(pid, seconds=1) == [0]
    rig.stop_agent()
    assert rig.shares(pid, seconds=0.5) == [0]


def launches_a_job_and_leaves() -> None:
    job = subprocess.Popen(python_call(busy, MS, 300), process_group=0, stdout=subprocess.PIPE)
    job.stdout.readline()
    job.stdout.readline()
    print(job.pid)
    sys.stdin.readline()


def test_a_job_survives_its_launcher_leaving_while_it_is_held(rig):
    rig.start_agent(config=f'[[tenant]]\ncgroup = "{rig.cgroup("box")}"\ncores = 1')
    launcher = rig.spawn(launches_a_job_and_leaves, cgroup=rig.cgroup("box"))
    job = find_process(int(launcher.line()))
    eventually(lambda: rig.use("box").get("output") == 0 and rig.shares(None, seconds=0.3) == [0])
    launcher.say()
    launcher.process.wait(10)
    assert stays(job.is_alive, 0.5)


def leaves_its_group() -> None:
    threading.Thread(target=lambda: sys.stdin.readline() and os.setpgrp()).start()
    busy(MS, 1)


def test_a_process_that_becomes_a_job_while_it_is_paused_is_frozen_from_then_on(rig):
    """Signals would have it killed by SIGHUP if its launcher left during a stop."""
    rig.cgroup()
    rig.start_agent()
    job = rig.run("--no-shim --cores 5", leaves_its_group)
    pid, box = job.pid, cgroup_of(job.pid)
    eventually(lambda: is_stopped(pid))
    job.say()
    eventually(lambda: cgroup_of(pid) != box and is_frozen(cgroup_of(pid)))
    assert stays(lambda: not is_stopped(pid), 0.5)


def ends_slowly() -> None:
    def save(*_):
        began = time.process_time()
        while time.process_time() < began + 0.3:
            pass
        os._exit(7)

    signal.signal(signal.SIGTERM, save)
    busy(MS, 2000)


def test_a_process_deep_in_debt_may_end_at_full_speed(rig):
    rig.start_agent(config="[control.pause]\nlongest_stop_seconds = 60")
    job = rig.run("--no-shim --cores 1", ends_slowly)
    assert job.line() == "ready"
    eventually(lambda: stays(lambda: is_stopped(job.pid), 1), 20)
    job.identity.send_signal(signal.SIGTERM)
    assert job.process.wait(15) == 7  # Its turns would have taken 30 s to add up to that.
