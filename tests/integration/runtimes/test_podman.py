"""The routes that only Podman has."""

import pytest

from runtimes.bed import BEYOND_CAP, cores, memory
from waiting import eventually


@pytest.fixture(scope="module")
def runtime():
    return "podman"


def test_the_cdi_device_gives_the_shim_alone_or_beside_the_hooks_folder(bed):
    no_hooks = "--hooks-dir=" + bed.sandbox.run("mktemp", "--directory").stdout.strip()
    device = "--device=gpuwarden.io/shim=all"
    assert bed.idle("neither", memory("2Gi"), no_hooks).allocate(1)["total_mib"] > 2048
    for name, flags in (("device", (no_hooks, device)), ("both", (device,))):
        container = bed.run(name, cores(30), memory("2Gi"), *flags, command=BEYOND_CAP)
        container.await_slice_and_gate(2048)
        assert len(container.exec("cat", "/etc/ld.so.preload").stdout.split()) == 2


def test_the_service_is_asked_where_it_runs(bed):
    bed.engine.start_service()
    container = bed.run("served", cores(30))
    container.await_throttling("gate")
    assert container.use()["limits"]["cores"] == 30
    request = f"/containers/{container.tenant()['container']['id']}/json"
    eventually(lambda: request in bed.sandbox.log("podman"))


def test_an_override_outlasts_a_restart_of_its_container(bed):
    container = bed.idle("restarted", memory("2Gi"))
    assert container.allocate(1)["total_mib"] == 2048
    bed.cli("set", "restarted", "--memory", "8Gi")
    bed.sandbox.run("podman", "restart", "--time=0", "restarted")
    assert container.allocate(3000) == {"granted": True, "total_mib": 8192}
