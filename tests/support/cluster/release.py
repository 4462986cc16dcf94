"""The chart, installed: the agent is a pod of its DaemonSet, under its service account."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from checkout import CHECKOUT
from cluster.cluster import Cluster
from cluster.settings import AUDIT_LOG, NODE
from gpuwarden.client import Client
from gpuwarden.host.paths import Paths
from queries import Queries

CHART = CHECKOUT / "kubernetes/chart"
NAMESPACE = "gpuwarden"
PLUGINS = 3  # One for each dialect.
# Between them, these turn on every part of the chart.
VARIANTS = (
    "influxdb.token=secret,config.influxdb.url=http://localhost:8086,dashboards.enabled=true",
    "config.kubernetes.mode=follow,config.kubernetes.follow_mig_label=true,"
    "influxdb.existingSecret=mine,influxdb.caKey=ca.crt,config.influxdb.url=https://localhost,"
    "runtimeClassName=nvidia,nodeSelector.gpu=yes,imagePullSecrets[0].name=mine,podLabels.a=b,"
    "podAnnotations.a=b,extraEnv[0].name=A,extraEnv[0].value=b",
)
ACCOUNT = f"system:serviceaccount:{NAMESPACE}:gpuwarden"
# All that differs from the chart as it comes.
VALUES = "--set=image.tag=latest,image.pullPolicy=Never,extraArgs={--simulate}"


class Release(Queries):
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._settings: dict | None = None
        self._logs: dict[Path, int] = {}  # descriptors
        self.client = Client(cluster.machine.path(Paths().api_socket))

    def configure(self, **settings) -> None:
        """Install or upgrade, unless these are already the changes to `[kubernetes]`."""
        if settings == self._settings:
            return
        changes = (f"--set-json=config.kubernetes.{k}={json.dumps(v)}" for k, v in settings.items())
        plugins = PLUGINS if settings.get("mode", "plugin") == "plugin" else 0
        self.upgrade(CHART, "--reset-values", VALUES, *changes, plugins=plugins)
        self._settings = settings

    def upgrade(self, chart: Path, *flags: str, plugins: int = PLUGINS) -> None:
        """Returns once a new agent is ready."""
        with self.replacing(plugins):
            self._cluster.helm(
                *("upgrade", "--install", "gpuwarden", chart, *flags),
                *(f"--namespace={NAMESPACE}", "--create-namespace"),
            )

    @contextmanager
    def replacing(self, plugins: int = PLUGINS, settings: dict | None = None) -> Iterator[None]:
        """Around a run of Helm, which leaves `settings` in force. Ends once the agent is ready."""
        self._settings, old = settings, self.pod().get("metadata", {}).get("uid")
        self.log()  # The kubelet removes it with the pod.
        with self.registering(plugins):
            yield

        def is_ready() -> bool:
            pod = self.pod()
            statuses = pod.get("status", {}).get("containerStatuses", [])
            return any(status["ready"] for status in statuses) and pod["metadata"]["uid"] != old

        self._cluster.await_that(is_ready, lambda: f"{self.pod().get('status')}\n{self.log()}")

    def pod(self) -> dict:
        path = f"/api/v1/namespaces/{NAMESPACE}/pods?fieldSelector=spec.nodeName={NODE}"
        return next(iter(self._cluster.api.get(path)["items"]), {})

    def log(self) -> str:
        """Of every agent so far. Each file is kept open, to read how its agent stopped."""
        for file in self._cluster.machine.path("/var/log/pods").glob(f"{NAMESPACE}_*/agent/*.log"):
            if file not in self._logs:
                with suppress(FileNotFoundError):
                    self._logs[file] = os.open(file, os.O_RDONLY)
        return "".join(os.pread(d, os.fstat(d).st_size, 0).decode() for d in self._logs.values())

    def close(self) -> None:
        while self._logs:
            os.close(self._logs.popitem()[1])

    def metrics(self) -> str:
        url = f"http://{self.pod()['status']['podIP']}:9394/metrics"
        return self._cluster.machine.run("busybox", "wget", "-qO-", url).stdout

    def requests(self) -> list[dict]:
        """What the API server has been asked under the chart's service account."""
        lines = self._cluster.machine.path(AUDIT_LOG).read_text().split("\n")[:-1]
        return [one for one in map(json.loads, lines) if one["user"]["username"] == ACCOUNT]

    def kill(self, pod: dict) -> None:
        """Returns once the kubelet has started it again. It needs no API server."""
        (status,) = pod["status"]["containerStatuses"]
        kill = ("ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=KILL")
        with self.registering():
            self._cluster.machine.run(*kill, status["containerID"].removeprefix("containerd://"))

    @contextmanager
    def registering(self, plugins: int = PLUGINS) -> Iterator[None]:
        """Ends once they have done so anew. The node's status may be from before, and lie."""

        def count() -> int:
            return self._cluster.machine.log("kubelet").count("Got registration request")

        wanted = count() + plugins
        yield
        self._cluster.await_that(lambda: count() >= wanted, self.log)
