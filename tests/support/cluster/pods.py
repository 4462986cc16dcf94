"""Pods that use the simulated GPUs, and what they truly get."""

import json
import secrets

import settling
from cluster.cluster import Cluster
from runtimes.images import reference

PODS = "/api/v1/namespaces/default/pods"
TASKS = "/run/containerd/io.containerd.runtime.v2.task/k8s.io"
CARDS = (0, 1)
WORK = "allocate 100 work 8"


def container(limits: dict, steps: str = WORK, *, name="main", image="glibc", **variables) -> dict:
    variables = {"GPU_CORE_UTILIZATION_POLICY": "force"} | variables
    return {
        "name": name,
        "image": reference(image),
        "imagePullPolicy": "Never",
        "command": ["tenant", *steps.split()],
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "resources": {"limits": limits},
    }


def hami(cores: int, mib: int, cards: int = 1) -> dict:
    return {"nvidia.com/gpu": cards, "nvidia.com/gpucores": cores, "nvidia.com/gpumem": mib}


class Pod:
    def __init__(self, cluster: Cluster, name: str) -> None:
        self.name, self._cluster, self._path = name, cluster, f"{PODS}/{name}"
        self.pids: dict[str, int] = {}

    def get(self) -> dict:
        return self._cluster.api.get(self._path)

    def status(self) -> dict:
        return self.get()["status"]

    def describe(self) -> str:
        return self._cluster.kubectl("describe", "pod", self.name).stdout

    def annotate(self, annotations: dict[str, str | None]) -> None:
        self._cluster.api.request("PATCH", self._path, {"metadata": {"annotations": annotations}})

    def await_phase(self, phase: str) -> None:
        def has_it() -> bool:
            now = self.status()["phase"]
            assert now == phase or now not in ("Failed", "Succeeded"), self.describe()
            return now == phase

        self._cluster.await_that(has_it, self.describe)

    def await_running(self) -> None:
        """Until each container has the GPU. The pids last, for when the API server is away."""
        self.await_phase("Running")
        for status in self.status()["containerStatuses"]:
            task = f"{TASKS}/{status['containerID'].removeprefix('containerd://')}"
            self.pids[status["name"]] = int(self._read(f"{task}/init.pid"))
        self._cluster.await_that(lambda: all(map(self.allocations, self.pids)), self.describe)

    def await_unschedulable(self) -> str:
        """Returns the scheduler's reason."""

        def reason() -> str:
            conditions = self.status().get("conditions", [])
            return "".join(c["message"] for c in conditions if c.get("reason") == "Unschedulable")

        return self._cluster.await_that(reason, self.describe)

    def await_event(self, reason: str, containing: str = "") -> str:
        return self._cluster.await_event(reason, self.name, containing)

    def allocations(self, name: str = "main") -> list[tuple[bool, int]]:
        """Whether each was granted, and the MiB that the card then seemed to have."""
        logs = self._cluster.machine.path("/var/log/pods")
        lines = [
            line
            for log in logs.glob(f"default_{self.name}_*/{name}/0.log")
            for line in log.read_text().split("\n")[:-1]
        ]
        reports = (json.loads(line[line.index("{") :]) for line in lines if '"granted"' in line)
        return [(report["granted"], report["total_mib"]) for report in reports]

    def mappings(self) -> str:
        return self._read(f"/proc/{self.pids['main']}/maps")

    def allocate(self, mib: int) -> tuple[bool, int]:
        """From a new process."""
        output = self._cluster.kubectl("exec", self.name, "--", "tenant", "allocate", str(mib))
        report = json.loads(output.stdout)
        return report["granted"], report["total_mib"]

    def busy_seconds(self, name: str = "main") -> list[float]:
        return [self._cluster.simulator.busy_seconds(card, self.pids[name]) for card in CARDS]

    def card(self, name: str = "main") -> int:
        """The one on which its kernels really run."""
        self._cluster.await_that(lambda: any(self.busy_seconds(name)), self.describe)
        (card,) = (card for card in CARDS if self.busy_seconds(name)[card])
        return card

    def _read(self, path: str) -> str:
        return self._cluster.machine.path(path).read_text()


class Pods:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def create(self, name: str, *containers: dict, metadata: dict | None = None, **spec) -> Pod:
        spec = {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1} | spec
        name += f"-{secrets.token_hex(2)}"  # Events and logs outlast a pod.
        metadata = {"name": name} | (metadata or {})
        body = {"metadata": metadata, "spec": {"containers": containers} | spec}
        self._cluster.api.request("POST", PODS, body)
        return Pod(self._cluster, name)

    def delete(self, pod: Pod) -> None:
        self._cluster.api.request("DELETE", f"{PODS}/{pod.name}")

    def delete_all(self) -> None:
        self._cluster.api.request("DELETE", PODS)
        self._cluster.await_that(lambda: not self._cluster.api.get(PODS)["items"])


def await_running(*pods: Pod) -> None:
    for pod in pods:
        pod.await_running()


def shares(*tenants: Pod | tuple[Pod, str], seconds: float = 1) -> list[float]:
    """The true percent of a card's time that each pod, or each (pod, container), gets."""
    named = [(one, "main") if isinstance(one, Pod) else one for one in tenants]
    return settling.measure(lambda: [sum(pod.busy_seconds(name)) for pod, name in named], seconds)


def settles(targets: dict[Pod | tuple[Pod, str], int], within: float = 3) -> None:
    settling.settles(lambda seconds: shares(*targets, seconds=seconds), targets.values(), within, 1)
