import json
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from gpuwarden.host.procfs import find_process
from gpuwarden.node.stored import store
from rig import GPUWARDEN, MOUNTS


def processes_under(directory: Path) -> list[int]:
    """Everything that the demo starts inherits its TMPDIR."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"TMPDIR={directory}\0".encode() in (entry / "environ").read_bytes():
                found.append(int(entry.name))
    return found


def test_json(rig):
    done = rig.cli("demo", "--simulate", "--json", "--seconds", "4")
    result = json.loads(done.stdout)
    assert (done.returncode, done.stderr, result["simulated"]) == (0, "", True)
    small, large = result["tenants"]
    assert (small["name"], small["cores"], large["cores"]) == ("small", 30, 60)
    assert 0 < small["measured"] < 45 and small["measured"] < large["measured"] < 80


def test_swap_wakes_each_model_in_turn_and_leaves_nothing_behind(rig):
    scratch = rig.directory / "tmp"
    scratch.mkdir()
    environment = rig.environment | {"TMPDIR": str(scratch)}
    done = rig.cli("demo", "--swap", "--json", "--seconds", "3", env=environment)
    assert (done.returncode, done.stderr) == (0, "")
    result = json.loads(done.stdout)
    requests = result["requests"]
    assert result["simulated"] and len(result["models"]) > result["room_for"]
    assert [each["model"] for each in requests] == (result["models"] * 2)[: len(requests)]
    assert all(each["intact"] for each in requests)
    assert requests[0]["swapped_bytes"] > 0 and requests[0]["wake_seconds"] > 0
    assert not list(filter(find_process, processes_under(scratch))) and not list(scratch.iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_an_interrupted_demo_leaves_nothing_behind(rig, number):
    scratch = rig.directory / "tmp"
    scratch.mkdir()
    terminal = {"FORCE_COLOR": "1", "TERM": "xterm"}
    demo = rig.popen([*GPUWARDEN, "demo", "--simulate"], TMPDIR=str(scratch), **terminal)
    assert any("simulated GPU" in line for line in demo.stdout)
    [stored] = scratch.glob("*/tenants.json")
    cgroups = [MOUNTS.folder(tenant.cgroup) for tenant in store.load(stored) if tenant.cgroup]
    assert len(processes_under(scratch)) > 5
    demo.send_signal(number)
    _, errors = demo.communicate(timeout=30)
    assert (demo.returncode, errors) == (128 + number, "")
    assert not list(filter(find_process, processes_under(scratch)))
    assert not list(scratch.iterdir()) and not any(map(Path.exists, cgroups))
