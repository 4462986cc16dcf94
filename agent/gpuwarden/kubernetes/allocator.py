"""Answers the kubelet as it admits a pod: which cards, and what the container is handed."""

import asyncio
import itertools
import time
from collections.abc import Sequence

from gpuwarden.errors import StoreError
from gpuwarden.kubernetes import arrivals
from gpuwarden.kubernetes.arrivals import Arrivals
from gpuwarden.kubernetes.injection import Injection
from gpuwarden.kubernetes.offers import card_of
from gpuwarden.kubernetes.placement import MisfitError
from gpuwarden.kubernetes.pod_store import PodStore
from gpuwarden.kubernetes.pods import Document, Grant, Pod
from gpuwarden.kubernetes.refusals import MOST_FAILURES
from gpuwarden.kubernetes.requests import RefusalError
from gpuwarden.kubernetes.stock import Stock
from gpuwarden.kubernetes.tenancy import Tenancy
from gpuwarden.kubernetes.waiting import kind_of
from gpuwarden.node.node import Node

# No runtime can create a container with this device, so its pod stays Pending and shows the name.
NO_DEVICE = "/dev/null/gpuwarden-refused-this-pod-see-its-GPURefused-event"
PARKED: Document = {
    "devices": [{"host_path": NO_DEVICE, "container_path": "/dev/refused", "permissions": "r"}]
}


class Allocator:
    def __init__(
        self,
        node: Node,
        pod_store: PodStore,
        arrivals: Arrivals,
        stock: Stock,
        injection: Injection,
        tenancy: Tenancy,
    ) -> None:
        self._node, self._pod_store = node, pod_store
        self._arrivals, self._stock = arrivals, stock
        self._injection, self._tenancy = injection, tenancy
        self._turn = asyncio.Lock()

    async def prefer(
        self, resource: str, available: Sequence[str], required: Sequence[str], count: int
    ) -> list[str]:
        """Devices that bear the chosen cards' names, for those who read them from the kubelet.

        It may take others, such as an init container's. What `allocate` hands over is what counts.
        """
        async with self._turn:
            try:
                pod, container = await self._arrivals.identify(resource, count, patience=0)
                cards = (await self._granted(pod)).grants[container.name].cards
            except RefusalError:
                return []  # The kubelet passes on an error from Allocate in plainer words.
        spare = sorted(set(available).difference(required))
        by_card = [[device for device in spare if card_of(device) == uuid] for uuid in cards]
        evenly = filter(None, itertools.chain(*itertools.zip_longest(*by_card)))
        return [*required, *evenly][:count]

    async def allocate(self, resource: str, devices: Sequence[str]) -> Document:
        """Raises RefusalError. The grant is on disk before the answer."""
        events = self._node.services.events
        async with self._turn:
            try:
                pod, container = await self._arrivals.identify(
                    resource, len(devices), arrivals.PATIENCE
                )
            except RefusalError as error:
                events.record("pod_refused", str(error))
                raise
            try:
                pod = await self._granted(pod)
                grant = pod.grants[container.name]
                if not grant.cards:
                    await self._note(pod.uid, container.name, resource, devices)
                    return PARKED
                answer = await self._injection.for_container(pod.uid, container, list(grant.cards))
                await self._note(pod.uid, container.name, resource, devices)
            except RefusalError as error:
                await self._refuse(pod, error)
                await self._note(pod.uid, container.name, resource, devices)
                return PARKED
        if not grant.devices:
            events.record("pod_placed", self._described(grant), pod=pod.ref(container.name))
        return answer

    async def _granted(self, pod: Pod) -> Pod:
        if pod.grants:
            return pod
        registry = self._node.services.registry
        async with registry.changing:  # So that `gpuwarden run` cannot take the same room.
            pod = self._still_there(pod.uid)
            grants = self._stock.trial().place(pod)
            self._pod_store.put(pod.model_copy(update={"grants": grants}))
        self._tenancy.pod_changed(pod.uid)
        return self._pod_store.pods[pod.uid]

    async def _note(self, uid: str, name: str, resource: str, devices: Sequence[str]) -> None:
        pod = self._still_there(uid)
        held = pod.grants[name].devices | {resource: tuple(devices)}
        self._pod_store.put(
            pod.with_grant(name, pod.grants[name].model_copy(update={"devices": held}))
        )
        try:
            await self._pod_store.save()
        except StoreError as error:
            raise RefusalError(str(error)) from None

    def _still_there(self, uid: str) -> Pod:
        if uid not in self._pod_store.pods:
            raise RefusalError("the pod has been deleted")
        return self._pod_store.pods[uid]

    async def _refuse(self, pod: Pod, error: RefusalError) -> None:
        """Raises RefusalError, or parks the pod: admits it with no card, so none replaces it."""
        pod = self._pod_store.pods.get(pod.uid, pod)
        is_known = pod.uid in self._pod_store.pods
        is_hopeless = is_known and pod.controller is not None and self._is_hopeless(pod)
        why, grants = str(error), {}
        if is_hopeless:
            why += "; it can never start here, and stays Pending until it is deleted"
            had = {name: grant.devices for name, grant in pod.grants.items()}
            asking = (each.name for each in pod.containers if each.wants_cards)
            grants = {name: Grant(cards={}, devices=had.get(name, {})) for name in asking}
        else:
            self._arrivals.refused.add(pod.uid)
            if isinstance(error, MisfitError):
                why += f"; {error.advice}"
        if is_known:
            self._pod_store.put(pod.model_copy(update={"grants": grants}))
        self._node.services.events.record("pod_refused", why, pod=pod.ref())
        if not is_hopeless:
            if is_known and pod.controller:
                await self._stock.hold(pod)
            raise RefusalError(why)

    def _is_hopeless(self, pod: Pod) -> bool:
        """Whether holding a total would be of no use, or do harm."""
        try:
            self._stock.trial().requests(pod)
        except RefusalError:
            return True  # A mistake, which every node would find.
        if pod.grants:  # It had room, so the cause is its spec or a passing fault.
            return self._stock.refusals.failures(kind_of(pod), time.time()) >= MOST_FAILURES - 1
        # The scheduler would evict one pod after another for it, in vain.
        others = (each for each in self._pod_store.pods.values() if each.grants)
        outranks = any(each.priority < pod.priority for each in others)
        does_harm = outranks or self._stock.has_given_way(pod)
        return does_harm and not self._stock.trial().emptied().fits(pod)

    def _described(self, grant: Grant) -> str:
        known = self._node.services.sharing.cards
        cards = ", ".join(f"GPU {known[u].index} ({u})" if u in known else u for u in grant.cards)
        limits = next(iter(grant.cards.values())).given()
        amounts = ", ".join(f"{name} {value}" for name, value in limits.items())
        return f"granted {amounts or 'the default limits'} on {cards}"
