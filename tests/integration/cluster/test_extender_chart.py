"""What Helm makes of the chart's extender, with no cluster."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from cluster.machine import program
from cluster.release import CHART
from gpuwarden.kubernetes.resources import RESOURCES

RELEASED_VALUES = Path(__file__).parents[2] / "released/d0d6ca3/values.yaml"


def rendered(chart, *flags: str) -> dict[tuple[str, str], dict]:
    alone = {"HOME": "/nonexistent", "KUBECONFIG": os.devnull}
    command = [program("helm"), "template", "gpuwarden", chart, "--kube-version=v1.34.1-gke.100"]
    documents = yaml.safe_load_all(subprocess.check_output([*command, *flags], env=alone))
    return {(one["kind"], one["metadata"]["name"]): one for one in documents if one}


@pytest.mark.parametrize(
    "values",
    ["", "extender.enabled=true", "extender.enabled=true,extender.schedulerImage.tag=v1.34.0"],
)
def test_the_released_values_give_the_same_pods(tmp_path, values):
    """`helm upgrade --reuse-values` puts them in the place of the new chart's."""
    reused = shutil.copytree(CHART, tmp_path / "chart")
    shutil.copy(RELEASED_VALUES, reused / "values.yaml")

    def pods(chart) -> dict:
        objects = rendered(chart, f"--set={values}")
        return {
            k: one.get("spec", {}).get("template", {}).get("spec") for k, one in objects.items()
        }

    assert pods(reused) == pods(CHART)


def test_it_takes_every_gpu_pod_fails_open_and_leaves_only_its_scheduler():
    objects = rendered(CHART, "--set=extender.enabled=true")

    route, bind = (hook for one in objects.values() for hook in one.get("webhooks", ()))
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
