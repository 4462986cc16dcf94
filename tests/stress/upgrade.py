"""Upgrades the released chart, image and pods.json to this checkout's, under running pods.

It builds the release from the repository's history, and boots the tests' cluster. Both releases get
today's simulated driver, since an upgrade of ours does not change a node's driver.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from checkout import CHECKOUT
from cluster.cluster import Cluster
from cluster.images import PACKAGE, build_agent_image, build_pod_images
from cluster.machine import Machine
from cluster.pods import Pod, Pods, await_running, container, hami, settles, shares
from cluster.release import CHART, VALUES, Release
from gpuwarden.host.paths import Paths
from gpuwarden.kubernetes.pod_store import FORMAT_VERSION
from gpuwarden.sim import SimulatedGpu
from logs import expect_no_crash

RELEASED = "d0d6ca3"
BUILT = CHECKOUT / "build" / RELEASED
WATCHED_SECONDS = 10


def build_release() -> Path:
    """Returns its package."""
    package = BUILT / "agent/gpuwarden"
    if not (package / "_native").exists():
        shutil.rmtree(BUILT, ignore_errors=True)
        BUILT.mkdir(parents=True)
        files = subprocess.check_output(["git", "-C", CHECKOUT, "archive", RELEASED])
        subprocess.run(["tar", "-x", "-C", BUILT], input=files, check=True)
        (BUILT / ".venv").symlink_to(sys.prefix)
        subprocess.run(["make", "-C", BUILT, "-o", ".venv/ready", "native"], check=True)
    shutil.rmtree(package / "_native/sim")
    shutil.copytree(PACKAGE / "_native/sim", package / "_native/sim")
    return package


def stored_version(cluster: Cluster) -> int:
    return json.loads(cluster.machine.path(Paths().stored_pods).read_text())["version"]


def limits(release: Release, pods: list[Pod]) -> list[tuple[int, str]]:
    known = {
        t["name"]: t["limits"] for t in release.client.request("GET", "/v1/tenants")["tenants"]
    }
    return [(own["cores"], own["memory"]) for own in (known[f"{p.name}/main"] for p in pods)]


def upgrade_under_pods(cluster: Cluster, release: Release, pods: Pods, flags: list[str]) -> None:
    old = "--set=image.repository=localhost/released"
    release.upgrade(BUILT / "kubernetes/chart", VALUES, old)
    gated = pods.create("gated", container(hami(50, 20000), "allocate 19000 work 8"))
    paused = pods.create("paused", container(hami(20, 4000), GPUWARDEN_SHIM="off"))
    await_running(gated, paused)
    gated.annotate({"gpuwarden.io/cores": "30"})
    settles({gated: 30, paused: 20}, within=5)
    assert stored_version(cluster) == 1 and "libgpuwarden" in gated.mappings()
    before = limits(release, [gated, paused])
    print("before:", before, rounded(shares(gated, paused, seconds=3)))

    began = time.monotonic()
    release.upgrade(CHART, *flags, "--set=image.repository=localhost/gpuwarden")
    print(f"helm upgrade {flags[0]}: ready after {time.monotonic() - began:.1f} s")
    settles({gated: 30, paused: 20}, within=5)
    print("after: ", limits(release, [gated, paused]), end=" ")
    print(rounded(shares(gated, paused, seconds=WATCHED_SECONDS)))
    assert limits(release, [gated, paused]) == before

    # Their grants are still booked, and an edit is still held to them.
    late = pods.create("late", container(hami(40, 1000)))
    late.await_running()
    assert late.card() != gated.card() == paused.card()
    gated.annotate({"gpuwarden.io/cores": "90"})
    gated.await_event("GPULimitIgnored", "cores is held to 50")
    gated.annotate({"gpuwarden.io/cores": "15"})
    settles({gated: 15, paused: 20, late: 40}, within=5)
    assert stored_version(cluster) == FORMAT_VERSION
    print("a new process in the old pod, asking for 5000 MiB more:", gated.allocate(5000))
    for pod in (gated, paused):
        (status,) = pod.status()["containerStatuses"]
        assert (list(status["state"]), status["restartCount"]) == (["running"], 0)
    assert not release.events("memory_kill"), release.log()
    expect_no_crash(release.log())


def rounded(percents: list[float]) -> list[float]:
    return [round(each, 1) for each in percents]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reuse-values", action="store_true", help="as helm's flag")
    flags = ["--reuse-values"] if parser.parse_args().reuse_values else ["--reset-values", VALUES]
    package = build_release()
    with tempfile.TemporaryDirectory() as name, closing(Machine()) as machine:
        folder = Path(name)
        machine.boot()
        cluster = Cluster(machine)
        cluster.start([SimulatedGpu()] * 2, lambda: build_pod_images(folder))
        cluster.load(build_agent_image(folder, package, "released"))
        cluster.load(build_agent_image(folder))
        upgrade_under_pods(cluster, Release(cluster), Pods(cluster), flags)
    print("What was running ran on, within its limits (simulated GPUs).")


if __name__ == "__main__":
    main()
