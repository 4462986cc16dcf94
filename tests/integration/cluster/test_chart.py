"""What Helm makes of the chart, with no cluster."""

import json
import os
import shutil
import subprocess

import pytest
import yaml

from checkout import CHECKOUT
from cluster.machine import program
from cluster.release import CHART, VARIANTS
from dashboards.shipped import ALERTS_FILE
from gpuwarden import __version__
from gpuwarden.config import load_config
from gpuwarden.kubernetes.resources import of_dialects


def helm(*arguments) -> subprocess.CompletedProcess[str]:
    alone = {"HOME": "/nonexistent", "KUBECONFIG": os.devnull}
    return subprocess.run([program("helm"), *arguments], capture_output=True, text=True, env=alone)


def render(*flags, chart=CHART) -> dict[tuple[str, str], dict]:
    result = helm("template", "gpuwarden", chart, *flags)
    assert result.returncode == 0, result.stderr
    documents = filter(None, yaml.safe_load_all(result.stdout))
    return {(one["kind"], one["metadata"]["name"]): one for one in documents}


@pytest.mark.parametrize("values", ["image.tag=", *VARIANTS], ids=["default", "plugin", "follow"])
def test_it_passes_lint(values):
    result = helm("lint", "--strict", CHART, f"--set={values}")
    assert result.returncode == 0, result.stdout


def test_the_agent_reads_the_config_that_it_writes(tmp_path):
    config = {
        "default": {"cores": 12, "memory": "50%", "weight": 3},
        "gpu": [{"index": 0, "policy": "elastic"}],
        "influxdb": {"url": "http://localhost:8086", "spool_mib": 1 << 20},
        "kubernetes": {"allow_raising": ["cores"]},
    }
    values = tmp_path / "values.yaml"
    values.write_text(yaml.safe_dump({"config": config, "influxdb": {"token": "s3cret"}}))
    objects = render(f"--values={values}")
    template = objects["DaemonSet", "gpuwarden"]["spec"]["template"]
    (file := tmp_path / "toml").write_text(template["metadata"]["annotations"]["gpuwarden-config"])

    read = load_config(file)
    assert (read.default.cores, read.default.weight, read.gpu[0].policy) == (12, 3, "elastic")
    assert (read.kubernetes.mode, read.kubernetes.allow_raising) == ("plugin", ("cores",))
    assert "s3cret" not in str(template)
    pod = template["spec"]
    mounts = {mount["mountPath"]: mount["name"] for mount in pod["containers"][0]["volumeMounts"]}
    (volume,) = (
        v for v in pod["volumes"] if v["name"] == mounts[str(read.influxdb.token_file.parent)]
    )
    secret = objects["Secret", volume["secret"]["secretName"]]
    assert secret["data"] == {read.influxdb.token_file.name: "czNjcmV0"}


@pytest.mark.parametrize("kinds", [None, ("xid",)])
def test_the_webhooks_url_comes_from_a_secret_that_limits_do_not_wait_for(tmp_path, kinds):
    flags = ["--set=config.webhook.kinds={xid}"] if kinds else []
    objects = render("--set=webhook.existingSecret=chat", *flags)
    template = objects["DaemonSet", "gpuwarden"]["spec"]["template"]
    (file := tmp_path / "toml").write_text(template["metadata"]["annotations"]["gpuwarden-config"])
    webhook, pod = load_config(file).webhook, template["spec"]
    assert (webhook.url_file.name, webhook.kinds) == ("url", kinds)
    mounts = {mount["mountPath"]: mount["name"] for mount in pod["containers"][0]["volumeMounts"]}
    (volume,) = (v for v in pod["volumes"] if v["name"] == mounts[str(webhook.url_file.parent)])
    assert volume["secret"] == {"secretName": "chat", "defaultMode": 0o400, "optional": True}


def test_a_package_has_the_version_and_the_dashboards_of_the_project(tmp_path):
    assert helm("package", CHART, f"--destination={tmp_path}").returncode == 0
    objects = render(
        "--set=dashboards.enabled=true,prometheusRule.enabled=true",
        chart=tmp_path / f"gpuwarden-{__version__}.tgz",
    )
    assert objects["PrometheusRule", "gpuwarden"]["spec"] == yaml.safe_load(ALERTS_FILE.read_text())

    files = (CHECKOUT / "grafana/dashboards").iterdir()
    shipped = {f"gpuwarden-{file.name}": file.read_text() for file in files}
    assert objects["ConfigMap", "gpuwarden-dashboards"]["data"] == shipped
    (agent,) = objects["DaemonSet", "gpuwarden"]["spec"]["template"]["spec"]["containers"]
    assert agent["image"].endswith(f":{__version__}")


def test_monitoring_is_off_until_it_is_asked_for_even_with_the_released_values(tmp_path):
    """`helm upgrade --reuse-values` puts them in the place of the new chart's."""
    reused = shutil.copytree(CHART, tmp_path / "chart")
    shutil.copy(CHECKOUT / "tests/released/d0d6ca3/values.yaml", reused / "values.yaml")
    for chart in (CHART, reused):
        assert not {kind for kind, _ in render(chart=chart)} & {"PrometheusRule", "PodMonitor"}

    values = "prometheusRule.enabled=true,podMonitor.enabled=true,podMonitor.labels.release=mine"
    objects = render(f"--set={values}", chart=reused)
    monitor, pod = objects["PodMonitor", "gpuwarden"], objects["DaemonSet", "gpuwarden"]["spec"]
    assert objects["PrometheusRule", "gpuwarden"]["spec"]["groups"]
    assert monitor["metadata"]["labels"]["release"] == "mine"
    assert monitor["spec"]["selector"] == pod["selector"]
    [port] = pod["template"]["spec"]["containers"][0]["ports"]
    assert monitor["spec"]["podMetricsEndpoints"] == [{"port": port["name"], "honorLabels": True}]


def test_following_needs_no_right_to_nodes_and_none_of_the_kubelets_folders():
    objects = render("--set=config.kubernetes.mode=follow")
    rules = objects["ClusterRole", "gpuwarden"]["rules"]
    assert [rule["resources"] for rule in rules] == [["pods"], ["events"]]
    assert "kubelet" not in str(objects["DaemonSet", "gpuwarden"])


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ("config.kubernetes.placement=pack", "binpack"),
        ("nodeSelecter.gpu=yes", "nodeSelecter"),
        ("config.prometheus.port=null", "port"),
        ("influxdb.token=a", "config.influxdb.url"),
        ("influxdb.token=a,influxdb.existingSecret=b", "not both"),
        ("influxdb.caKey=a", "existingSecret"),
        ("config.influxdb.url=http://localhost,config.influxdb.token=a", "Secret"),
        ("config.api.token=a", "Secret"),
        ("config.api.read_token=a", "Secret"),
        ("config.webhook.url=http://localhost/key", "webhook.existingSecret"),
    ],
)
def test_bad_values_are_refused(values, complaint):
    result = helm("template", CHART, f"--set={values}")
    assert result.returncode != 0
    assert complaint in result.stderr


def test_the_scheduler_profiles_score_every_resource_that_takes_room():
    offered = {resource.name for resource in of_dialects(("hami", "volcano", "huawei"))}
    _, *profiles = yaml.safe_load((CHART.parent / "scheduler.yaml").read_text())["profiles"]
    for profile in profiles:
        scored = profile["pluginConfig"][0]["args"]["scoringStrategy"]["resources"]
        assert offered - {resource["name"] for resource in scored} == {"nvidia.com/priority"}


def test_stepping_aside_is_added_to_each_of_the_users_own_terms():
    key = "requiredDuringSchedulingIgnoredDuringExecution"
    own = [{"matchExpressions": [{"key": pool, "operator": "Exists"}]} for pool in "ab"]
    affinity = {"nodeAffinity": {key: {"nodeSelectorTerms": own}}, "podAffinity": {key: []}}
    objects = render(f"--set-json=affinity={json.dumps(affinity)}")
    made = objects["DaemonSet", "gpuwarden"]["spec"]["template"]["spec"]["affinity"]
    terms = made["nodeAffinity"][key]["nodeSelectorTerms"]
    labels = ["nvidia.com/gpu.deploy.client", "nvidia.com/gpu.deploy.operator-validator"]
    assert [[e["key"] for e in term["matchExpressions"]] for term in terms] == [
        ["a", *labels],
        ["b", *labels],
    ]
    assert "podAffinity" in made


def test_a_system_priority_class_comes_with_the_quota_that_gke_asks_for():
    (scope,) = render()["ResourceQuota", "gpuwarden"]["spec"]["scopeSelector"]["matchExpressions"]
    assert (scope["scopeName"], scope["values"]) == ("PriorityClass", ["system-node-critical"])
    assert ("ResourceQuota", "gpuwarden") not in render("--set=priorityClassName=mine")
