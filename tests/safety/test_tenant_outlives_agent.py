"""The shim carries on without an agent, and changes nothing for programs that use no GPU."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gpuwarden.native import native_path
from programs import MS, busy
from sim.harness import eventually


def with_shim(rig) -> dict[str, str]:
    preload = rig.environment.get("LD_PRELOAD", "")
    return {"LD_PRELOAD": f"{preload} {native_path('libgpuwarden-shim.so')}"}


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_the_last_share_holds_while_the_agent_is_away(node, number):
    job = node.run("--cores 30", busy, MS, 50)
    job.line()
    node.agent.send_signal(number)
    node.settles({job.pid: 30}, within=2, seconds=1)
    job.identity.send_signal(signal.SIGTERM)
    assert job.process.communicate(timeout=30) == ("", "")


@pytest.mark.sanitized
def test_a_shim_finds_the_next_agent(node):
    job = node.run("--name t --cores 30", busy, MS, 50)
    job.line()
    node.stop_agent(signal.SIGKILL)
    node.start_agent()
    node.set("t", cores=60)
    node.settles({job.pid: 60}, within=2, seconds=1)
    eventually(lambda: node.use("t")["enforcement"] == "gate")


def test_a_process_that_starts_before_the_agent_says_so_and_is_gated_later(rig):
    rig.simulator.start()
    cgroup = rig.cgroup("early")
    job = rig.spawn(busy, MS, 50, cgroup=cgroup, **with_shim(rig))
    assert job.line() == "ready"
    assert "no agent answers" in job.process.stderr.readline()
    rig.start_agent(config=f'[[tenant]]\ncgroup = "{cgroup}"\ncores = 30')
    rig.settles({job.pid: 30}, within=2, seconds=1)
    eventually(lambda: rig.use("early")["enforcement"] == "gate")


def test_a_hung_agent_does_not_hang_a_new_process(node):
    node.agent.send_signal(signal.SIGSTOP)
    assert node.spawn(busy, **with_shim(node)).line() == "ready"


def test_a_program_with_no_driver_sees_no_change(rig):
    program = "import ctypes, ssl; print(hasattr(ctypes.CDLL(None), 'cuInit'))"
    process = rig.popen([sys.executable, "-c", program], **with_shim(rig))
    assert process.communicate(timeout=30) == ("False\n", "")


def test_rtld_next_still_starts_from_the_library_that_asks(rig, tmp_path):
    library = tmp_path / "next.so"
    source = Path(__file__).with_name("next.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)
    # If the search began from the shim, the library would find itself and never return.
    preload = f"{with_shim(rig)['LD_PRELOAD']} {library}"
    process = rig.popen(
        [sys.executable, "-c", "import os; print(os.getpgrp())"], LD_PRELOAD=preload
    )
    assert process.communicate(timeout=30) == (f"{process.pid + 1}\n", "")


def test_a_stub_that_would_have_loaded_the_driver_is_stood_in_for(node):
    """A stub library's call to its own exported cuInit reaches the shim, with no driver loaded."""
    program = "import ctypes, os; print(getattr(ctypes.CDLL(os.environ['SHIM']), 'cuInit')(0))"
    shim = str(native_path("libgpuwarden-shim.so"))
    process = node.popen([sys.executable, "-c", program], SHIM=shim, **node.simulator.environment())
    assert process.communicate(timeout=30) == ("0\n", "")
