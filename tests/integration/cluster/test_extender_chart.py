"""What Helm makes of the chart's extender, with no cluster."""

import json
import os
import subprocess

import yaml

from cluster.machine import program
from cluster.release import CHART
from gpuwarden.kubernetes.resources import RESOURCES


def test_it_takes_every_gpu_pod_fails_open_and_leaves_only_its_scheduler():
    flags = ("--set=extender.enabled=true", "--kube-version=v1.34.1-gke.100")
    alone = {"HOME": "/nonexistent", "KUBECONFIG": os.devnull}
    command = [program("helm"), "template", "gpuwarden", CHART, *flags]
    documents = list(filter(None, yaml.safe_load_all(subprocess.check_output(command, env=alone))))
    objects = {(one["kind"], one["metadata"]["name"]): one for one in documents}

    route, bind = (hook for one in documents for hook in one.get("webhooks", ()))
    devices = json.dumps([name for name, each in RESOURCES.items() if each.is_device])
    assert devices in route["matchConditions"][0]["expression"]
    assert route["failurePolicy"] == bind["failurePolicy"] == "Ignore"

    template = objects["Deployment", "gpuwarden-scheduler"]["spec"]["template"]
    assert template["spec"]["containers"][0]["image"].endswith(":v1.34.1")
    config = yaml.safe_load(template["metadata"]["annotations"]["scheduler-config"])
    (extender,) = config["extenders"]
    assert extender["ignorable"] and "bindVerb" not in extender
    certificate = objects["Secret", "gpuwarden-extender"]["data"]["tls.crt"]
    assert extender["tlsConfig"]["caData"] == bind["clientConfig"]["caBundle"] == certificate

    for (_, name), one in objects.items():
        policy = one["metadata"].get("annotations", {}).get("helm.sh/resource-policy")
        assert (policy == "keep") == name.startswith("gpuwarden-scheduler")
