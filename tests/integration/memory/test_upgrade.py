"""What an upgrade leaves behind: shims and sockets of another contract."""

import mmap
import os
import signal

import pytest

from gpuwarden.enforce.contract import CONTRACT_VERSION
from gpuwarden.host.paths import SHIM_SOCKET_NAME
from memory.remote import Remote, serve
from programs import busy
from rig import SHIM
from waiting import eventually, stays

OLD_SOCKET = f"shim-v{CONTRACT_VERSION - 1}.sock"
RESTART = "its shim is from an earlier release: restart the job"


@pytest.fixture
def old_shim(tmp_path):
    """Today's, calling the last contract's socket. No agent answers, so nothing else differs."""
    content = SHIM.read_bytes().replace(SHIM_SOCKET_NAME.encode(), OLD_SOCKET.encode())
    (tmp_path / SHIM.name).write_bytes(content)
    return tmp_path / SHIM.name


def preloading(tenant, library):
    return tenant.rig.preloading(library) | {"LD_AUDIT": ""}


def loses_its_file_then_serves(library: str) -> None:
    os.unlink(library)  # noqa: PTH108
    serve()


def test_an_old_shim_is_warned_and_only_force_ends_it(tenant, old_shim):
    variables = preloading(tenant, old_shim)
    job = Remote(tenant.spawn(loses_its_file_then_serves, str(old_shim), **variables))
    assert job("total()") > 4000 and job("take(9000)") is True
    eventually(lambda: tenant.deeds() == ["memory_warning"])
    eventually(lambda: RESTART in tenant.use().get("reason", ""))  # at the next regular reading
    assert f"pid {job.job.pid} " in next(
        event["message"]
        for event in tenant.rig.client.request("GET", f"/v1/events?tenant={tenant.name}")["events"]
        if "its shim is from another release" in event["message"]
    )
    assert stays(job.job.is_alive, 0.6)
    tenant.set(memory="4000Mi", force=True)
    assert job.job.process.wait(10) == -signal.SIGKILL


def test_an_old_shim_is_held_by_pause(tenant, old_shim):
    job = tenant.spawn(busy, **preloading(tenant, old_shim))
    eventually(tenant.use)
    tenant.set(cores=30)
    tenant.rig.settles({job.pid: 30}, within=5)
    assert tenant.use()["enforcement"] == "pause" and RESTART in tenant.use()["reason"]


def serves_with_the_limits_of_the_first_contract() -> None:
    descriptor = os.memfd_create("gpuwarden-limits")
    os.ftruncate(descriptor, mmap.PAGESIZE)
    with mmap.mmap(descriptor, mmap.PAGESIZE, prot=mmap.PROT_READ):
        serve()


def test_a_running_job_is_known_by_its_limits_whatever_became_of_its_library(tenant):
    Remote(tenant.spawn(serves_with_the_limits_of_the_first_contract, shim=False))
    eventually(lambda: RESTART in tenant.use().get("reason", ""))


def test_todays_shim_is_not_spared_for_calling_elsewhere(tenant, tmp_path):
    job = tenant.start(GPUWARDEN_DIR=str(tmp_path))
    job.job.say("take(9000)")
    assert job.job.process.wait(10) == -signal.SIGKILL


def test_a_new_agent_removes_the_old_sockets(rig):
    rig.paths.for_containers.mkdir()
    stale = [folder / OLD_SOCKET for folder in (rig.paths.runtime, rig.paths.for_containers)]
    for path in stale:
        path.touch()
    rig.start_agent()
    assert not any(path.exists() for path in stale) and rig.paths.shim_link.is_socket()


def test_run_gives_no_shim_to_an_agent_that_cannot_serve_it(sliced_node, tmp_path):
    (tmp_path / "api.sock").symlink_to(sliced_node.paths.api_socket)
    (tmp_path / OLD_SOCKET).touch()
    environment = sliced_node.environment | {"GPUWARDEN_DIR": str(tmp_path)}
    refused = sliced_node.cli("run", "--", "true", env=environment)
    assert refused.returncode and "another release" in refused.stderr
    assert sliced_node.cli("run", "--no-shim", "--", "true", env=environment).returncode == 0
