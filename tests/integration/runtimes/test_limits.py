"""A container's own labels and variables limit it, under every runtime."""

import pytest

from gpuwarden.host.paths import SHIM_SOCKET_NAME
from rig import SHIM
from runtimes.bed import BEYOND_CAP, cores, memory
from runtimes.engines import INSTALLED
from waiting import eventually

HAMI = (
    "--env=CUDA_DEVICE_SM_LIMIT=20",
    "--env=CUDA_DEVICE_MEMORY_LIMIT=2048m",
    "--env=GPU_CORE_UTILIZATION_POLICY=force",
)
SAVED_CREDIT_SECONDS = 0.25


def assert_held_from_the_start(container, share, cap_mib):
    assert container.reports("granted") == [
        {"granted": False, "total_mib": cap_mib},
        {"granted": True, "total_mib": cap_mib},
    ]
    first, *later = container.reports("done_ms")
    for report in later:
        earned_ms = 10 * share * (report["at"] - first["at"] + SAVED_CREDIT_SECONDS)
        assert report["done_ms"] < 1.2 * earned_ms + 20


def test_labels_and_hami_variables_limit_a_container_until_it_is_changed_by_name(bed):
    command = "tenant allocate 5000 allocate 1000 work 4"
    labelled = bed.run("labelled", cores(30), memory("4Gi"), command=command)
    hami = bed.run("hami", *HAMI, command=command)

    bed.settles({labelled: 30, hami: 20}, within=3)
    assert_held_from_the_start(labelled, 30, 4096)
    assert_held_from_the_start(hami, 20, 2048)
    status = bed.cli("status")
    for container in (labelled, hami):
        tenant = container.tenant()
        assert (tenant["name"], tenant["kind"]) == (container.name, "container")
        assert tenant["container"]["runtime"] == bed.engine.name
        given = ("cores", "memory", "policy") if container is hami else ("cores", "memory")
        assert tenant["limits"]["sources"] == dict.fromkeys(given, "container")
        assert container.use()["enforcement"] == "gate"
        assert container.name in status

    bed.cli("set", "labelled", "--cores", "10", "--memory", "3Gi")
    bed.cli("set", "hami", "--cores", "50", "--memory", "8Gi")
    bed.settles({labelled: 10, hami: 50}, within=3)
    assert labelled.allocate(1500) == {"granted": False, "total_mib": 3072}
    assert hami.allocate(5000) == {"granted": True, "total_mib": 8192}


def test_a_container_from_before_an_upgrade_gets_the_new_shim_when_it_restarts(bed):
    """The earlier release is today's, with a shim that calls the first contract's socket."""
    earlier = f"{INSTALLED}/0.0.1-{'0' * 12}"
    bed.sandbox.run("cp", "--recursive", "--dereference", f"{INSTALLED}/current", earlier)
    old_shim = SHIM.read_bytes().replace(SHIM_SOCKET_NAME.encode(), b"shim-v1.sock")
    bed.sandbox.path(f"{earlier}/{SHIM.name}").write_bytes(old_shim)
    bed.sandbox.run("ln", "-sfn", earlier, f"{INSTALLED}/current")
    try:
        container = bed.run("upgraded", cores(30), memory("2Gi"), command=BEYOND_CAP)
    finally:
        bed.cli("install", "--no-start")
    assert "earlier release: restart the container" in container.why_no_shim()
    bed.engine.restart(container.name)
    container.await_slice_and_gate(2048)


@pytest.mark.parametrize(
    ("file", "content"),
    [("current/hook.py", "not Python"), ("current/libgpuwarden-shim.so", None), ("oci-hook", None)],
    ids=["broken script", "missing shim", "missing hook"],
)
def test_a_container_starts_and_is_paused_when_the_hook_cannot_work(bed, file, content):
    path = bed.sandbox.path(f"{INSTALLED}/{file}")
    saved = path.rename(path.with_name("saved"))
    try:
        if content:
            path.write_text(content)
        container = bed.run(path.stem, cores(30))
    finally:
        saved.replace(path)
    container.await_throttling("pause")
    eventually(lambda: container.use()["limits"]["cores"] == 30)
