"""A parent that watches for its child's stops must neither hang nor go on without it."""

import os
import shlex
import signal
import sys
import threading

import pytest

from needs import need_root
from programs import MS, busy, python_call
from rig import GPUWARDEN, MOUNTS, Job, cgroup_of, is_stopped
from waiting import eventually, stays

WRAPPERS = {
    "su": lambda line: ["su", "root", "-c", f"exec {line}"],
    "two deep": lambda line: ["su", "root", "-c", f"exec /usr/sbin/runuser -u root -- {line}"],
    "job control": lambda line: ["bash", "-c", f"set -m; {line}; exit $?"],
}


def start_agent(rig, freezer: bool) -> None:
    need_root()
    rig.cgroup()
    script = f'umount {MOUNTS.unified} && exec "$@"'
    through = [] if freezer else ["unshare", "--mount", "sh", "-c", script, "sh"]
    rig.start_agent(through=through)


def works_until_told() -> None:
    threading.Thread(target=busy, args=(MS, 4), daemon=True).start()
    sys.stdin.readline()
    os._exit(7)


@pytest.fixture
def wrapped(rig):
    jobs = []

    def start(wrapper: str, cores: int, *call) -> Job:
        command = WRAPPERS[wrapper](shlex.join(python_call(*call)))
        flags = ["--name", "t", "--no-shim", "--cores", str(cores)]
        jobs.append(Job(rig.popen([*GPUWARDEN, "run", *flags, "--", *command])))
        return jobs[-1]

    yield start
    for job in jobs:  # It has left the process group that the rig ends.
        if job.is_alive():
            job.identity.send_signal(signal.SIGKILL)


def is_held(pid: int) -> bool:
    cgroup = cgroup_of(pid)
    freeze = MOUNTS.folder(cgroup) / "cgroup.freeze"
    return is_stopped(pid) or (cgroup != "/" and freeze.read_text() == "1\n")


@pytest.mark.parametrize(("wrapper", "freezer"), [("su", True), ("two deep", False)])
def test_a_wrapped_job_is_held_and_ends(rig, wrapped, wrapper, freezer):
    start_agent(rig, freezer)
    job = wrapped(wrapper, 20, works_until_told)
    eventually(lambda: job.process.poll() or is_held(job.pid))
    assert job.process.poll() is None
    rig.settles({job.pid: 20}, within=8, seconds=0.5)
    job.say()
    assert job.process.wait(10) == 7


def test_with_no_freezer_a_shells_foreground_job_is_left_alone_and_reported(rig, wrapped):
    start_agent(rig, freezer=False)
    job = wrapped("job control", 20, works_until_told)
    eventually(lambda: job.process.poll() or "job control" in rig.use("t").get("reason", ""))
    job.say()
    assert job.process.wait(10) == 7


@pytest.mark.parametrize("freezer", [True, False])
@pytest.mark.sanitized
def test_agent_and_pacer_die_together(rig, wrapped, freezer):
    start_agent(rig, freezer)
    job = wrapped("su", 1, busy, MS, 300)
    eventually(lambda: stays(lambda: is_held(job.pid), 0.3))
    pacer = rig.pacer_pid()
    os.kill(pacer, signal.SIGSTOP)
    rig.stop_agent(signal.SIGKILL)
    os.kill(pacer, signal.SIGKILL)
    eventually(lambda: not is_held(job.pid) and not is_stopped(job.identity.parent), 2)
