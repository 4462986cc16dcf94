"""The chart with its extender, on a cluster that has no kube-proxy and no DNS."""

import json
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from cluster import cluster as servers
from cluster import settings
from cluster.cluster import Cluster
from cluster.images import build_agent_image, build_pod_images
from cluster.machine import Machine, program
from cluster.pods import PODS, container, hami
from cluster.release import CHART, NAMESPACE, VALUES
from gpuwarden.sim import SimulatedGpu
from runtimes.images import archive, reference

SERVICE = f"/api/v1/namespaces/{NAMESPACE}/services/gpuwarden-extender"
LOADER = "/lib64/ld-linux-x86-64.so.2"
FORWARD = """
import asyncio, contextlib, sys
async def pipe(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
async def forward(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError):
        answers, asks = await asyncio.open_connection(sys.argv[2], 10250)
        await asyncio.gather(pipe(reader, asks), pipe(answers, writer))
async def main():
    await (await asyncio.start_server(forward, sys.argv[1], 443)).serve_forever()
asyncio.run(main())
"""


@contextmanager
def booted() -> Iterator[Cluster]:
    """A cluster of a tool's own, which runs Deployments and has the kubelet's default periods."""
    settings.KUBELET.pop("nodeStatusUpdateFrequency", None)
    controllers = "daemonset,deployment,replicaset,serviceaccount,root-ca-cert-publisher"
    flags = servers.SERVERS["kube-controller-manager"]
    flags[:] = [f"--controllers={controllers}" if "--controllers" in f else f for f in flags]
    with closing(Machine()) as machine, TemporaryDirectory() as name:
        machine.boot()
        cluster, folder = Cluster(machine), Path(name)
        files = {"/bin/kube-scheduler": program("kube-scheduler").read_bytes()}
        files[LOADER] = Path(LOADER).read_bytes()
        (scheduler := folder / "scheduler.tar").write_bytes(archive("kube-scheduler", files))
        cluster.start(
            [SimulatedGpu()] * 2,
            lambda: [*build_pod_images(folder), build_agent_image(folder), scheduler],
        )
        yield cluster


def pods_of(cluster: Cluster, part: str) -> list[dict]:
    path = f"/api/v1/namespaces/{NAMESPACE}/pods?labelSelector=app.kubernetes.io/name={part}"
    return cluster.api.get(path)["items"]


def logs(cluster: Cluster) -> str:
    files = cluster.machine.path("/var/log/pods").glob(f"{NAMESPACE}_*/*/*.log")
    return "".join(f"{file.parent.name}:\n{file.read_text()[-1500:]}" for file in files)


def install(cluster: Cluster) -> None:
    repository, _, tag = reference("kube-scheduler").rpartition(":")
    extender = {"enabled": True, "schedulerImage": {"repository": repository, "tag": tag}}
    cluster.helm(
        *("install", "gpuwarden", CHART, VALUES, f"--namespace={NAMESPACE}", "--create-namespace"),
        f"--set-json=extender={json.dumps(extender)}",
        f"--set-json=nodeSelector={json.dumps({'kubernetes.io/hostname': settings.NODE})}",
    )
    address = cluster.api.get(SERVICE)["spec"]["clusterIP"]
    aliases = [{"ip": address, "hostnames": [f"gpuwarden-extender.{NAMESPACE}.svc"]}]
    deployment = f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments/gpuwarden-scheduler"
    # No old pod may be left to hold the lease.
    strategy = {"type": "Recreate", "rollingUpdate": None}
    patch = {"strategy": strategy, "template": {"spec": {"hostAliases": aliases}}}
    cluster.api.request("PATCH", deployment, {"spec": patch})

    def ready(part: str, having: str = "containers") -> list[dict]:
        pods = pods_of(cluster, part)
        statuses = [pod["status"].get("containerStatuses", [{}])[0] for pod in pods]
        is_ready = all(each.get("ready") for each in statuses)
        return pods if is_ready and all(having in pod["spec"] for pod in pods) else []

    def explain() -> str:
        return logs(cluster) + cluster.kubectl("events", "-A").stdout[-3000:]

    (pod,) = cluster.await_that(lambda: ready("gpuwarden-extender"), explain)
    cluster.machine.run("busybox", "ip", "address", "add", f"{address}/32", "dev", "lo")
    cluster.serve("service", sys.executable, "-c", FORWARD, address, pod["status"]["podIP"])
    cluster.await_that(lambda: ready("gpuwarden-scheduler", "hostAliases"), explain)
    cluster.await_that(lambda: ready("gpuwarden"), explain)

    def is_routed() -> bool:
        trial = {"metadata": {"name": "trial"}, "spec": {"containers": [container(hami(1, 1))]}}
        answer = cluster.api.request("POST", f"{PODS}?dryRun=All", trial)
        return answer["spec"]["schedulerName"] == "gpuwarden-scheduler"

    cluster.await_that(is_routed, lambda: cluster.machine.log("kube-apiserver")[-3000:])
