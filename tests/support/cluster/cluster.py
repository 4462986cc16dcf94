"""A real one-node cluster in a sandbox, with simulated GPUs and no agent yet."""

import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from checkout import CHECKOUT
from cluster import settings
from cluster.api import Api
from cluster.machine import API_ADDRESS, NODE_ADDRESS, Machine, program
from cluster.settings import CERTIFICATE, ETC, KEY, NODE, kubeconfig
from gpuwarden.host.paths import Paths
from gpuwarden.sim import SimulatedGpu, Simulator
from waiting import eventually

PROXY_SOCKET = "/run/kube-proxy.sock"
NODE_PATH = f"/api/v1/nodes/{NODE}"
KEEP_SIMULATOR = """
import pathlib, signal
from gpuwarden.sim import SimulatedGpu, Simulator
simulator = Simulator(pathlib.Path("{folder}"))
simulator.start({gpus!r})
signal.pause()
"""
GATES = "--feature-gates=DRAConsumableCapacity=true"
SERVERS = {
    "etcd": ["--data-dir=/var/lib/etcd/data"],
    "kube-apiserver": [
        "--etcd-servers=http://127.0.0.1:2379",
        f"--bind-address={API_ADDRESS}",
        f"--advertise-address={NODE_ADDRESS}",
        "--secure-port=443",
        "--service-cluster-ip-range=10.96.0.0/24",
        f"--tls-cert-file={CERTIFICATE}",
        f"--tls-private-key-file={KEY}",
        f"--service-account-key-file={CERTIFICATE}",
        f"--service-account-signing-key-file={KEY}",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--token-auth-file={ETC}/tokens.csv",
        "--authorization-mode=Node,RBAC",
        "--allow-privileged",
        GATES,
        "--enable-admission-plugins=NodeRestriction",
        # The controller that would remove the not-ready taint does not run.
        "--disable-admission-plugins=TaintNodesByCondition",
        "--kubelet-preferred-address-types=InternalIP",
        f"--audit-policy-file={ETC}/audit.yaml",
        f"--audit-log-path={settings.AUDIT_LOG}",
    ],
    "kube-controller-manager": [
        f"--kubeconfig={kubeconfig('admin')}",
        f"--root-ca-file={CERTIFICATE}",
        "--controllers=daemonset,serviceaccount,root-ca-cert-publisher",
        "--controllers=deployment,replicaset,resourceclaim-controller",
        GATES,
        "--leader-elect=false",
        "--secure-port=0",
    ],
    "kube-scheduler": [
        f"--config={CHECKOUT}/kubernetes/scheduler.yaml",
        GATES,
        "--leader-elect=false",
        "--secure-port=0",
    ],
    "kubelet": [
        f"--kubeconfig={kubeconfig('kubelet')}",
        f"--config={ETC}/kubelet.yaml",
        f"--hostname-override={NODE}",
        f"--node-ip={NODE_ADDRESS}",
        GATES,
    ],
    "kubectl": [f"--kubeconfig={kubeconfig('admin')}", "proxy", f"--unix-socket={PROXY_SOCKET}"],
}


class Cluster:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.api = Api(machine.path(PROXY_SOCKET))
        self.simulator = Simulator(machine.path(Paths().simulator))
        self._servers: dict[str, subprocess.Popen] = {}

    def start(self, gpus: Sequence[SimulatedGpu], images: Callable[[], list[Path]]) -> None:
        """`images` makes the archives to load, one of which is `pause`, while the servers start."""
        self._configure()
        for name in ("etcd", "kube-apiserver", "kubectl"):
            self.serve(name)
        self.serve("containerd", "containerd")
        keep = KEEP_SIMULATOR.format(folder=Paths().simulator, gpus=list(gpus))
        self.machine.serve_in_real_time("simulator", sys.executable, "-c", keep)
        for image in images():
            self.load(image)
        self.await_api()
        for name in ("kubelet", "kube-controller-manager", "kube-scheduler"):
            self.serve(name)
        self.await_that(lambda: self.api.has("/api/v1/namespaces/default/serviceaccounts/default"))
        self.await_that(self._is_ready, lambda: self.machine.log("kubelet")[-3000:])

    def serve(self, name: str, *command: str | Path) -> None:
        command = command or (program(name), *SERVERS[name])
        noting_pid = ["sh", "-c", f'echo $$ > /run/{name}.pid && exec "$@"', "sh"]
        self._servers[name] = self.machine.serve(name, *noting_pid, *command)

    def kill(self, name: str) -> None:
        self.machine.run("sh", "-c", f"kill -KILL $(cat /run/{name}.pid)")
        self._servers.pop(name).wait(30)

    def await_api(self) -> None:
        self.await_that(
            lambda: self.api.has("/readyz"), lambda: self.machine.log("kube-apiserver")[-3000:]
        )

    def await_that(self, condition: Callable[[], object], explain: Callable[[], object] = str):
        def check():
            for name, server in self._servers.items():
                assert server.poll() is None, f"{name} ended:\n{self.machine.log(name)[-3000:]}"
            return condition()

        return eventually(check, 60, every=0.1, explain=explain)  # Each try costs a server time.

    def load(self, archive: Path) -> None:
        self.await_that(self.machine.path("/run/containerd/containerd.sock").exists)
        with archive.open() as file:  # The sandbox's view of /tmp may be older than the archive.
            self.machine.run("ctr", "--namespace=k8s.io", "images", "import", "-", stdin=file)

    def kubectl(self, *arguments: str | Path, **options) -> subprocess.CompletedProcess[str]:
        return self._as_admin("kubectl", *arguments, **options)

    def helm(self, *arguments: str | Path, **options) -> subprocess.CompletedProcess[str]:
        return self._as_admin("helm", *arguments, **options)

    def allocatable(self, resource: str) -> str | None:
        return self.node()["status"]["allocatable"].get(resource)

    def await_event(self, reason: str, name: str = NODE, containing: str = "") -> str:
        """Returns its message."""
        path = f"/api/v1/events?fieldSelector=involvedObject.name={name},reason={reason}"

        def message() -> str:
            messages = (event["message"] for event in self.api.get(path)["items"])
            return next((message for message in messages if containing in message), "")

        return self.await_that(message, lambda: self.kubectl("events").stdout[-3000:])

    def node(self) -> dict:
        return self.api.get(NODE_PATH)

    def _as_admin(self, name: str, *arguments, **options) -> subprocess.CompletedProcess[str]:
        admin = f"--kubeconfig={kubeconfig('admin')}"
        return self.machine.run(program(name), admin, *arguments, **options)

    def _configure(self) -> None:
        for path, text in settings.files().items():
            self.machine.write(path, text)
            self.machine.path(path).chmod(0o700)
        self.machine.run(
            *("openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-subj", "/CN=cluster"),
            *("-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", KEY, "-out", CERTIFICATE),
            *("-addext", f"subjectAltName=IP:{API_ADDRESS},IP:{NODE_ADDRESS}"),
        )

    def _is_ready(self) -> bool:
        conditions = self.node()["status"].get("conditions", []) if self.api.has(NODE_PATH) else []
        return any((one["type"], one["status"]) == ("Ready", "True") for one in conditions)
