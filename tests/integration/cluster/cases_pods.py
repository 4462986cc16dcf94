"""What a pod gets, and what it is told, under the chart's default settings."""

import os
import time

import pytest

from cluster.pods import await_running, container, hami, settles, shares
from gpuwarden.host import selinux
from runtimes.bed import GPU_VARIABLES
from runtimes.images import OWN_PRELOAD
from waiting import at_once

SWAP = {"annotations": {"gpuwarden.io/swap": "true"}}


def test_pods_that_start_together_get_their_own_limits_and_cards(release, pods):
    release.configure()
    # The kubelet asks for one device for each, and does not say for whom.
    wanted = [(20, 50000), (45, 60000)]
    one, other = at_once(lambda limits: pods.create("twin", container(hami(*limits))), wanted)
    await_running(one, other)

    assert (one.allocations(), other.allocations()) == ([(True, 50000)], [(True, 60000)])
    assert one.card() != other.card()
    settles({one: 20, other: 45})


def test_each_container_has_its_own_limits_and_init_containers_lend_their_room(release, pods):
    release.configure()
    # On both cards, so the others fit only in the room that it leaves.
    init = container(hami(90, 80000, cards=2), "allocate 80000 allocate 70000", name="init")
    main, side = container(hami(20, 30000)), container(hami(35, 4000), name="side")
    pod = pods.create("several", main, side, initContainers=[init])
    pod.await_running()

    assert pod.allocations("init") == [(False, 80000), (True, 80000)]
    assert (pod.allocations(), pod.allocations("side")) == ([(True, 30000)], [(True, 4000)])
    settles({pod: 20, (pod, "side"): 35})


def test_an_annotation_changes_a_running_pod_within_its_grant(release, pods):
    release.configure()
    pod = pods.create("edited", container(hami(60, 20000)))
    pod.await_running()

    def takes_effect_in_time(cores: int) -> bool:
        deadline = time.monotonic() + 2
        pod.annotate({"gpuwarden.io/cores": str(cores)})
        while time.monotonic() + 0.5 < deadline:
            if shares(pod, seconds=0.5) == [pytest.approx(cores, abs=5)]:
                return True
        return False

    # Each try is a new edit, far from the last, so that only a stall of the machine is forgiven.
    assert any(map(takes_effect_in_time, (15, 40) * 3))

    pod.annotate({"gpuwarden.io/cores": "90", "gpuwarden.io/memory": "8Gi"})
    pod.await_event("GPULimitIgnored")
    settles({pod: 60})
    assert pod.allocate(8000) == (False, 8192)
    pod.annotate({"gpuwarden.io/memory": "plenty"})
    pod.await_event("GPULimitUnreadable", "plenty")
    assert pod.allocate(8000) == (True, 20000)


def test_a_pod_keeps_its_own_preloads_and_gets_the_shim_with_no_environment(cluster, release, pods):
    release.configure()
    own = container(hami(30, 2000), "allocate 3000 work 8", image="preloading")
    # The simulator's own variables stand for a driver, which needs none.
    own["command"][:1] = ["env", "-i", *GPU_VARIABLES, "/bin/tenant"]
    own["securityContext"] = {"runAsUser": 1234, "readOnlyRootFilesystem": True}
    await_running(pod := pods.create("preloading", own))
    assert OWN_PRELOAD in pod.mappings() and pod.allocations() == [(False, 2000)]
    state = cluster.machine.path("/var/lib/gpuwarden")
    mounted = [*state.glob("preloads/*"), *state.glob("shims/*/*")]
    assert {os.getxattr(path, "security.selinux") for path in mounted} == {selinux.SHARED}
    settles({pod: 30})


def test_more_pods_than_fit_a_card_run_with_swap(cluster, release, pods):
    release.configure()
    # It leaves 2859 MiB of one card, so that little of the host's memory is needed for a swap.
    whole = container({"nvidia.com/gpu": 1}, name="whole") | {"command": ["sleep", "600"]}
    ballast = pods.create("ballast", whole, container(hami(5, 78700), "allocate 78180 work 1"))
    ballast.await_phase("Running")
    cluster.await_that(ballast.allocations, ballast.describe)

    def model():
        limits = hami(10, 1000) | {"memory": "1Gi", "cpu": "1"}
        main = container(limits, "allocate 400 work 8")
        main["resources"]["requests"] = {"memory": "64Mi", "cpu": "10m"}
        return pods.create("model", main, metadata=SWAP)

    models = [model() for _ in range(3)]
    await_running(*models)
    assert [pod.allocations() for pod in models] == [[(True, 1000)]] * 3
    assert "Insufficient nvidia.com/gpumem" in model().await_unschedulable()
    cluster.await_that(lambda: release.events("swap_out"), release.log)

    before = {pod: sum(pod.busy_seconds()) for pod in models}
    cluster.await_that(lambda: all(sum(pod.busy_seconds()) > before[pod] for pod in models))
    assert {pod.status()["phase"] for pod in models} == {"Running"}


def test_describe_explains_a_memory_kill(release, pods):
    release.configure()
    # musl takes no preload, so nothing refuses the allocation.
    greedy = pods.create("greedy", container(hami(20, 2000), "allocate 5000 work 8", image="musl"))
    greedy.await_phase("Failed")

    assert greedy.status()["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 137
    greedy.await_event("GPUMemoryKill")
    (line,) = (line for line in greedy.describe().splitlines() if "GPUMemoryKill" in line)
    assert "container main" in line and "2000 MiB" in line


def test_a_failed_card_takes_no_pods_until_it_recovers(cluster, release, pods):
    release.configure()
    cluster.simulator.lose_gpu(0)
    try:
        cluster.await_event("GPUProblem")
        cluster.await_that(lambda: cluster.allocatable("nvidia.com/gpu") == "64")
        cluster.await_that(lambda: cluster.allocatable("nvidia.com/gpucores") == "100")
        placed = pods.create("placed", container(hami(60, 1000)))
        placed.await_running()
        assert placed.card() == 1
        waiting = pods.create("waiting", container(hami(60, 1000)))
        assert "Insufficient nvidia.com/gpucores" in waiting.await_unschedulable()
    finally:
        cluster.simulator.clear_faults()
    waiting.await_running()
    assert waiting.card() == 0
