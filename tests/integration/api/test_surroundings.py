"""The agent goes on whatever happens to its log, its terminal, its files or the host's names."""

import fcntl
import hashlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import termios
import urllib.request

import pytest

from needs import NOBODY, need_root
from proc_lists import open_files
from programs import allocator, busy
from rig import GPUWARDEN, MOUNTS, is_stopped
from waiting import eventually


def start(rig, prefix=(), **options):
    rig.simulator.start()
    (rig.directory / "config.toml").touch()
    command = [
        *prefix,
        *GPUWARDEN,
        "agent",
        "--simulate",
        "--config",
        rig.directory / "config.toml",
    ]
    rig.agent = subprocess.Popen(command, env=rig.environment, start_new_session=True, **options)
    rig.adopt(rig.agent)
    rig.await_agent()


def said(rig):
    return " ".join(event["message"] for event in rig.events("agent_problem"))


def fill_the_log(rig):
    (rig.directory / "config.toml").write_text(f"{'x' * 8000} = 1")
    while "the log cannot be written" not in str(rig.problems()):
        for _ in range(20):
            assert rig.client.exchange("POST", "/v1/reload")[0] == 422


def test_a_log_that_nobody_reads_holds_up_nothing(rig):
    start(rig, stderr=subprocess.PIPE)
    fill_the_log(rig)
    job = rig.run("--no-shim --cores 20", busy)
    rig.settles({job.pid: 20}, within=5)
    assert any(b"of this log were dropped" in line for line in rig.agent.stderr)
    eventually(lambda: not rig.problems())
    fill_the_log(rig)
    assert rig.stop_agent() == 0


def test_a_closed_log_is_reported_on_the_probe_which_still_passes(rig):
    port = rig.port()
    (rig.directory / "config.toml").write_text(
        f"prometheus = {{host = '127.0.0.1', port = {port}}}"
    )
    start(rig, stderr=subprocess.PIPE)
    rig.agent.stderr.close()
    rig.client.request("POST", "/v1/reload")

    def probe():
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/healthz", timeout=15) as answer:
            return json.load(answer).get("problems")

    eventually(lambda: "Broken pipe" in str(probe()))
    assert rig.stop_agent() == 0


def test_mount_points_may_be_any_bytes(rig):
    need_root()
    rig.cgroup()
    odd = rig.directory / os.fsdecode(b"caf\xe9 \\040\r\x0b")
    odd.mkdir()
    script = 'mount -t cgroup2 none "$0" && umount -l "$1" && shift && exec "$@"'
    start(rig, ["unshare", "--mount", "sh", "-c", script, odd, MOUNTS.unified])
    rig.run("--name a", allocator)
    assert rig.tenant("a")["cgroup"]  # It could only be made through that mount.


def test_cgroups_and_programs_may_have_any_name(node):
    parent = node.cgroup()
    names = [os.fsdecode(name) for name in (b"job\xfe", b"job\xff", b"job\r0::")]
    jobs = [node.spawn(oddly_named, cgroup=node.cgroup(f"{name}/in")) for name in names]

    def tenants():
        return node.tenants()

    eventually(lambda: len(tenants()) == len(jobs))
    for tenant in tenants():
        assert tenant["cgroup"].startswith(f"{parent}/job")
        assert MOUNTS.folder(tenant["cgroup"]).is_dir()
        node.set(tenant["id"], cores=10)
    node.stop_agent()
    node.start_agent()
    assert [tenant["limits"]["cores"] for tenant in tenants()] == [10] * len(jobs)
    assert node.cli("status").returncode == 0


def oddly_named() -> None:
    with open("/proc/self/comm", "wb") as name:  # noqa: PTH123
        name.write(b"\xff) Z \n(")
    allocator()


def test_sighup_reloads_on_a_terminal_and_a_hang_up_ends_nothing(rig):
    ours, theirs = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    start(rig, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0), **streams)
    os.close(theirs)
    rig.agent.send_signal(signal.SIGHUP)
    eventually(lambda: rig.answers() and rig.events("reloaded"))
    os.close(ours)
    eventually(lambda: "terminal hung up" in said(rig))
    assert len(rig.events("reloaded")) == 1
    assert rig.stop_agent() == 0


@pytest.mark.parametrize("whole_folder", [False, True])
def test_deleted_files_are_put_back_and_no_second_agent_starts(rig, whole_folder):
    rig.start_agent()
    assert rig.run("--name old --cores 20", allocator).line() == "ready"
    paths = rig.paths
    link = paths.for_containers / paths.shim_socket.name
    rig.agent.send_signal(signal.SIGSTOP)  # So that the second comes before they are back.
    eventually(lambda: is_stopped(rig.agent.pid))
    for path in (paths.api_socket, paths.shim_socket, paths.lock, link):
        path.unlink()
    if whole_folder:
        shutil.rmtree(paths.for_containers)
        paths.stored_tenants.unlink()
        aside = rig.directory.rename(f"{rig.directory}-aside")
    try:
        second = rig.popen([*GPUWARDEN, "agent", "--simulate"])
        assert "already running" in second.stderr.readline() and second.wait(10) == 1
    finally:
        if whole_folder:  # The simulator and the log are the test's, and not the agent's.
            shutil.rmtree(rig.directory)
            rig.directory.mkdir(mode=0o755)
            for name in ("sim", "agent.log", "stops.journal"):
                (aside / name).rename(rig.directory / name)
            shutil.rmtree(aside)
        rig.agent.send_signal(signal.SIGCONT)
    eventually(lambda: rig.answers() and "put back" in said(rig))
    assert link.samefile(paths.shim_socket) and "old" in paths.stored_tenants.read_text()
    with paths.lock.open("w") as lock, pytest.raises(BlockingIOError):
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    rig.run("--name new --cores 20", busy)
    eventually(lambda: rig.use("new").get("enforcement") == "gate")


def holds_a_mark_as_nobody(name) -> None:
    os.setuid(NOBODY)
    fcntl.lockf(os.memfd_create(name), fcntl.LOCK_EX)
    print("ready")
    sys.stdin.read()


def test_another_users_mark_does_not_keep_the_agent_from_starting(rig):
    need_root()
    name = f"gpuwarden-agent-{hashlib.sha256(bytes(rig.directory.resolve())).hexdigest()}"
    assert rig.spawn(holds_a_mark_as_nobody, name).line() == "ready"
    rig.start_agent()
    assert any(name in link for link, _ in open_files(rig.agent.pid))


def test_a_port_that_is_taken_does_not_keep_the_agent_from_starting(rig):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        rig.start_agent(config=f"api = {{ port = {port}, token = '0123456789abcdefgh' }}")
        assert "change api.host or api.port" in str(rig.problems())
    eventually(lambda: not rig.problems())
    socket.create_connection(("127.0.0.1", port)).close()
