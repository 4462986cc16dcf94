"""Many pods on many nodes, by the real API server and scheduler: `make many-nodes`."""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from cluster import extender
from cluster.cluster import Cluster
from cluster.pods import PODS, container, hami
from gpuwarden.discovery.dialects import DialectSettings
from gpuwarden.kubernetes.extender.report import ANNOTATION, Report
from gpuwarden.kubernetes.placement import Offer
from gpuwarden.kubernetes.pods import Pod, read_pod
from gpuwarden.kubernetes.requests import RefusalError
from gpuwarden.kubernetes.trials import Trial
from gpuwarden.model.booking import Booking, Room
from gpuwarden.model.gpu_settings import EffectiveGpuSettings
from gpuwarden.model.limits import Limits
from gpuwarden.text import MIB
from stress import fake_nodes
from stress.fake_nodes import CARD_MIB, CARDS, POD_SPEC, Ask

PATIENCE = 90
EMPTY = Room(EffectiveGpuSettings({}), CARD_MIB * MIB, Booking())
RULES = "binpack", Limits(), DialectSettings()


class PluginNode:
    """Stands in for a kubelet and an agent in mode plugin."""

    def __init__(self, cluster: Cluster, name: str) -> None:
        self._cluster, self._name = cluster, name
        offers = [Offer(n, uuid, EMPTY) for n, uuid in enumerate(fake_nodes.cards_of(name))]
        self._trial = Trial(offers, *RULES)
        self._pods: list[Pod] = []
        fake_nodes.create_node(cluster, name, hami(100 * CARDS, CARD_MIB * CARDS, 64 * CARDS))
        self._publish()

    def admit(self, document: dict) -> list[str]:
        """Returns the pod's cards. Raises RefusalError."""
        pod = read_pod(document)
        grants, self._trial = self._trial.place(pod), self._trial.beside(pod)
        self._pods.append(pod.model_copy(update={"grants": grants}))
        self._publish()
        return list(grants["main"].cards)

    def _publish(self) -> None:
        report = Report.of(self._trial.offers, self._pods, *RULES)
        patch = {"metadata": {"annotations": {ANNOTATION: report.text()}}}
        self._cluster.api.request("PATCH", f"/api/v1/nodes/{self._name}/status", patch)


def fill(cluster: Cluster, node_count: int, asks: dict[str, Ask]) -> bool:
    nodes = {(name := f"node-{n}"): PluginNode(cluster, name) for n in range(node_count)}

    def create(name: str) -> None:
        ask = asks[name]
        spec = POD_SPEC | {"containers": [container(hami(ask.cores, ask.mib, ask.cards))]}
        cluster.api.request("POST", PODS, {"metadata": {"name": name}, "spec": spec})

    placed, refusals, began = [], [], time.monotonic()
    with ThreadPoolExecutor(4) as pool:
        created = pool.map(create, asks)
        arrivals = islice(fake_nodes.bound_pods(cluster, PATIENCE), len(asks))
        for number, pod in enumerate(arrivals, 1):
            try:
                cards = nodes[pod["spec"]["nodeName"]].admit(pod)
                placed.append([(asks[pod["metadata"]["name"]], card) for card in cards])
            except RefusalError as error:
                refusals.append(f"by {pod['spec']['schedulerName']}: {error}")
            if number % 200 == 0:
                print(f"{number} bound, {len(refusals)} refused, {time.monotonic() - began:.0f} s")
        list(created)
    shares = [share for pod in placed for share in pod]
    over = fake_nodes.overbooked(shares)
    part = sum(ask.mib for ask, _ in shares) / (node_count * CARDS * CARD_MIB)
    print(
        f"{len(placed)} of {len(asks)} pods placed on {node_count} simulated nodes in "
        f"{time.monotonic() - began:.0f} s, booking {part:.0%} of their memory; "
        f"{len(refusals)} refused; {len(over)} cards overbooked",
        *refusals[:2],
        sep="\n",
    )
    return len(placed) == len(asks) and not over


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["extender", "plain"], nargs="?", default="extender")
    parser.add_argument("--nodes", type=int, default=200)
    parser.add_argument("--pods", type=int, default=2000)
    options = parser.parse_args()
    with extender.booted() as cluster:
        if options.case == "extender":
            extender.install(cluster)
        return not fill(cluster, options.nodes, fake_nodes.mixed(options.pods))


if __name__ == "__main__":
    sys.exit(main())
