"""Nothing that a tenant does with the shim's socket or pages harms the agent or lifts its limit."""

import itertools
import mmap
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from gpuwarden.enforce.contract import COUNTERS_NAME, LIMITS_NAME
from gpuwarden.host.paths import Paths
from proc_lists import open_files
from programs import busy, python_call
from safety.cheats import connect
from waiting import eventually


def tries_to_alter_its_pages() -> None:
    _connection, (limits, counters, _bell) = connect()
    reopened = os.open(f"/proc/self/fd/{limits}", os.O_RDWR)
    attempts = {
        "write": lambda: os.pwrite(limits, bytes(8), 0),
        "write again": lambda: os.pwrite(reopened, bytes(8), 0),
        "map": lambda: mmap.mmap(reopened, 0),
        "shrink limits": lambda: os.ftruncate(limits, 0),
        "shrink counters": lambda: os.ftruncate(counters, 0),
        "grow counters": lambda: os.ftruncate(counters, 1 << 40),
    }
    succeeded = []
    for name, attempt in attempts.items():
        with suppress(PermissionError):
            attempt()
            succeeded.append(name)
    print(succeeded)


def floods(connections: int) -> None:
    kept = []
    for count in range(connections):
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        connection.connect(str(Paths.from_environment().shim_socket))
        with suppress(OSError):
            if count % 2:
                socket.send_fds(connection, [bytes(50_000)], [0, 1, 2])
        kept = [*kept[-200:], connection]
    print("done")
    sys.stdin.read()


def drops_the_shim() -> None:
    environment = {k: v for k, v in os.environ.items() if k != "LD_AUDIT"}
    subprocess.Popen(python_call(busy), env=environment, stdout=subprocess.DEVNULL)
    busy()


def has_its_child_wake_it() -> None:
    me = os.getpid()
    if os.fork():
        busy()
    while True:
        os.kill(me, signal.SIGCONT)
        time.sleep(0.002)


def shared_by(pid: int, simulator: Path) -> dict[tuple[int, int], str]:
    """By device and inode, its descriptors and shared mappings, except the simulated driver's."""
    found = {}
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        _, permissions, _, device, inode, *name = line.split(maxsplit=5)
        if permissions.endswith("s") and not name[0].endswith("gconv-modules.cache"):
            found[os.makedev(*(int(part, 16) for part in device.split(":"))), int(inode)] = name[0]
    found |= {(file.st_dev, file.st_ino): link for link, file in open_files(pid)}
    return {key: name for key, name in found.items() if not name.startswith(str(simulator))}


def test_limits_are_read_only_and_pages_keep_their_size(node):
    assert node.run("--cores 30", tries_to_alter_its_pages).line() == "[]"


def test_no_page_or_descriptor_is_shared_by_two_tenants_or_with_the_schedulers_table(node):
    flags = {"high": "--priority high", "capped": "--cores 30 --memory 4Gi", "unlimited": ""}
    jobs = [node.run(f"--name {name} {each}", busy) for name, each in flags.items()]
    eventually(lambda: all(node.use(name).get("enforcement") == "gate" for name in flags))
    held = [shared_by(job.pid, node.simulator.directory) for job in jobs]
    for names in (" ".join(each.values()) for each in held):
        assert COUNTERS_NAME in names and LIMITS_NAME in names and "socket" in names
    table = shared_by(node.scheduler_pid(), node.simulator.directory)
    held.append({key: name for key, name in table.items() if "gpuwarden-rows" in name})
    assert held[-1]
    for one, other in itertools.combinations(held, 2):
        assert not [one[key] for key in one.keys() & other.keys()]


def test_a_process_that_drops_the_shim_falls_to_pause_within_the_same_share(node):
    node.run("--name t --cores 30", drops_the_shim)
    eventually(lambda: node.use("t").get("enforcement") == "pause")
    assert sorted(process["has_shim"] for process in node.use("t")["processes"]) == [False, True]
    node.settles({None: 29}, within=4, seconds=2)


def test_a_tenant_that_undoes_signals_is_frozen_instead(node):
    node.cgroup()
    node.run("--name t --cores 20 --no-shim", has_its_child_wake_it)
    eventually(lambda: "signals did not hold" in node.use("t").get("reason", ""), 20)
    eventually(lambda: node.shares(None, seconds=1)[0] < 25, 20)


def test_a_flood_of_connections_leaves_the_agent_working_and_no_larger(node):
    neighbour = node.run("--cores 30", busy)
    neighbour.line()
    descriptors = Path(f"/proc/{node.agent.pid}/fd")
    before = len(list(descriptors.iterdir()))
    assert node.run("--no-shim", floods, 3000).line() == "done"
    eventually(lambda: len(list(descriptors.iterdir())) <= before + 8)
    newcomer = node.run("--name new --cores 40", busy)
    node.settles({neighbour.pid: 30, newcomer.pid: 40}, within=2)
    assert node.use("new")["enforcement"] == "gate"
