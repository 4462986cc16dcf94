"""Many claims on many nodes, by the real API server and scheduler: `make many-claims`."""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from checkout import CHECKOUT
from cluster import extender
from cluster.cluster import Cluster
from cluster.pods import PODS, container
from gpuwarden.kubernetes.dra import DRIVER
from gpuwarden.kubernetes.dra.slices import Device, build_slices
from gpuwarden.model.limits import Limits
from gpuwarden.text import MIB
from stress import fake_nodes
from stress.fake_nodes import CARD_MIB, CARDS, POD_SPEC, Ask

API = "/apis/resource.k8s.io/v1"
CLAIMS = f"{API}/namespaces/default/resourceclaims"
PATIENCE = 90


def create_classes(cluster: Cluster) -> None:
    only = ("--set=config.kubernetes.mode=dra", "--show-only=templates/deviceclasses.yaml")
    classes = cluster.helm("template", "gpuwarden", CHECKOUT / "kubernetes/chart", *only).stdout
    cluster.machine.write("/run/classes.yaml", classes)
    cluster.kubectl("create", "--filename=/run/classes.yaml")


def create_node(cluster: Cluster, name: str) -> None:
    fake_nodes.create_node(cluster, name, {})
    size, cards = CARD_MIB * MIB, enumerate(fake_nodes.cards_of(name))
    devices = [Device(index, uuid, "H100", size, 100, size) for index, uuid in cards]
    for each in build_slices(name, devices, Limits()):
        cluster.api.request("POST", f"{API}/resourceslices", each)


def create_pod(cluster: Cluster, name: str, ask: Ask) -> None:
    asked = {
        "deviceClassName": DRIVER,
        "count": ask.cards,
        "capacity": {"requests": {"cores": ask.cores, "memory": f"{ask.mib}Mi"}},
    }
    devices = {
        "requests": [{"name": "gpu", "exactly": asked}],
        "constraints": [{"distinctAttribute": f"{DRIVER}/uuid"}] if ask.cards > 1 else [],
    }
    metadata = {"metadata": {"name": name}}
    cluster.api.request("POST", CLAIMS, metadata | {"spec": {"devices": devices}})
    spec = POD_SPEC | {
        "containers": [container({}) | {"resources": {"claims": [{"name": "gpu"}]}}],
        "resourceClaims": [{"name": "gpu", "resourceClaimName": name}],
    }
    cluster.api.request("POST", PODS, metadata | {"spec": spec})


def allocations(cluster: Cluster) -> dict[str, list[dict]]:
    return {
        each["metadata"]["name"]: allocation["devices"]["results"]
        for each in cluster.api.get(CLAIMS)["items"]
        if (allocation := each["status"].get("allocation"))
    }


def fill(cluster: Cluster, node_count: int, asks: dict[str, Ask]) -> bool:
    for number in range(node_count):
        create_node(cluster, f"node-{number}")
    nodes, began = {}, time.monotonic()
    with ThreadPoolExecutor(2) as pool:
        created = pool.map(lambda name: create_pod(cluster, name, asks[name]), asks)
        try:
            for pod in islice(fake_nodes.bound_pods(cluster, PATIENCE), len(asks)):
                nodes[pod["metadata"]["name"]] = pod["spec"]["nodeName"]
                if len(nodes) % 200 == 0:
                    print(f"{len(nodes)} bound, {time.monotonic() - began:.0f} s", flush=True)
        except TimeoutError:
            print(f"no pod was bound for {PATIENCE} s")
        list(created)
    seconds, results = time.monotonic() - began, allocations(cluster)

    def has_its_cards(name: str) -> bool:
        start = f"gpu-{nodes[name]}-"
        cards = {each["device"] for each in results[name] if each["device"].startswith(start)}
        return len(cards) == asks[name].cards

    placed = sum(map(has_its_cards, nodes))
    shares = [(asks[name], each["device"]) for name, own in results.items() for each in own]
    over = fake_nodes.overbooked(shares)
    part = sum(ask.mib for ask, _ in shares) / (node_count * CARDS * CARD_MIB)
    print(
        f"{placed} of {len(asks)} pods placed on {node_count} simulated nodes in {seconds:.0f} s, "
        f"booking {part:.0%} of their memory; {len(over)} cards overbooked"
    )
    for card in over[:5]:
        print(card, [ask for ask, device in shares if device == card])
    return placed == len(asks) and not over


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=200)
    parser.add_argument("--pods", type=int, default=2000)
    options = parser.parse_args()
    with extender.booted() as cluster:
        create_classes(cluster)
        return not fill(cluster, options.nodes, fake_nodes.mixed(options.pods))


if __name__ == "__main__":
    sys.exit(main())
