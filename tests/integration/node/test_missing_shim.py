"""Real processes that lack the shim, each for another cause, and what the agent says of them."""

import json
import os
import signal
import subprocess

import pytest

from gpuwarden.host.native import native_path
from gpuwarden.host.paths import Paths
from gpuwarden.host.procfs import find_process
from gpuwarden.node.missing_shim.evidence import gather
from needs import NOBODY, missing, need_root
from programs import allocator, python_call
from rig import GPUWARDEN, SHIM, Job, Rig
from waiting import eventually

SECRET = "hunter2"
DRIVER = native_path("sim/libcuda.so.1")
WAITS = """
#include <unistd.h>
int main(void) { char c; return write(1, "\\n", 1) + read(0, &c, 1); }
"""


@pytest.fixture(scope="module")
def agent():
    with Rig() as rig:
        rig.start_agent()
        yield rig


def start(rig, flags: str, *through: str) -> Job:
    run = [*GPUWARDEN, "run", *flags.split(), "--", *through]
    return Job(rig.popen([*run, *python_call(allocator), SECRET], TOKEN=SECRET))


def told(rig, job: Job) -> str:
    """The cause and remedy, on which the event, the tenant's state and the process agree."""
    [event] = eventually(lambda: [e for e in rig.events("no_shim") if e["pid"] == job.pid], 20)
    why, name = event["message"].partition(", since ")[2], event["tenant_id"]
    eventually(lambda: f"no shim holds pid {job.pid}, since {why}" in rig.use(name)["reason"])
    assert [process["why_no_shim"] for process in rig.use(name)["processes"]] == [why]
    assert SECRET not in json.dumps([event, rig.tenant(name)]) + rig.log()
    return why


def test_each_way_of_losing_it_under_run_is_named(agent, tmp_path):
    # As a real driver is named, and without a call that came with 525.
    old = DRIVER.read_bytes().replace(b"cuCtxGetId\0", b"cuCtxGetIx\0")
    (tmp_path / "libcuda.so.470.82.01").write_bytes(old)
    (tmp_path / "libcuda.so.1").symlink_to("libcuda.so.470.82.01")
    dropping = ("env", "--unset=LD_AUDIT", f"LD_PRELOAD={agent.environment.get('LD_PRELOAD', '')}")
    absent = f"{dropping[-1]} /{SECRET}/{SHIM.name}"
    ways = {
        "it was started with --no-shim: ": ("--no-shim",),
        "a program dropped the shim": ("", *dropping),
        "it was offered the shim, but": ("", *dropping, absent),
        "its shim cannot see the agent's socket where": ("", "env", f"GPUWARDEN_DIR=/{SECRET}"),
        "its driver, 470, is too old": ("", "env", f"LD_LIBRARY_PATH={tmp_path}"),
    }
    unlimited, gated = start(agent, "--no-shim"), start(agent, "--memory 1Gi")
    jobs = {why: start(agent, f"--memory 1Gi {way[0]}", *way[1:]) for why, way in ways.items()}
    for why, job in jobs.items():
        assert told(agent, job).startswith(why)
    assert not {unlimited.pid, gated.pid} & {event["pid"] for event in agent.events("no_shim")}
    wide = agent.environment | {"COLUMNS": "300"}
    assert "--no-shim: start it again without that" in agent.cli("status", env=wide).stdout


def test_a_service_is_named_once_it_is_given_a_limit(agent):
    cgroup = agent.cgroup("service")
    job = agent.spawn(allocator, cgroup=cgroup)
    [tenant] = eventually(
        lambda: [t for t in agent.tenants() if t["cgroup"] == cgroup and t["gpus"]]
    )
    assert tenant["gpus"][0]["processes"][0]["why_no_shim"] is None
    agent.set(tenant["id"], cores=10)
    assert told(agent, job).startswith("it was not started through gpuwarden: ")


def test_a_shim_that_cannot_call_a_new_agent_is_named_until_it_does(node):
    held, free = (start(node, f"--name {name} --memory 1Gi") for name in ("held", "free"))
    assert held.line() == free.line() == "ready"
    os.kill(held.pid, signal.SIGSTOP)
    node.stop_agent()
    node.start_agent()
    assert "resume it if it is suspended" in told(node, held)
    os.kill(held.pid, signal.SIGCONT)
    eventually(lambda: "no shim" not in node.use("held")["reason"])
    assert len(node.events("no_shim")) == 1


def evidence_of(*command):
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout.readline()
        return gather(find_process(child.pid), None, Paths().shim_socket)


def compiled(program, *flags: str):
    built = subprocess.run(["cc", "-x", "c", "-", *flags, "-o", program], input=WAITS.encode())
    if built.returncode:
        missing(f"cc {' '.join(flags)}")
    return program


def test_a_static_program_is_told_from_one_that_the_loader_was_asked_to_run(tmp_path):
    dynamic = compiled(tmp_path / "dynamic")
    assert evidence_of(compiled(tmp_path / "static", "-static")).is_static
    assert not evidence_of(dynamic).is_static
    assert not evidence_of("/lib64/ld-linux-x86-64.so.2", dynamic).is_static


def test_a_set_uid_program_is_known(tmp_path):
    need_root()
    if os.statvfs(tmp_path).f_flag & os.ST_NOSUID:
        missing("a temporary folder that allows set-uid")
    program = compiled(tmp_path / "program")
    assert not evidence_of(program).is_privileged
    os.chown(program, NOBODY, NOBODY)
    program.chmod(0o4700)
    assert evidence_of(program).is_privileged
