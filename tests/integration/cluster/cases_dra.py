"""Mode dra, on the real scheduler and kubelet. The test toolkit applies the CDI specs."""

import json
import re
import time

from checkout import CHECKOUT
from cluster.cluster import NODE_PATH
from cluster.pods import PODS, Pod, await_running, container, settles
from integration.cluster import guides
from runtimes.bed import GPU_VARIABLES
from runtimes.engines import Podman
from runtimes.images import reference

API = "/apis/resource.k8s.io/v1"
CLAIMS = f"{API}/namespaces/default/resourceclaims"
DRIVER = "gpu.gpuwarden.io"
STEPS = "allocate 100 work 8"


def copy_example(cluster, name: str) -> str:
    """Returns where the machine has it."""
    text = (CHECKOUT / "kubernetes/examples" / name).read_text()
    text = text.replace("[sleep, infinity]", json.dumps(["tenant", *STEPS.split()]))
    text = text.replace("H100", "Simulated GPU")
    image = rf"\1image: {reference('glibc')}\n\1imagePullPolicy: Never"
    text = re.sub(r"( +)image: .*", image, text)
    cluster.machine.write(f"/run/{name}", text)
    return f"/run/{name}"


def claim(cluster, name: str, cores: int, memory: str, count=1, **parameters) -> None:
    asked = {
        "deviceClassName": DRIVER,
        "count": count,
        "capacity": {"requests": {"cores": cores, "memory": memory}},
    }
    devices = {
        "requests": [{"name": "gpu", "exactly": asked}],
        "constraints": [{"distinctAttribute": f"{DRIVER}/uuid"}] if count > 1 else [],
        "config": [{"opaque": {"driver": DRIVER, "parameters": parameters}}],
    }
    cluster.api.request("POST", CLAIMS, {"metadata": {"name": name}, "spec": {"devices": devices}})


def using(pods, name: str) -> Pod:
    main = container({}, STEPS) | {"resources": {"claims": [{"name": "gpu"}]}}
    return pods.create(name, main, resourceClaims=[{"name": "gpu", "resourceClaimName": name}])


def specs(cluster) -> list:
    return list(cluster.machine.path("/run/cdi").glob("gpuwarden-claim-*"))


def test_claims_are_placed_by_card_held_and_released(cluster, release, pods):
    release.configure(mode="dra")
    cluster.await_that(lambda: cluster.api.get(f"{API}/resourceslices")["items"])
    for name, cores in (("one", 20), ("other", 40)):
        claim(cluster, name, cores, "60000Mi", policy="strict")
    claim(cluster, "bad", 1, "1Gi", priority="urgent")
    one, other, bad = (using(pods, name) for name in ("one", "other", "bad"))
    await_running(one, other)
    assert one.allocations() == other.allocations() == [(True, 60000)]
    assert (freed := one.card()) != other.card()
    assert "parameter 'priority'" in bad.await_event("FailedPrepareDynamicResources")
    pods.delete(bad)
    writes = len([each for each in release.requests() if "resourceslices" in each["requestURI"]])

    # It fits the node's totals, and no single card.
    copy_example(cluster, "dra-share.yaml")
    guides.run(cluster, *guides.IN_DRA)
    cluster.kubectl("apply", "--filename", copy_example(cluster, "dra-one-claim.yaml"))

    def of_deployment() -> list[dict]:
        return cluster.api.get(f"{PODS}?labelSelector=app=share")["items"]

    waiting = Pod(cluster, cluster.await_that(of_deployment)[0]["metadata"]["name"])
    waiting.await_unschedulable()
    together = Pod(cluster, "together")
    together.await_running()
    assert together.allocations() == together.allocations("side") == [(True, 4096)]
    settles({one: 20, other: 40, together: 10, (together, "side"): 10})
    assert "cannot allocate all claims" in waiting.await_unschedulable()
    assert [each["status"]["phase"] for each in of_deployment()] == ["Pending"]

    pods.delete(one)
    cluster.await_that(lambda: not cluster.api.has(f"{PODS}/{one.name}"))
    began = time.monotonic()
    waiting.await_running()
    print(f"the waiting pod started {time.monotonic() - began:.1f} s after there was room")
    assert (waiting.card(), waiting.allocations()) == (freed, [(True, 30000)])
    assert len(of_deployment()) == 1
    asked = [each for each in release.requests() if "resourceslices" in each["requestURI"]]
    assert {each["verb"] for each in asked[writes:]} <= {"watch"}

    _run_under_podman(cluster)
    cluster.kubectl(
        "delete", "deployment,replicaset,resourceclaimtemplate", "--all", "--wait=false"
    )
    pods.delete_all()
    cluster.await_that(lambda: not specs(cluster))
    cluster.await_that(
        lambda: not any(each.get("status") for each in cluster.api.get(CLAIMS)["items"])
    )
    cluster.api.request("DELETE", CLAIMS)


def _run_under_podman(cluster) -> None:
    """A real runtime reads the spec. Its container is in no pod, so a label gives its cap."""
    machine, podman, image = cluster.machine, Podman(cluster.machine), reference("glibc")
    podman.start()
    machine.run("ctr", "--namespace=k8s.io", "images", "export", "/run/glibc.tar", image)
    podman.load("/run/glibc.tar")
    podman.start_service()
    other = cluster.api.get(f"{CLAIMS}/other")
    (result,) = other["status"]["allocation"]["devices"]["results"]
    output = machine.run(
        *("podman", "run", "--rm", "--pull=never", "--network=host"),
        f"--device=gpuwarden.io/claim={other['metadata']['uid']}-gpu",
        *("--label=gpuwarden.io/memory=2Gi", image, "sh", "-c"),
        "echo $CUDA_VISIBLE_DEVICES; tenant allocate 3000",
    ).stdout.splitlines()
    report = json.loads(output[1])
    assert output[0].lower() == result["device"]
    assert (report["granted"], report["total_mib"]) == (False, 2048)


def test_claims_outlast_the_kubelet(cluster, release, pods):
    release.configure(mode="dra")
    claim(cluster, "kept", 20, "4Gi")
    kept = using(pods, "kept")
    kept.await_running()

    def slices() -> set[str]:
        return {
            each["metadata"]["uid"] for each in cluster.api.get(f"{API}/resourceslices")["items"]
        }

    wiped = slices()
    cluster.kill("kubelet")
    cluster.serve("kubelet")
    cluster.await_that(lambda: slices() - wiped)
    claim(cluster, "later", 20, "2Gi")
    later = using(pods, "later")
    later.await_running()
    assert later.allocations() == [(True, 2048)]
    # containerd gives `exec` the variables from before the toolkit's edits.
    command = " ".join((*GPU_VARIABLES, "tenant allocate 5000"))
    report = json.loads(cluster.kubectl("exec", kept.name, "--", "sh", "-c", command).stdout)
    assert (report["granted"], report["total_mib"]) == (False, 4096)
    claim(cluster, "both", 20, "1Gi", count=2)
    both = using(pods, "both")
    both.await_running()
    variables = cluster.machine.path(f"/proc/{both.pids['main']}/environ").read_text()
    assert len(set(re.findall(r"GPU-[-0-9a-f]+", variables))) == 2

    def label(value: str) -> None:
        labels = {"nvidia.com/gpu.deploy.operator-validator": value}
        cluster.api.request("PATCH", NODE_PATH, {"metadata": {"labels": labels}})

    # As the GPU Operator does, send the agent away first, and then drain.
    release.log()  # The kubelet removes it with the pod.
    label("paused-for-driver-upgrade")
    try:
        cluster.await_that(lambda: "deletionTimestamp" in release.pod()["metadata"])
        time.sleep(3)  # An agent that did not linger would have gone by now.
        assert specs(cluster) and release.pod()
        pods.delete_all()
        cluster.await_that(lambda: not specs(cluster))
        cluster.await_that(lambda: not release.pod())
    finally:
        label("true")
    cluster.await_that(release.pod)
    cluster.api.request("DELETE", CLAIMS)
