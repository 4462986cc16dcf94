"""Node objects with no machine behind them, the pods to fill them, and a check of the result."""

import http.client
import json
import random
import socket
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from cluster.cluster import PROXY_SOCKET, Cluster

CARDS, CARD_MIB = 8, 81559
LABELS = {"imagined": "yes"}
TAINT = {"key": "imagined", "effect": "NoSchedule"}
POD_SPEC = {"nodeSelector": LABELS, "tolerations": [TAINT], "terminationGracePeriodSeconds": 0}


@dataclass(frozen=True)
class Ask:
    cores: int
    mib: int
    cards: int = 1


# The larger ones leave room that adds up over a node, and that no single card has.
MIX = {
    Ask(10, 8000): 20,
    Ask(20, 20000): 20,
    Ask(30, 30000): 20,
    Ask(50, 45000): 20,
    Ask(20, 60000): 10,
    Ask(100, CARD_MIB): 5,
    Ask(40, 30000, cards=2): 5,
}


def mixed(count: int) -> dict[str, Ask]:
    asks = random.Random(0).choices(list(MIX), list(MIX.values()), k=count)
    return {f"pod-{number}": ask for number, ask in enumerate(asks)}


def cards_of(node: str) -> list[str]:
    return [f"GPU-{node}-{index}" for index in range(CARDS)]


def create_node(cluster: Cluster, name: str, resources: Mapping[str, int]) -> None:
    node = {
        "metadata": {"name": name, "labels": LABELS},
        "spec": {"taints": [TAINT]},
        "status": {"capacity": {"cpu": 96, "memory": "1Ti", "pods": 110, **resources}},
    }
    cluster.api.request("POST", "/api/v1/nodes", node)


def bound_pods(cluster: Cluster, patience: float) -> Iterator[dict]:
    """Each once, as a kubelet would hear of it. Raises TimeoutError if nothing happens."""
    connection, seen = http.client.HTTPConnection("localhost"), set()
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.settimeout(patience)
    connection.sock.connect(str(cluster.machine.path(PROXY_SOCKET)))
    query = "watch=true&fieldSelector=spec.nodeName!="
    connection.request("GET", f"/api/v1/namespaces/default/pods?{query}")
    for line in connection.getresponse():
        pod = json.loads(line)["object"]
        if (uid := pod["metadata"]["uid"]) not in seen:
            seen.add(uid)
            yield pod


def overbooked(placed: Iterable[tuple[Ask, str]]) -> list[str]:
    """By plain sums over each pod's cards, with none of the product's code."""
    cores, mib = Counter(), Counter()
    for ask, card in placed:
        cores[card] += ask.cores
        mib[card] += ask.mib
    return [card for card in cores if cores[card] > 100 or mib[card] > CARD_MIB]
