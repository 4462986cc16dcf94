"""Pods that were written for HAMi, Volcano or KAI, on a cluster that has none of them."""

from cluster.pods import await_running, container, hami


def check_pods_for_other_schedulers_run_as_they_ask(cluster, release, pods):
    release.configure()
    uuids = [gpu["uuid"] for gpu in release.client.request("GET", "/v1/gpus")["gpus"]]

    def create(scheduler: str, limits: dict, annotations: dict):
        metadata = {"annotations": annotations}
        return pods.create("for", container(limits), metadata=metadata, schedulerName=scheduler)

    vgpu = {"vgpu-number": 1, "vgpu-memory": 3000, "vgpu-memory-percentage": 10}
    volcano = create(
        "volcano",
        {f"volcano.sh/{key}": count for key, count in vgpu.items()},
        {"volcano.sh/vgpu-use-gpuuuid": uuids[1]},
    )
    typed = create(
        "hami-scheduler",
        hami(30, 3000),
        {
            "nvidia.com/use-gputype": "A100,simulated",
            "nvidia.com/nouse-gpuuuid": uuids[1],
            "nvidia.com/vgpu-mode": "mig",
        },
    )
    kai = create("kai-scheduler", {"nvidia.com/gpu": 1}, {"gpu-memory": "2000"})
    await_running(volcano, typed, kai)

    assert (volcano.card(), typed.card()) == (1, 0)
    seen = [pod.allocations() for pod in (volcano, typed, kai)]
    assert seen == [[(True, mib)] for mib in (8155, 3000, 2000)]
    typed.await_event("GPULimitIgnored", "nvidia.com/vgpu-mode is not honoured")
