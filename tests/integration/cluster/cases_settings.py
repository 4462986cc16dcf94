"""The agent under settings other than the defaults."""

import pytest

from cluster.cluster import NODE_PATH
from cluster.pods import WORK, await_running, container, hami, settles
from cluster.settings import NODE

SPREAD = {"placement": "spread", "follow_mig_label": True, "allow_raising": ["cores"]}


@pytest.mark.parametrize(
    ("settings", "cards_used"), [({}, 1), (SPREAD, 2)], ids=["binpack", "spread"]
)
def test_placement_chooses_the_card(release, pods, settings, cards_used):
    release.configure(**settings)
    both = [pods.create("placed", container(hami(20, 10000))) for _ in range(2)]
    await_running(*both)
    assert len({pod.card() for pod in both}) == cards_used


def test_the_operator_can_let_a_pod_rise_above_its_grant(release, pods):
    release.configure(**SPREAD)
    pod = pods.create("raised", container(hami(20, 4000)))
    pod.await_running()
    pod.annotate({"gpuwarden.io/cores": "50", "gpuwarden.io/memory": "8Gi"})
    settles({pod: 50})
    assert pod.allocate(4000) == (False, 4000)


def test_the_node_label_sets_the_mig_layout(cluster, release):
    release.configure(**SPREAD)

    def label(layout: str | None) -> None:
        labels = {"nvidia.com/mig.config": layout}
        cluster.api.request("PATCH", NODE_PATH, {"metadata": {"labels": labels}})

    def await_instances(count: int) -> None:
        cluster.await_that(
            lambda: [len(gpu["instances"] or ()) for gpu in release.gpus()] == [count] * 2,
            release.log,
        )

    label("1g.5gb")
    assert "all-1g.5gb" in cluster.await_event("MIGLayoutFailed")
    try:
        label("all-1g.5gb")
        await_instances(7)
        cluster.await_event("MIGLayoutApplied")
        cluster.await_that(lambda: cluster.allocatable("nvidia.com/gpu") == "0")
    finally:
        label("all-disabled")
    await_instances(0)
    cluster.await_that(lambda: cluster.allocatable("nvidia.com/gpu") == "128")
    label(None)


def test_the_agent_uses_each_right_of_the_chart_and_asks_for_no_other(cluster, release, pods):
    release.configure(**SPREAD)
    pods.create("announced", container(hami(10, 1000))).await_event("GPUAssigned")
    role = cluster.api.get("/apis/rbac.authorization.k8s.io/v1/clusterroles/gpuwarden")
    granted = {(r, v) for rule in role["rules"] for r in rule["resources"] for v in rule["verbs"]}

    def right(request: dict) -> tuple[str, str]:
        subject = request.get("objectRef", {})
        resource = "/".join(filter(None, map(subject.get, ("resource", "subresource"))))
        return resource or request["requestURI"], request["verb"]

    # By what was asked, not by the answer: an API server that is starting refuses everyone.
    assert set(map(right, release.requests())) == granted


def test_it_follows_the_cards_that_another_scheduler_assigned(cluster, release, pods):
    release.configure(mode="follow")
    uuids = [gpu["uuid"] for gpu in release.gpus()]

    def assigned(annotation: str, card: int, entries: str, steps: str = WORK, **spec):
        """As that scheduler and its device plugin would leave it, but for their library."""
        main = container({}, steps, NVIDIA_VISIBLE_DEVICES=uuids[card])
        metadata = {"annotations": {annotation: entries.format(uuids[card])}}
        return pods.create("assigned", main, metadata=metadata, nodeName=NODE, **spec)

    hamis, volcanos = "hami.io/vgpu-devices-allocated", "volcano.sh/vgpu-ids-new"
    init = container({}, name="init") | {"command": ["echo"]}
    by_hami = assigned(hamis, 1, ";{},NVIDIA,3000,30:;", initContainers=[init])
    by_volcano = assigned(volcanos, 0, "{},NVIDIA,5000,45:")
    greedy = assigned(hamis, 0, "{},NVIDIA,2000,10:;", "allocate 4000 work 8")
    await_running(by_hami, by_volcano)

    assert "2000 MiB" in greedy.await_event("GPUMemoryWarning")
    settles({by_hami: 30, by_volcano: 45}, within=5)
