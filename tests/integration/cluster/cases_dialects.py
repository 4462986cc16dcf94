"""Pods that were written for HAMi, Volcano or KAI, on a cluster that has none of them."""

from cluster.pods import await_running, container, hami, settles
from integration.cluster import guides


def test_a_pod_in_each_spelling_sees_its_slice_and_is_held_to_its_share(release, pods):
    release.configure()
    volcano = {"vgpu-number": 1, "vgpu-cores": 30, "vgpu-memory": 20000}
    huawei = {"gpu-core.percentage": 30, "gpu-mem.128Mi": 156}
    spellings = {
        "hami": (hami(30, 20000), 20000),
        "volcano": ({f"volcano.sh/{key}": n for key, n in volcano.items()}, 20000),
        "huawei": ({f"volcano.sh/{key}": n for key, n in huawei.items()}, 156 * 128),
    }
    steps = "allocate 20000 allocate 19000 work 8"
    sizes = {
        pods.create(n, container(limits, steps)): mib for n, (limits, mib) in spellings.items()
    }
    await_running(*sizes)

    settles(dict.fromkeys(sizes, 30))
    for pod, mib in sizes.items():
        assert pod.allocations() == [(False, mib), (True, mib)]
    samples = [line for line in release.metrics().splitlines() if 'tenant="' in line]
    for pod in sizes:
        own = [line for line in samples if pod.name in line]
        labels = ('namespace="default"', f'pod="{pod.name}"', 'container="main"')
        assert own and all(label in line for line in own for label in labels)


def test_pods_for_other_schedulers_run_as_they_ask(cluster, release, pods):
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
    guides.run(cluster, *guides.FROM_HAMI)
