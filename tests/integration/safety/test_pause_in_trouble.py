"""Trouble around the pacer neither lifts a share in silence nor leaves anyone frozen."""

import os
import resource
import signal
import struct
from contextlib import suppress
from pathlib import Path

import pytest

from gpuwarden.host.native import native_path
from gpuwarden.host.procfs import find_process
from programs import MS, busy
from rig import MOUNTS, is_stopped
from waiting import eventually, stays


def children(pid: int) -> list[int]:
    return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


def kill_all_three(rig) -> None:
    """Agent, pacer and rescuer, with none of them able to tidy up."""
    pacer = find_process(rig.pacer_pid())
    rig.agent.send_signal(signal.SIGSTOP)
    pacer.send_signal(signal.SIGSTOP)
    eventually(lambda: is_stopped(pacer.pid))
    for pid in (*children(pacer.pid), pacer.pid):
        os.kill(pid, signal.SIGKILL)
    rig.stop_agent(signal.SIGKILL)
    eventually(lambda: not pacer.is_alive())


def leads_a_job(depth: int) -> None:
    """A process with a group of its own is frozen, whoever its parent is."""
    if os.fork():
        os.wait()
        return
    os.setpgrp()
    print(os.getpid())
    busy(MS, depth)


class Box:
    """A frozen job in a cgroup that the config limits, so that nothing need be stored."""

    def __init__(self, rig, cores: int = 1) -> None:
        self._rig, self._cgroup = rig, rig.cgroup("box")
        self.config = f'[[tenant]]\ncgroup = "{self._cgroup}"\ncores = {cores}'

    def start(self, depth: int = 300) -> None:
        self.pid = int(self._rig.spawn(leads_a_job, depth, cgroup=self._cgroup).line())

    def is_frozen(self) -> bool:
        with suppress(OSError):
            cell = MOUNTS.folder(self._cgroup) / f"gpuwarden-pause-{self.pid}"
            return (cell / "cgroup.freeze").read_text() == "1\n"
        return False


@pytest.fixture
def frozen(rig):
    box = Box(rig)
    rig.start_agent(config=box.config)
    box.start()
    eventually(lambda: stays(box.is_frozen, 0.3))
    return box


@pytest.mark.parametrize("blow", ["both hang", "their cgroup is killed"])
@pytest.mark.sanitized
def test_a_frozen_job_outlasts_agent_and_pacer(rig, blow):
    box, home = Box(rig), MOUNTS.folder(rig.cgroup("agent"))
    rig.start_agent(config=box.config)
    # A pacer that is born in the agent's cgroup, as in a container.
    (home / "cgroup.procs").write_text(str(rig.agent.pid))
    os.kill(rig.pacer_pid(), signal.SIGKILL)
    eventually(lambda: rig.events("pacer_restarted"))
    box.start()
    eventually(lambda: stays(box.is_frozen, 0.3))
    (home / ("cgroup.freeze" if blow == "both hang" else "cgroup.kill")).write_text("1")
    eventually(lambda: not box.is_frozen(), 2)


@pytest.mark.sanitized
def test_a_job_that_leaves_its_cell_is_frozen_in_a_new_one(rig, frozen):
    home = MOUNTS.folder(rig.cgroup("box"))
    cell = home / f"gpuwarden-pause-{frozen.pid}"
    old = cell.stat().st_ino
    (home / "cgroup.procs").write_text(str(frozen.pid))

    def is_frozen_anew() -> bool:
        with suppress(FileNotFoundError):
            return cell.stat().st_ino != old and frozen.is_frozen()
        return False

    eventually(is_frozen_anew)


def test_a_lost_rescuer_is_replaced(rig, frozen):
    for number in (signal.SIGKILL, signal.SIGSTOP):
        before, (rescuer,) = len(rig.events("pacer_restarted")), children(rig.pacer_pid())
        os.kill(rescuer, number)
        eventually(lambda before=before: len(rig.events("pacer_restarted")) > before)
        assert find_process(rescuer) is None and len(children(rig.pacer_pid())) == 1
        eventually(frozen.is_frozen)


@pytest.fixture
def on_small_disk(rig, small_disk, tmp_path):
    """Move the agent's folder there, and give a way to run commands beside it."""
    # Its own path again, since the agent knows the simulated device file by how its path ends.
    folder = small_disk[0].parent / rig.directory.relative_to("/")
    folder.mkdir(parents=True)
    for name in ("agent.log", "config.toml"):  # These are the test's own, and need room.
        (folder / name).symlink_to(tmp_path / name)
    rig.directory.rmdir()
    rig.directory.symlink_to(folder)
    yield small_disk[1]
    if rig.agent:  # The test may have been skipped.
        rig.stop_agent()
    rig.simulator.stop()
    log = rig.log()
    rig.directory.unlink()
    rig.directory.mkdir()
    (rig.directory / "agent.log").write_text(log)


def test_shares_hold_on_a_disk_that_was_full_from_the_start(rig, on_small_disk):
    succeeds = on_small_disk
    box = Box(rig, cores=10)
    rig.simulator.start()
    assert not succeeds("cat /dev/zero > disk/filler")
    rig.start_agent(config=box.config)
    os.kill(rig.pacer_pid(), signal.SIGKILL)
    eventually(lambda: rig.events("pacer_restarted"))
    box.start(depth=2)
    rig.settles({box.pid: 10}, within=5, seconds=0.5)
    assert rig.paths.journal.stat().st_size == 0
    assert succeeds("rm disk/filler")
    eventually(lambda: rig.paths.journal.stat().st_size)


def test_shares_hold_when_the_disk_fills(rig, on_small_disk):
    succeeds = on_small_disk
    rig.start_agent(config=f'[[tenant]]\ncgroup = "{rig.cgroup()}/*"\ncores = 10')
    assert not succeeds("cat /dev/zero > disk/filler")
    jobs = [rig.spawn(busy, MS, 2, cgroup=rig.cgroup(name)) for name in "abc"]
    rig.settles({job.pid: 10 for job in jobs}, within=5, seconds=0.5)


@pytest.mark.sanitized
def test_status_says_when_the_pacer_cannot_hold_a_process(node):
    pacer = node.pacer_pid()
    limits = resource.prlimit(pacer, resource.RLIMIT_NOFILE)
    resource.prlimit(pacer, resource.RLIMIT_NOFILE, (3, limits[1]))
    job = node.run("--name t --cores 10 --no-shim", busy)
    eventually(lambda: "Too many open files" in node.use("t").get("reason", ""))
    resource.prlimit(pacer, resource.RLIMIT_NOFILE, limits)
    eventually(lambda: is_stopped(job.pid))
    eventually(lambda: "cannot be paused" not in node.use("t")["reason"])


def test_a_pacer_that_cannot_be_restarted_does_not_end_the_agent(rig, tmp_path):
    for file in native_path("gw-pacer").parent.iterdir():
        (tmp_path / file.name).symlink_to(file)
    rig.environment["GPUWARDEN_NATIVE"] = str(tmp_path)
    rig.start_agent()
    job = rig.run("--name t --cores 10 --no-shim", busy)
    (tmp_path / "gw-pacer").unlink()
    (tmp_path / "gw-pacer").touch()
    os.kill(rig.pacer_pid(), signal.SIGKILL)
    eventually(lambda: "pacer cannot be started" in rig.use("t").get("reason", ""))
    (tmp_path / "gw-pacer").unlink()
    (tmp_path / "gw-pacer").symlink_to(native_path("gw-pacer"))
    eventually(lambda: is_stopped(job.pid) and "cannot be paused" not in rig.use("t")["reason"])


@pytest.mark.parametrize(
    "content", [b"GWST", struct.pack("8sQ48s", b"GWSTOPS", 2, b"")], ids=["cut short", "newer"]
)
@pytest.mark.sanitized
def test_a_journal_that_cannot_be_read_is_kept_aside_and_nobody_stays_frozen(rig, frozen, content):
    kill_all_three(rig)
    assert frozen.is_frozen()
    rig.paths.journal.write_bytes(content)
    rig.start_agent(config=frozen.config.replace("cores = 1", "cores = 90"))
    eventually(lambda: not frozen.is_frozen(), 2)
    assert [kept.read_bytes() for kept in rig.directory.glob("stops.journal.damaged-*")] == [
        content
    ]
    rig.set("box", cores=1)
    eventually(frozen.is_frozen)


@pytest.mark.sanitized
def test_a_deleted_journal_is_put_back_with_the_stops_in_force(rig, frozen):
    rig.paths.journal.unlink()
    eventually(lambda: rig.paths.journal.exists() and rig.paths.journal.stat().st_size > 64, 3)
    kill_all_three(rig)
    assert str(frozen.pid) in rig.cli("release").stdout
    assert not frozen.is_frozen()
