"""Answers the kubelet as it admits a pod: which cards, and what the container is handed."""

import asyncio
import itertools
from collections.abc import Sequence

from gpuwarden.errors import StoreError
from gpuwarden.kubernetes import arrivals
from gpuwarden.kubernetes.arrivals import Arrivals
from gpuwarden.kubernetes.injection import Injection
from gpuwarden.kubernetes.offers import Offers, card_of
from gpuwarden.kubernetes.placement import Placement, place
from gpuwarden.kubernetes.pod_store import PodStore
from gpuwarden.kubernetes.pods import Document, Grant, Pod
from gpuwarden.kubernetes.requests import RefusalError, request_of
from gpuwarden.kubernetes.tenancy import Tenancy
from gpuwarden.node.node import Node


class Allocator:
    def __init__(
        self,
        node: Node,
        pod_store: PodStore,
        arrivals: Arrivals,
        offers: Offers,
        injection: Injection,
        tenancy: Tenancy,
        placement: Placement,
    ) -> None:
        self._node, self._pod_store = node, pod_store
        self._arrivals, self._offers = arrivals, offers
        self._injection, self._tenancy, self._placement = injection, tenancy, placement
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
                answer = await self._injection.for_container(pod.uid, container, list(grant.cards))
                await self._note(pod.uid, container.name, resource, devices)
            except RefusalError as error:
                self._refuse(pod, str(error))
                raise
        if not grant.devices:
            events.record("pod_placed", self._described(grant), pod=pod.ref(container.name))
        return answer

    async def _granted(self, pod: Pod) -> Pod:
        if pod.grants:
            return pod
        registry, settings = self._node.services.registry, self._node.containers.settings
        async with registry.changing:  # So that `gpuwarden run` cannot take the same room.
            pod = self._still_there(pod.uid)
            asking = (container for container in pod.containers if container.wants_cards)
            requests = [request_of(pod, each, settings, registry.default) for each in asking]
            grants = place(requests, self._offers.now(), self._placement, registry.default)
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

    def _refuse(self, pod: Pod, why: str) -> None:
        self._arrivals.refused.add(pod.uid)
        if latest := self._pod_store.pods.get(pod.uid):
            self._pod_store.put(latest.model_copy(update={"grants": {}}))
        self._node.services.events.record("pod_refused", why, pod=pod.ref())

    def _described(self, grant: Grant) -> str:
        known = self._node.services.sharing.cards
        cards = ", ".join(f"GPU {known[u].index} ({u})" if u in known else u for u in grant.cards)
        limits = next(iter(grant.cards.values())).given()
        amounts = ", ".join(f"{name} {value}" for name, value in limits.items())
        return f"granted {amounts or 'the default limits'} on {cards}"
