"""Takes what the API server says of nodes and pods into the ledger."""

import logging
from collections.abc import Iterable

from gpuwarden.kubernetes.extender.ledger import Ledger
from gpuwarden.kubernetes.extender.report import ANNOTATION, Report, wants_cards
from gpuwarden.kubernetes.pods import Document, Pod, read_pod, uid_of

log = logging.getLogger(__name__)


class Nodes:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._texts: dict[str, str | None] = {}

    def replace(self, documents: Iterable[Document]) -> None:
        listed = {document["metadata"]["name"]: document for document in documents}
        for name in self._texts.keys() - listed.keys():
            self._drop(name)
        for document in listed.values():
            self.put(document)

    def put(self, document: Document) -> None:
        name = document["metadata"]["name"]
        text = (document["metadata"].get("annotations") or {}).get(ANNOTATION)
        if text == self._texts.get(name):
            return
        self._texts[name], report = text, None
        try:
            report = Report.read(text) if text else None
        except ValueError as error:
            log.warning("node %s takes any pod: its %s is bad: %.300r", name, ANNOTATION, error)
        self._ledger.reported(name, report)

    def remove(self, document: Document) -> None:
        self._drop(document["metadata"]["name"])

    def _drop(self, name: str) -> None:
        self._texts.pop(name, None)
        self._ledger.reported(name, None)


class Pods:
    """Give it only those that have not ended."""

    def __init__(self, ledger: Ledger, scheduler_account: tuple[str, str]) -> None:
        self._ledger, self._scheduler_account = ledger, scheduler_account
        self.asking: dict[str, Pod] = {}  # for cards, by UID
        self.ready_schedulers: set[str] = set()

    def replace(self, documents: Iterable[Document]) -> None:
        listed = {uid_of(document): document for document in documents}
        for uid in (self.asking.keys() | self.ready_schedulers) - listed.keys():
            self._drop(uid)
        for document in listed.values():
            self.put(document)

    def put(self, document: Document) -> None:
        pod, spec = read_pod(document), document["spec"]
        if (pod.namespace, spec.get("serviceAccountName")) == self._scheduler_account:
            conditions = document.get("status", {}).get("conditions") or ()
            self.ready_schedulers.discard(pod.uid)
            if any((each["type"], each["status"]) == ("Ready", "True") for each in conditions):
                self.ready_schedulers.add(pod.uid)
        if wants_cards(pod):
            self.asking[pod.uid] = pod
            if node := spec.get("nodeName"):
                self._ledger.bound(pod, node)

    def remove(self, document: Document) -> None:
        self._drop(uid_of(document))

    def _drop(self, uid: str) -> None:
        self.asking.pop(uid, None)
        self.ready_schedulers.discard(uid)
        self._ledger.forget(uid)
