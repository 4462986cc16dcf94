"""Takes what the API server says of this node's pods into the pod store."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from gpuwarden.errors import StoreError
from gpuwarden.kubernetes.assignments import assigned
from gpuwarden.kubernetes.kai import RESERVED
from gpuwarden.kubernetes.kai_groups import reserved_for
from gpuwarden.kubernetes.pod_store import PodStore
from gpuwarden.kubernetes.pods import Document, Pod, has_ended, misspelt_resources, read_pod, uid_of
from gpuwarden.kubernetes.resources import RESOURCES
from gpuwarden.kubernetes.tenancy import Tenancy
from gpuwarden.kubernetes.unhonoured import unhonoured
from gpuwarden.node.containers import MOST_PROBLEMS
from gpuwarden.node.node import Node

SAVE_INTERVAL = 0.2
MOST_TOLD = 32
AT_ONCE = 4  # in one Event, which has room for about that many


def _annotations(document: Document) -> dict[str, str]:
    return document["metadata"].get("annotations") or {}


class PodSync:
    def __init__(self, node: Node, pod_store: PodStore, tenancy: Tenancy, *, follows: bool) -> None:
        self._node, self._pod_store = node, pod_store
        self._tenancy, self._follows = tenancy, follows

    def replace(self, documents: Iterable[Document]) -> None:
        listed = {uid_of(document): document for document in documents}
        for uid in (self._pod_store.pods.keys() | self._pod_store.ended.keys()) - listed.keys():
            self._drop(uid)
        # KAI's reservation pods go first, as they did when they were made.
        for document in sorted(listed.values(), key=lambda d: RESERVED not in _annotations(d)):
            self.put(document)

    def put(self, document: Document) -> None:
        if has_ended(document):
            self.remove(document)
            metadata = document["metadata"]
            self._pod_store.ended[uid_of(document)] = metadata["namespace"], metadata["name"]
            return
        news = read_pod(document)
        known = self._pod_store.pods.get(news.uid)
        pod = known.updated(news) if known else self._greet(news, document)
        pod = self._tell(pod, document)
        if pod != known:
            self._pod_store.put(pod)
            self._tenancy.pod_changed(pod.uid)

    def remove(self, document: Document) -> None:
        self._drop(uid_of(document))

    async def keep_saved(self) -> None:
        while True:
            await self._pod_store.unsaved.wait()
            self._pod_store.unsaved.clear()
            with suppress(StoreError):  # All but grants is found again, and those are saved first.
                await self._pod_store.save()
            await asyncio.shield(self._node.services.registry.save_if_possible())
            await asyncio.sleep(SAVE_INTERVAL)

    def _drop(self, uid: str) -> None:
        self._pod_store.remove(uid)
        self._pod_store.ended.pop(uid, None)
        self._tenancy.forget(uid)

    def _greet(self, pod: Pod, document: Document) -> Pod:
        """Both schedulers write their assignment before, or as, they bind the pod."""
        services = self._node.services
        for name, asked, meant in islice(misspelt_resources(document), MOST_PROBLEMS):
            message = f"the resource {asked} sets no limit; did you mean {meant}?"
            services.events.record("limit_unreadable", message, pod=pod.ref(name))
        if grants := reserved_for(pod, self._pod_store.pods.values()):
            return pod.model_copy(update={"grants": grants})
        if not self._follows:
            self._warn_of_no_card(pod)
            return pod
        annotations = _annotations(document)
        sizes = {uuid: card.memory_total for uuid, card in services.sharing.cards.items()}
        try:
            grants = assigned(pod, annotations, self._node.containers.settings, sizes)
        except ValueError as error:
            message = f"{error}; its resources apply, on any card that it uses"
            services.events.record("limit_unreadable", message, pod=pod.ref())
            return pod
        return pod.model_copy(update={"grants": grants})

    def _tell(self, pod: Pod, document: Document) -> Pod:
        found = unhonoured(pod, document, follows=self._follows)
        new = list(islice((e for e in found if e not in pod.told), MOST_TOLD - len(pod.told)))
        for at in range(0, len(new), AT_ONCE):
            message = ". Also, ".join(new[at : at + AT_ONCE])
            if len(pod.told) + len(new) == MOST_TOLD and at + AT_ONCE >= len(new):
                message += ". No more will be named"
            self._node.services.events.record("limit_ignored", message, pod=pod.ref())
        return pod.model_copy(update={"told": (*pod.told, *new)}) if new else pod

    def _warn_of_no_card(self, pod: Pod) -> None:
        """HAMi's webhook would add the count. Without it, the kubelet never calls the plugin."""
        for container in pod.containers:
            asked = [name for name, count in container.resources.items() if count]
            if asked and not container.wants_cards:
                dialect = RESOURCES[asked[0]].dialect
                needed = next(r for r in RESOURCES.values() if r.dialect == dialect and r.is_device)
                message = f"{asked[0]} alone gives a container no GPU; ask for {needed.name} too"
                self._node.services.events.record(
                    "limit_ignored", message, pod=pod.ref(container.name)
                )
