import signal
import subprocess
from pathlib import Path

import pytest

import cores
from rig import Rig, missing

# A shell starts background commands with these ignored, and our children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture(scope="session", autouse=True)
def awake_cores():
    with cores.kept_awake():
        yield


@pytest.fixture
def rig():
    """A node with no agent yet."""
    rig = Rig()
    yield rig
    log = rig.log()
    rig.close()
    assert "Traceback" not in log and "Sanitizer" not in log and "runtime error" not in log, log


@pytest.fixture
def node(rig):
    """A node with one GPU and an agent on its defaults."""
    rig.start_agent()
    return rig


@pytest.fixture
def small_disk(tmp_path):
    """A tmpfs in a private mount namespace: its folder, and a way to run commands on it."""
    (tmp_path / "disk").mkdir()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    script = "mount -t tmpfs -o size=128k tmpfs disk && echo 0 && exec sh"
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script]
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as shell:
        if shell.stdout.readline() != "0\n":
            missing("the right to mount a tmpfs in a private namespace")

        def succeeds(line: str) -> bool:
            shell.stdin.write(f"{line} 2> /dev/null; echo $?\n")
            return shell.stdout.readline() == "0\n"

        yield Path(f"/proc/{shell.pid}/cwd/disk/spool"), succeeds
