"""Pods that fit the totals but no card, and preemption, under the kubelet's default periods."""

from cluster.deployments import Deployment
from cluster.pods import await_running, container, hami
from cluster.settings import WHOLE_MIB

WHOLE = {"nvidia.com/gpu": 1}


def test_a_pod_that_does_not_fit_waits_or_is_told_why(release, pods):
    release.configure()
    first, second = (pods.create("big", container(hami(10, 60000))) for _ in range(2))
    await_running(first, second)
    freed = first.card()
    assert second.card() != freed

    waiting = pods.create("waiting", container(hami(30, 60000)))
    assert "Insufficient nvidia.com/gpumem" in waiting.await_unschedulable()
    between = pods.create("between", container(hami(10, 30000)))
    between.await_phase("Failed")
    for explanation in (between.status()["message"], between.await_event("GPURefused")):
        assert "30000" in explanation and str(WHOLE_MIB - 60000) in explanation
    assert waiting.status()["phase"] == "Pending"

    pods.delete(first)
    waiting.await_running()
    assert (waiting.card(), waiting.allocations()) == (freed, [(True, 60000)])


def test_a_deployment_that_fits_no_card_waits(cluster, release, pods):
    release.configure()
    first, second = (pods.create("big", container(hami(10, 60000))) for _ in range(2))
    await_running(first, second)
    mistaken = {"gpuwarden.io/memory": "plenty"}
    with (
        Deployment(cluster, container(hami(10, 30000)), replicas=2) as between,
        Deployment(cluster, container(WHOLE), annotations=mistaken) as wrong,
    ):
        why = between.await_pending("GPUWaiting")
        assert all(f"on GPU {card}: 30000 MiB" in why for card in (0, 1))
        assert "plenty" in wrong.await_pending("GPURefused")
        pods.create("small", container(hami(10, 15000))).await_running()
        pods.delete(first)
        cluster.await_that(lambda: between.count("Running") == 2, release.log)
        assert between.count("Failed") <= 3
        assert [pod["status"]["phase"] for pod in wrong.pods()] == ["Pending"]
        assert "gpuwarden-refused" in str(wrong.pods()[0]["status"])


def test_a_higher_priority_preempts_a_whole_card(cluster, release, pods):
    release.configure()
    urgent = {"metadata": {"name": "urgent"}, "value": 1000}
    cluster.api.request("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", urgent)
    await_running(*(pods.create("victim", container(WHOLE)) for _ in range(2)))
    for limits in (WHOLE, hami(30, 20000)):
        pods.create("urgent", container(limits), priorityClassName="urgent").await_running()
