"""A reload takes up a good config whole, and keeps the old one otherwise."""

import signal
import socket

from memory.remote import REFUSED, Remote, serve
from rig import GPUWARDEN
from waiting import eventually, stays


def rewrite(rig, config: str) -> None:
    (rig.directory / "config.toml").write_text(config)


def test_rules_and_defaults_change_live_and_a_bad_file_changes_nothing(rig):
    rig.start_agent(config="[default]\ncores = 50")
    process = Remote(rig.spawn(serve, cgroup=rig.cgroup("a.service"), **rig.shim()))
    rewrite(
        rig, '[[tenant]]\nunit = "a.service"\nname = "a"\nmemory = "2Gi"\n[telemetry]\nnode = "n"'
    )
    assert rig.cli("reload").stdout == "Reloaded. Changes to telemetry need a restart.\n"
    assert rig.tenant("a")["limits"]["sources"] == {"memory": "config"}
    assert process("total()") == 2048

    rewrite(rig, "[default]\ncores = 500")
    refused = rig.cli("reload")
    assert refused.returncode == 2 and "default.cores" in refused.stderr
    rig.agent.send_signal(signal.SIGHUP)
    eventually(lambda: len(rig.events("reload_failed")) == 2)
    assert process("total()") == 2048


def test_a_reload_drains_and_kills_only_when_forced(node):
    shimmed = Remote(node.run("--name shimmed", serve))
    bare = Remote(node.run("--name bare --no-shim", serve))
    assert shimmed("take(3000)") and bare("take(1000)")
    eventually(lambda: node.use("bare").get("memory_bytes") == 1518 << 20)
    rewrite(node, '[default]\nmemory = "2Gi"')
    assert node.cli("reload").returncode == 0 and shimmed("take(2)") == REFUSED
    rewrite(node, '[default]\nmemory = "1Gi"')
    assert node.cli("reload").returncode == 0
    assert stays(lambda: bare.job.is_alive() and shimmed.job.is_alive(), 1.5)
    assert {event["tenant"] for event in node.events("memory_draining")} == {"shimmed", "bare"}
    rewrite(node, '[default]\nmemory = "1000Mi"')
    assert node.cli("reload", "--force").returncode == 0
    assert bare.job.process.wait(10) == 128 + signal.SIGKILL


def test_systemd_hears_that_it_is_ready_alive_and_stopping(rig):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(rig.directory / "notify"))
        systemd.settimeout(30)
        variables = {"NOTIFY_SOCKET": systemd.getsockname(), "WATCHDOG_USEC": "400000"}
        agent = rig.popen([*GPUWARDEN, "agent", "--simulate"], **variables)
        assert systemd.recv(99) == b"READY=1" and rig.client.request("GET", "/healthz")
        assert [systemd.recv(99) for _ in range(3)] == [b"WATCHDOG=1"] * 3
        agent.terminate()
        assert set(iter(lambda: systemd.recv(99), b"STOPPING=1")) <= {b"WATCHDOG=1"}


def test_unknown_tuning_stops_neither_a_start_nor_a_reload(rig):
    rig.start_agent(config="[control]\ngone_ms = 40")
    file = rig.directory / "config.toml"
    file.write_text("[control.gate]\nlost_ms = 4")
    rig.client.request("POST", "/v1/reload")
    first, second = (event["message"] for event in rig.events("setting_ignored"))
    assert first.endswith(": control.gone_ms") and ": control.gate.lost_ms" in second
    assert "restart" not in rig.events("reloaded")[0]["message"]
    checked = rig.cli("config", "check", str(file))
    assert checked.returncode == 0 and checked.stderr.endswith(": control.gate.lost_ms\n")
    assert "lost_ms" not in checked.stdout
