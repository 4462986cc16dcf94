"""Keeping a pod on its cards, and the agent out of the GPU Operator's way."""

from cluster.cluster import NODE_PATH
from cluster.pods import await_running, container, hami

CLEAR = "gpuwarden.io/clear-xids"


def test_a_pod_stays_on_its_card(cluster, release, pods):
    release.configure()
    uuids = [gpu["uuid"] for gpu in release.gpus()]
    first = pods.create("first", container(hami(10, 60000)))
    first.await_running()
    assert first.card() == 0

    # The agent sees neither value. With every card in view, 0 is the first pod's.
    maps = "/api/v1/namespaces/default/configmaps"
    data = {"NVIDIA_VISIBLE_DEVICES": "all", "CUDA_VISIBLE_DEVICES": "0"}
    cluster.api.request("POST", maps, {"metadata": {"name": "every-card"}, "data": data})

    def by_reference(name: str) -> dict:
        reference = {"configMapKeyRef": {"name": "every-card", "key": name}}
        return {"name": name, "valueFrom": reference}

    hidden = {"env": [by_reference(name) for name in data]}
    engine = pods.create("engine", container(hami(10, 30000)) | hidden)
    await_running(engine)
    assert (engine.card(), engine.allocations()) == (1, [(True, 30000)])

    bare = container(hami(10, 30000), GPUWARDEN_SHIM="off")
    stray = pods.create("stray", bare | {"env": bare["env"] + hidden["env"]})
    assert "on GPU 0" in stray.await_event("GPUNotGranted")
    assert first.status()["phase"] == "Running"

    cluster.simulator.raise_xid(1, 119)
    cluster.await_that(lambda: _allocatable(cluster) == 64, release.log)
    cluster.api.request("PATCH", NODE_PATH, {"metadata": {"annotations": {CLEAR: uuids[1]}}})
    cluster.await_that(lambda: _allocatable(cluster) == 128, release.log)


def _allocatable(cluster) -> int:
    return int(cluster.api.get(NODE_PATH)["status"]["allocatable"]["nvidia.com/gpu"])


def test_the_agent_steps_aside_for_a_driver_upgrade(cluster, release, pods):
    def label(value: str | None) -> None:
        labels = {"nvidia.com/gpu.deploy.client": value}
        cluster.api.request("PATCH", NODE_PATH, {"metadata": {"labels": labels}})

    release.configure()
    release.log()  # The kubelet removes it with the pod.
    with release.registering():
        label("paused-for-driver-upgrade")
        try:
            cluster.await_that(lambda: not release.pod(), release.log)
        finally:
            label("true")
    cluster.await_that(lambda: _allocatable(cluster) == 128, release.log)
