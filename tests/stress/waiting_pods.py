"""Whether pods wait instead of failing, with the chart's extender: `make waiting-pods`."""

import time

from cluster import extender
from cluster.cluster import Cluster
from cluster.pods import PODS, Pod, Pods, await_running, container, hami
from cluster.release import NAMESPACE, Release

QUIET_SECONDS, MOST_SECONDS = 30, 10
OURS = "gpuwarden-scheduler"


def idle(cores: int, mib: int) -> dict:
    return container(hami(cores, mib), "allocate 100") | {"command": ["sleep", "3600"]}


def named(cluster: Cluster, app: str) -> list[Pod]:
    items = cluster.api.get(f"{PODS}?labelSelector=app={app}")["items"]
    return [Pod(cluster, item["metadata"]["name"]) for item in items]


def a_deployment_waits(cluster: Cluster, pods: Pods) -> None:
    first, second = (pods.create("big", container(hami(10, 60000))) for _ in range(2))
    await_running(first, second)
    assert first.get()["spec"]["schedulerName"] == OURS, extender.logs(cluster)
    labels = {"app": "between"}
    spec = {"containers": [idle(10, 30000)], "terminationGracePeriodSeconds": 0}
    template = {"metadata": {"labels": labels}, "spec": spec}
    deployment = {"selector": {"matchLabels": labels}, "template": template}
    path = "/apis/apps/v1/namespaces/default/deployments"
    cluster.api.request("POST", path, {"metadata": {"name": "between"}, "spec": deployment})
    (pod,) = cluster.await_that(lambda: named(cluster, "between"))
    print(reason := pod.await_unschedulable())
    assert "30000 MiB of memory are asked" in reason

    written = writes(cluster)
    time.sleep(QUIET_SECONDS)
    phases = [each.status()["phase"] for each in named(cluster, "between")]
    print(f"after {QUIET_SECONDS} s its pods are {phases}")
    assert phases == ["Pending"]
    assert writes(cluster) == written

    pods.delete(first)
    cluster.await_that(lambda: not cluster.api.has(f"{PODS}/{first.name}"))
    began = time.monotonic()
    pod.await_phase("Running")
    print(f"it ran {(seconds := time.monotonic() - began):.1f} s after there was room")
    assert seconds < MOST_SECONDS


def writes(cluster: Cluster) -> list[dict]:
    return [each for each in Release(cluster).requests() if each["verb"] not in ("list", "watch")]


def it_fails_open(cluster: Cluster, pods: Pods) -> None:
    plain = pods.create("plain", idle(1, 1) | {"resources": {}})
    assert plain.get()["spec"]["schedulerName"] == "default-scheduler"

    def held_back() -> Pod:
        pod = pods.create("held", idle(1, 100), schedulingGates=[{"name": "test"}])
        assert pod.get()["spec"]["schedulerName"] == OURS
        return pod

    def is_placed(pod: Pod, when: str) -> None:
        began = time.monotonic()
        cluster.api.request("PATCH", f"{PODS}/{pod.name}", {"spec": {"schedulingGates": None}})
        cluster.await_that(lambda: pod.get()["spec"].get("nodeName"), pod.describe)
        print(
            f"{when}, a pod that had our scheduler was placed in {time.monotonic() - began:.1f} s"
        )

    one, other = held_back(), held_back()
    (status,) = extender.pods_of(cluster, "gpuwarden-extender")[0]["status"]["containerStatuses"]
    task = status["containerID"].removeprefix("containerd://")
    cluster.machine.run("ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=STOP", task)
    pods.create("new", idle(1, 100)).await_phase("Running")
    is_placed(one, "with the extender hung")
    cluster.machine.run("ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=CONT", task)
    cluster.helm("uninstall", "gpuwarden", f"--namespace={NAMESPACE}")
    cluster.kill("service")
    is_placed(other, "with the chart uninstalled")


def main() -> None:
    with extender.booted() as cluster:
        extender.install(cluster)
        a_deployment_waits(cluster, Pods(cluster))
        it_fails_open(cluster, Pods(cluster))


if __name__ == "__main__":
    main()
