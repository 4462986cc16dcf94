"""Pods on a real cluster, with the chart's DaemonSet as the agent.

One file, so that there is one cluster. Tests that want the same settings are kept together, since
each change restarts the agent.
"""

import os
import time

import pytest

from cluster.cluster import NODE_PATH
from cluster.pods import WORK, await_running, container, hami, settles, shares
from cluster.release import CHART, VARIANTS
from cluster.settings import NODE
from gpuwarden.host import selinux
from integration.cluster import cases_bound, cases_dialects, cases_dra, cases_handover, cases_pods
from runtimes.bed import GPU_VARIABLES
from runtimes.images import OWN_PRELOAD
from waiting import at_once

# The first test also waits for the cluster, and the last for its end.
pytestmark = pytest.mark.timeout(300)

WHOLE_MIB = 81559
SPREAD = {"placement": "spread", "follow_mig_label": True, "allow_raising": ["cores"]}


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
    cases_dialects.check_pods_for_other_schedulers_run_as_they_ask(cluster, release, pods)


def test_a_pod_stays_on_its_card(cluster, release, pods):
    cases_handover.check_a_pod_stays_on_its_card(cluster, release, pods)


def test_the_agent_steps_aside_for_a_driver_upgrade(cluster, release, pods):
    cases_handover.check_the_agent_steps_aside_for_a_driver_upgrade(cluster, release, pods)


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
    cases_bound.check_a_deployment_that_fits_no_card_waits(cluster, release, pods)


def test_a_higher_priority_preempts_a_whole_card(cluster, release, pods):
    cases_bound.check_a_higher_priority_preempts_a_whole_card(cluster, release, pods)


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
    cases_pods.check_more_pods_than_fit_run_with_swap(cluster, release, pods)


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


@pytest.mark.parametrize("values", VARIANTS, ids=["plugin", "follow"])
def test_the_chart_passes_a_server_side_dry_run(cluster, values):
    # Helm's own --dry-run=server does not send the objects through validation and admission.
    manifests = cluster.helm("template", "trial", CHART, f"--set={values}").stdout
    cluster.machine.write("/run/trial.yaml", manifests)
    flags = ("--dry-run=server", "--validate=strict", "--warnings-as-errors")
    created = cluster.kubectl("create", *flags, "--filename=/run/trial.yaml").stdout
    assert created.count("(server dry run)") == manifests.count("\nkind: ") >= 4


def test_the_scheduler_profiles_choose_the_node(cluster, pods):
    """Among nodes with no kubelet, whose taint keeps other pods away."""
    room = {"cpu": 8, "memory": "64Gi", "pods": 10} | hami(100, WHOLE_MIB, cards=64)
    taint, labels = {"key": "imagined", "effect": "NoSchedule"}, {"imagined": "yes"}
    for name in ("one", "other"):
        node = {"metadata": {"name": name, "labels": labels}, "spec": {"taints": [taint]}}
        cluster.api.request("POST", "/api/v1/nodes", node | {"status": {"capacity": room}})
    # With no grace, since no kubelet would confirm their end.
    spec = {"nodeSelector": labels, "tolerations": [taint], "terminationGracePeriodSeconds": 0}

    def chosen(profile: str, **more) -> str:
        pod = pods.create(
            profile, container(hami(20, 10000)), schedulerName=profile, **spec, **more
        )
        return cluster.await_that(lambda: pod.get()["spec"].get("nodeName"), pod.describe)

    # Through the scheduler, which has then surely seen both nodes and counted this pod.
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["other"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    first = chosen("default-scheduler", affinity={"nodeAffinity": required})
    assert [chosen("gpu-binpack") for _ in range(3)] == [first] * 3
    assert first not in [chosen("gpu-spread") for _ in range(3)]


def test_restarts_lose_no_limit_and_stop_no_pod(cluster, release, pods):
    """Last, since the control plane backs off in an outage and is slow for a while after it."""
    release.configure()
    gated = pods.create("gated", container(hami(50, 20000)))
    paused = pods.create("paused", container(hami(20, 4000), GPUWARDEN_SHIM="off"))
    await_running(gated, paused)
    gated.annotate({"gpuwarden.io/cores": "30"})

    def limits_hold() -> None:
        settles({gated: 30, paused: 20}, within=5)

    limits_hold()
    with release.registering():
        cluster.kill("kubelet")
        cluster.serve("kubelet")
    limits_hold()

    agent = release.pod()
    cluster.kill("kube-apiserver")
    try:
        limits_hold()
        release.kill(agent)  # The worst time: it has only what it stored to go by.
        limits_hold()
    finally:
        cluster.serve("kube-apiserver")
        cluster.await_api()
    cluster.kill("kube-scheduler")  # It may have backed off for a minute.
    cluster.serve("kube-scheduler")

    # The watch and the plugin are back too, and what is booked has not been forgotten.
    gated.annotate({"gpuwarden.io/cores": "15"})
    late = pods.create("late", container(hami(40, 1000)))
    late.await_running()
    assert late.card() != gated.card() == paused.card()
    settles({gated: 15, paused: 20, late: 40}, within=5)
    assert gated.allocate(20000) == (False, 20000)
    for pod in (gated, paused):
        (status,) = pod.status()["containerStatuses"]
        assert (list(status["state"]), status["restartCount"]) == (["running"], 0)


def test_claims_are_placed_by_card_held_and_released(cluster, release, pods):
    cases_dra.check_claims_are_placed_by_card_held_and_released(cluster, release, pods)


def test_claims_outlast_the_kubelet(cluster, release, pods):
    cases_dra.check_claims_outlast_the_kubelet(cluster, release, pods)
