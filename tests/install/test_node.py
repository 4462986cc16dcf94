"""install and uninstall on a node where systemd runs Docker."""

import json

from gpuwarden.install import layout
from install.booted import PATHS
from rig import GPUWARDEN
from runtimes.engines import CONTAINERD_SETTINGS
from sim.harness import eventually

OFF = dict.fromkeys(("iptables", "ip6tables", "ip-forward", "ip-masq"), False)
DOCKER_SETTINGS = OFF | {"bridge": "none"}
AS_NOBODY = [
    "setpriv",
    "--reuid=nobody",
    # To read a Python that is in root's home.
    "--inh-caps=+dac_read_search",
    "--ambient-caps=+dac_read_search",
]


def test_only_a_dry_run_works_without_root(booted):
    assert "would run" in booted.run(*AS_NOBODY, *GPUWARDEN, "install", "--dry-run").stdout
    for command in ("install", "uninstall"):
        assert "sudo" in booted.run(*AS_NOBODY, *GPUWARDEN, command, check=False).stderr


def test_an_agent_outside_the_service_is_not_fought(booted):
    booted.start_unit("by-hand", *GPUWARDEN, "agent", "--simulate")
    eventually(booted.path(PATHS.api_socket).exists, 30)
    refused = booted.run(*GPUWARDEN, "install", "--simulate", check=False)
    booted.systemctl("stop", "by-hand")
    assert "outside the service" in refused.stderr


def test_a_service_that_cannot_start_is_reported_and_keeps_trying(booted):
    booted.write(str(layout.CONFIG), "[defualt]\n")
    failed = booted.run(*GPUWARDEN, "install", "--simulate", check=False)
    booted.write(str(layout.CONFIG), "")
    eventually(lambda: booted.show("ActiveState") == "active", 30)
    booted.cli("uninstall")
    assert failed.returncode == 1 and "journalctl -e -u gpuwarden.service" in failed.stderr
    assert "defualt" in booted.journal()


def test_docker_is_reloaded_and_its_containers_outlast_uninstall(booted):
    def docker(line: str) -> str:
        return booted.run("sh", "-c", f"docker {line}").stdout.strip()

    def default_runtime() -> str:
        return docker("info --format '{{.DefaultRuntime}}'")

    booted.write(str(layout.DOCKER_CONFIG), json.dumps(DOCKER_SETTINGS))
    booted.write("/etc/containerd/config.toml", CONTAINERD_SETTINGS)
    booted.run("groupadd", "--force", "docker")
    booted.systemctl("start", "docker")
    daemon = booted.show("MainPID", "docker")
    booted.run("sh", "-c", "tar -C /usr/bin -c busybox | docker import - box")

    booted.cli("install", "--simulate")
    eventually(lambda: default_runtime() == "gpuwarden-runc")
    docker("run -d --name job --network none -e GPUWARDEN_SHIM=on box /busybox sleep 600")
    shim_size = "exec job /busybox wc -c /.gpuwarden/libgpuwarden-shim.so"
    size = docker(shim_size)

    booted.cli("uninstall")
    eventually(lambda: default_runtime() == "runc")
    assert docker(shim_size) == size
    docker("restart --time 0 job")
    assert "gpuwarden" not in docker("exec job /busybox cat /proc/mounts /etc/ld.so.preload")
    assert booted.show("MainPID", "docker") == daemon
