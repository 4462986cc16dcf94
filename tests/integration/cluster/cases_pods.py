"""Pods with swap, under the real scheduler and kubelet."""

from cluster.pods import await_running, container, hami

SWAP = {"annotations": {"gpuwarden.io/swap": "true"}}


def check_more_pods_than_fit_run_with_swap(cluster, release, pods):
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
