"""Neither a flood of connections nor a lack of descriptors lifts a limit."""

import json
import os
import resource
import signal
import socket
import sys
import urllib.request
from pathlib import Path

from gpuwarden.host.paths import Paths
from needs import need_root
from programs import busy
from waiting import eventually, stays

FLOOD = 1500


def limit_files(rig, most):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.prlimit(rig.agent.pid, resource.RLIMIT_NOFILE, (most, hard))


def problems(rig):
    return " ".join(rig.problems())


def floods(address) -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    kept = [socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET)]
    kept += (socket.socket(kept[0].family) for _ in range(FLOOD - 1))
    for number, line in enumerate(kept):
        line.connect(address)
        if number % 2:
            line.send(b"PATCH /v1/gpus/0 HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{")
    print("done")
    sys.stdin.read()


def floods_as_shims(count, uid=None) -> None:
    """A process has only one connection, so it takes many."""
    if uid:
        os.setuid(uid)
    told, tell = os.pipe()
    for _ in range(count):
        if os.fork() == 0:
            line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            line.connect(str(Paths.from_environment().shim_socket))
            os.write(tell, b"+" if line.recv(64) else b"-")
            sys.stdin.read()
            os._exit(0)
        os.read(told, 1)
    print("done")
    sys.stdin.read()


def test_idle_connections_take_nothing_from_enforcement_or_status(rig):
    api, scrapes = rig.port(), rig.port()
    rig.start_agent(
        config=f"api = {{ port = {api}, token = '0123456789abcdefgh' }}\n"
        f"prometheus = {{ host = '127.0.0.1', port = {scrapes} }}"
    )
    limit_files(rig, 1024)
    job = rig.run("--name a --no-shim --cores 20", busy)
    eventually(lambda: rig.use("a").get("throttled"))
    addresses = (str(rig.paths.api_socket), ("127.0.0.1", api), ("127.0.0.1", scrapes))
    for flood in [rig.spawn(floods, address) for address in addresses]:
        assert flood.line() == "done"
    assert rig.cli("status").returncode == 0
    with urllib.request.urlopen(f"http://127.0.0.1:{scrapes}/healthz", timeout=20) as answer:
        assert json.load(answer) == {"status": "ok", "problems": []}
    assert len(list(Path(f"/proc/{rig.agent.pid}/fd").iterdir())) < 300
    newcomer = rig.run("--name b --cores 20", busy)
    rig.settles({job.pid: 20, newcomer.pid: 20}, within=5)


def test_one_tenants_shims_leave_room_for_enforcement_and_for_other_shims(node):
    limit_files(node, 240)
    assert node.run("--no-shim", floods_as_shims, 220).line() == "done"
    node.run("--name b --cores 20", busy)
    eventually(lambda: node.use("b").get("enforcement") == "gate")
    eventually(lambda: "shims are turned away" in str(node.events("agent_problem")))


def test_nor_do_one_persons_shims_in_many_tenants_take_that_room(rig):
    need_root()
    rig.start_agent(config="[users]")
    limit_files(rig, 240)
    for number in range(3):
        flood = rig.spawn(floods_as_shims, 45, 53001, cgroup=rig.cgroup(f"flood-{number}"))
        assert flood.line() == "done"
    rig.run("--name b --cores 20", busy)
    eventually(lambda: rig.use("b").get("enforcement") == "gate")


def test_under_a_limit_below_what_is_open_tenants_stay_held_and_status_says_so(node):
    paused = node.run("--name paused --no-shim --cores 20", busy)
    gated = node.run("--name gated --cores 20", busy)
    eventually(lambda: node.use("paused").get("throttled") and node.use("gated").get("throttled"))
    limit_files(node, 20)
    eventually(lambda: "raise its limit of 20 open files" in problems(node))
    newcomer = node.run("--cores 20", busy)

    def are_held(*shares):
        """NVML tells their total at once, but each one's part only over tens of seconds."""
        return abs(sum(shares) - 60) < 10 and all(abs(share - 20) < 10 for share in shares)

    node.settles_so(are_held, paused.pid, gated.pid, newcomer.pid)
    limit_files(node, 1024)
    eventually(lambda: not problems(node))


def test_with_no_descriptor_at_all_nothing_ends_and_nothing_is_forgotten(node):
    job = node.run("--name a --no-shim --cores 20", busy)
    node.run("--name idle --memory 4Gi", waits)
    eventually(lambda: node.use("a").get("throttled"))
    pacer = node.pacer_pid()
    limit_files(node, 0)
    os.kill(pacer, signal.SIGKILL)
    eventually(lambda: "can open no file" in node.log())
    assert stays(lambda: node.agent.poll() is None, 1.5)  # Past the next sweep.
    limit_files(node, 1024)
    assert "can open no file" in str(node.events("agent_problem"))
    assert node.tenant("idle")["limits"]["memory"] == "4Gi" and not node.events("run_ended")
    node.settles({job.pid: 20}, within=5)


def waits() -> None:
    sys.stdin.read()
