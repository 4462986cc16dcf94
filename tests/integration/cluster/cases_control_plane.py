"""The API server's checks, the scheduler's profiles, and outages."""

import pytest

from cluster.pods import await_running, container, hami, settles
from cluster.release import CHART, VARIANTS
from cluster.settings import WHOLE_MIB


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
    for name in ("kube-scheduler", "kube-controller-manager"):  # Each may back off for a minute.
        cluster.kill(name)
        cluster.serve(name)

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
