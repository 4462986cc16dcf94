"""Every later version must open, whole, the files that the release d0d6ca3 stored.

Its agent wrote those in d0d6ca3/, on simulated GPUs. Never edit them.
"""

import asyncio
import hashlib
import json
import shutil
import signal
import struct
import subprocess
from pathlib import Path

from gpuwarden.enforce.pacer import release_all
from gpuwarden.host.procfs import boot_id, find_process
from gpuwarden.kubernetes import pod_store
from gpuwarden.model.limits import Limits
from gpuwarden.node.stored import store
from gpuwarden.telemetry.influx.spool import Spool
from rig import is_stopped
from waiting import eventually

FILES = Path(__file__).with_name("d0d6ca3")


def values(document, path=()) -> dict:
    """Each value that is set, by its path. A later version may add keys beside them."""
    if isinstance(document, dict | list):
        items = document.items() if isinstance(document, dict) else enumerate(document)
        return {at: v for key, item in items for at, v in values(item, (*path, key)).items()}
    return {} if document is None else {path: document}


def assert_whole(name: str, loaded) -> None:
    stored = values(json.loads((FILES / f"{name}.json").read_bytes())[name])
    found = values(loaded)
    assert stored and {path: found.get(path) for path in stored} == stored


def test_tenants_with_a_pod_a_container_a_run_and_overrides():
    tenants = store.load(FILES / "tenants.json")
    assert [tenant.name for tenant in tenants] == ["train-0/main", "web", "训练", "serve.service"]
    assert_whole("tenants", [tenant.model_dump(mode="json") for tenant in tenants])


def test_gpus():
    gpus = store.load_gpus(FILES / "gpus.json")
    assert_whole("gpus", {uuid: each.model_dump(mode="json") for uuid, each in gpus.items()})


def test_pods():
    pods = pod_store.load(FILES / "pods.json")
    assert_whole("pods", [pod.model_dump(mode="json") for pod in pods])


def test_tenants_and_pods_are_saved_whole_under_versions_that_the_release_knows_as_newer(tmp_path):
    """Their limits have gained a key, which it would take for damage."""
    tenants, pods = store.load(FILES / "tenants.json"), pod_store.load(FILES / "pods.json")
    store.save(tmp_path / "tenants.json", tenants)
    asyncio.run(pod_store.PodStore(tmp_path / "pods.json", pods, Limits).save())
    for name, released in (("tenants", 3), ("pods", 1)):
        saved = json.loads((tmp_path / f"{name}.json").read_bytes())
        assert saved["version"] > released
        assert_whole(name, saved[name])
        assert not any("extra_managed_memory" in path for path in values(saved))
    assert store.load(tmp_path / "tenants.json") == tenants
    assert pod_store.load(tmp_path / "pods.json") == pods


def test_the_spool(tmp_path):
    spool, lines = Spool(shutil.copytree(FILES / "spool", tmp_path / "spool"), 1 << 20), []
    spool.check()
    while (borrowed := spool.borrow())[0]:
        lines += borrowed[0]
        spool.settle(borrowed[1], [], suspect=False)
    assert (len(lines), spool.dropped) == (28, 0)
    # Of the lines as d0d6ca3 itself reads them.
    assert hashlib.sha256(b"\n".join(sorted(lines))).hexdigest()[:16] == "84b1975edd616542"


def test_a_journal_with_a_signal_stop_and_a_frozen_one(tmp_path):
    """Only the boot, the process and the cgroup are swapped, for ones that this test may touch."""
    journal = (FILES / "stops.journal").read_bytes()
    cell = tmp_path / "gpuwarden-pause-15345"
    cell.mkdir()
    (cell / "cgroup.freeze").write_text("1")
    with subprocess.Popen(["sleep", "60"]) as sleeper:
        try:
            sleeper.send_signal(signal.SIGSTOP)
            eventually(lambda: is_stopped(sleeper.pid))
            start_ticks = find_process(sleeper.pid).start_ticks
            for stored, ours in {
                b"6f1d5c1e-8a53-4c0b-9d55-0f6a3a1f7e21": boot_id().encode(),
                struct.pack("qQ", 15343, 348396): struct.pack("qQ", sleeper.pid, start_ticks),
                b"/sys/fs/cgroup/unified/test-gpuwarden/serve.service": bytes(tmp_path),
            }.items():
                assert journal.count(stored) == 1
                journal = journal.replace(stored, ours)
            (tmp_path / "stops.journal").write_bytes(journal)
            assert release_all(tmp_path / "stops.journal") == [sleeper.pid, 15345]
            assert not is_stopped(sleeper.pid) and (cell / "cgroup.freeze").read_text() == "0"
        finally:
            sleeper.kill()
