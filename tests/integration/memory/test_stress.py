"""Threads and processes race for one slice, with the shim built under ThreadSanitizer."""

import os
import re
import signal
import subprocess
from pathlib import Path

from checkout import NATIVE
from gpuwarden.host.native import native_path
from headers import CUDA_H
from memory.remote import CONTEXT
from needs import missing
from rig import MOUNTS, Job
from waiting import eventually

ROOM = 4000 - 3 * CONTEXT
BUILD = ["cc", "-O1", "-g", "-fsanitize=thread", "-pthread", "-D_GNU_SOURCE"]


def build(folder: Path) -> Path:
    shim, program = folder / "shim.so", folder / "stress"
    probe = [*BUILD, "-xc", "-", "-o", program]
    if subprocess.run(probe, input=b"int main(void) {}", capture_output=True).returncode:
        missing("the C compiler's ThreadSanitizer")
    sources = [f"-I{NATIVE}", f"-I{NATIVE}/include", f"-I{NATIVE}/shim"]
    listed = re.findall(r"\S+\.c\b", (NATIVE / "shim/CMakeLists.txt").read_text())
    sources += [NATIVE / "shim" / name for name in listed]
    library = ["-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-Bsymbolic", "-w"]
    subprocess.run([*BUILD, *library, *sources, "-o", shim, "-ldl"], check=True)
    # Linked ahead of the driver, which has the same effect as a preload.
    parts = [Path(__file__).with_name("stress.c"), shim, native_path("sim/libcuda.so.1")]
    flags = ["-Wall", "-Wextra", "-Werror", "-isystem", CUDA_H.parent]
    subprocess.run([*BUILD, *flags, *parts, "-o", program], check=True)
    return program


def test_a_race_for_the_slice_across_a_restart_of_the_agent(lone_tenant, tmp_path):
    rig, watcher = lone_tenant.rig, lone_tenant.start(None)
    # Without address randomisation, which older sanitizer runtimes cannot cope with.
    enter = 'echo $$ > "$0/cgroup.procs" && exec setarch -R "$1"'
    command = ["sh", "-c", enter, MOUNTS.folder(lone_tenant.cgroup), build(tmp_path)]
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
