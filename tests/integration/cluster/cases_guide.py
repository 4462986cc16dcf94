"""The guide to Kubernetes, whose install is the one that the next tests use."""

import json

from cluster.pods import WORK, Pod
from integration.cluster import guides
from runtimes.images import reference


def test_the_guide_installs_the_chart_and_limits_a_pod(cluster, release, pods):
    command = json.dumps(["tenant", *WORK.split()])
    fields = (reference("glibc"), "imagePullPolicy: Never", f"command: {command}")
    manifest = guides.manifest().replace("my-image", "\n      ".join(fields))
    cluster.machine.write("/run/train.yaml", f"{manifest}  terminationGracePeriodSeconds: 1\n")
    label, install, apply, *rest = guides.IN_PLUGIN

    with release.replacing(settings={}):
        guides.run(cluster, label, install)
    guides.run(cluster, apply)
    (train := Pod(cluster, "train")).await_running()
    guides.run(cluster, *rest)

    assert train.allocations() == [(True, 20000)]
    tenants = release.client.request("GET", "/v1/tenants")["tenants"]
    assert [(one["name"], one["limits"]["cores"]) for one in tenants] == [("train/main", 20)]
