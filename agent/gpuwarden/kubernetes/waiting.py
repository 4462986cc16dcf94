"""The cluster's GPU pods for which the scheduler has found no node."""

from collections.abc import Iterable
from itertools import islice

from gpuwarden.kubernetes.pods import Document, Pod, read_pod, uid_of
from gpuwarden.kubernetes.resources import RESOURCES

SELECTOR = "spec.nodeName=,status.phase=Pending"
MOST_KINDS = 32  # Each may be tried on the cards twice a second.


def asked(pod: Pod) -> dict[str, int]:
    """What the scheduler counts for it."""
    running: dict[str, int] = {}
    most: dict[str, int] = {}
    for container in pod.containers:
        for name, count in container.resources.items():
            now = running.get(name, 0) + count
            most[name] = max(most.get(name, 0), now)
            if container.lasts:
                running[name] = now
    return {name: count for name, count in most.items() if count}


def kind_of(pod: Pod) -> str:
    """The same for a controller's replicas, and for the pods that replace them."""
    return f"{pod.controller or pod.uid} {sorted(asked(pod).items())}"


class Waiting:
    def __init__(self) -> None:
        self._kind_by_uid: dict[str, str] = {}
        self.kinds: dict[str, dict[str, Pod]] = {}  # Then by UID.
        self.nominated: dict[str, str] = {}  # By UID, the node where others are evicted for it.

    def samples(self) -> list[Pod]:
        """One of each kind, the newest first, so that those that wait for ever hide no other."""
        newest = islice(reversed(self.kinds.values()), MOST_KINDS)
        return [next(iter(pods.values())) for pods in newest]

    def replace(self, documents: Iterable[Document]) -> None:
        self._kind_by_uid, self.kinds, self.nominated = {}, {}, {}
        for document in documents:
            self.put(document)

    def put(self, document: Document) -> None:
        status, uid = document.get("status", {}), uid_of(document)
        reasons = (each.get("reason") for each in status.get("conditions") or ())
        if "Unschedulable" not in reasons or document["spec"].get("nodeName"):
            self.remove(document)
            return
        if uid not in self._kind_by_uid:
            pod = read_pod(document)
            if not any(RESOURCES[name].is_device for name in asked(pod)):
                return
            kind = self._kind_by_uid[uid] = kind_of(pod)
            self.kinds.setdefault(kind, {})[uid] = pod
        self.nominated[uid] = status.get("nominatedNodeName", "")

    def remove(self, document: Document) -> None:
        uid = uid_of(document)
        if kind := self._kind_by_uid.pop(uid, None):
            del self.kinds[kind][uid], self.nominated[uid]
            if not self.kinds[kind]:
                del self.kinds[kind]
