"""Finds out which container a call from the kubelet is about, since the call does not say.

The kubelet admits one pod at a time, and its containers in order. Its PodResources API lists the
pod under admission, and none that is waiting behind it. So the container is the first, of the pods
listed there, that asks for the resource and has none of it yet.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

from gpuwarden.kubernetes import protocol
from gpuwarden.kubernetes.pod_store import PodStore
from gpuwarden.kubernetes.pods import Pod, PodContainer
from gpuwarden.kubernetes.protocol import KubeletError
from gpuwarden.kubernetes.requests import RefusalError

# The kubelet starts and stops no other pod while it waits for the plugin.
PATIENCE = 8.0
RETRY = 0.25
LIST_PATIENCE = 2.0

Listing = Mapping[tuple[str, str], set[str]]
"""By a pod's namespace and name, its containers that hold the resource."""


def _next_container(pod: Pod, resource: str, holding: set[str]) -> PodContainer | None:
    asking = [each for each in pod.containers if each.resources.get(resource)]
    if any(each.name in holding for each in asking):
        last = max(number for number, each in enumerate(asking) if each.name in holding)
        asking = asking[last + 1 :]
    for container in asking:
        # The kubelet lists no init container, and an older one no sidecar. Those go by our answers.
        grant = pod.grants.get(container.name)
        if container.kind == "app" or not (grant and resource in grant.devices):
            return container
    return None


class Arrivals:
    def __init__(
        self,
        pod_store: PodStore,
        socket: Path,
        catch_up: Callable[[], Awaitable[bool]],
        refused: set[str],
    ) -> None:
        self._pod_store, self._socket, self._catch_up = pod_store, socket, catch_up
        # An older kubelet lists these on, and the API says that they failed only a moment later.
        self.refused = refused

    async def identify(
        self, resource: str, count: int, patience: float
    ) -> tuple[Pod, PodContainer]:
        """Never guesses. Raises RefusalError."""
        deadline = time.monotonic() + patience
        while True:
            try:
                return await self._try(resource, count)
            except (KubeletError, RefusalError) as error:
                if time.monotonic() + RETRY > deadline:
                    raise RefusalError(
                        f"cannot tell which pod is starting: {error}; create the pod again"
                    ) from None
            await asyncio.sleep(RETRY)

    async def _try(self, resource: str, count: int) -> tuple[Pod, PodContainer]:
        listing = await self._list(resource)
        is_current = await self._catch_up()
        self.refused.intersection_update(self._pod_store.pods)
        known = {(pod.namespace, pod.name): pod for pod in self._pod_store.pods.values()}
        found = [
            (pod, container)
            for key, holding in listing.items()
            if (pod := known.get(key)) and pod.uid not in self.refused
            if (container := _next_container(pod, resource, holding))
            and container.resources[resource] == count
        ]
        arriving = [(pod, container) for pod, container in found if not pod.is_admitted]
        # A kubelet before 1.34 also lists pods that have ended.
        strangers = listing.keys() - known.keys() - set(self._pod_store.ended.values())
        if not is_current and (not arriving or strangers):
            raise RefusalError("the API server does not answer")
        # A pod that was admitted long ago comes again if the kubelet has lost its checkpoint.
        found = arriving or found
        if len(found) != 1:
            raise RefusalError(f"{len(found)} of the kubelet's pods wait for {count} {resource}")
        return found[0]

    async def _list(self, resource: str) -> Listing:
        listing = await protocol.call(self._socket, "v1.PodResourcesLister", "List", LIST_PATIENCE)
        holding: dict[tuple[str, str], set[str]] = {}
        for pod in listing.pod_resources:
            names = {
                container.name
                for container in pod.containers
                if any(
                    held.resource_name == resource and held.device_ids for held in container.devices
                )
            }
            # A pod that is on its way out can share its name with the one that replaces it.
            key = pod.namespace, pod.name
            holding[key] = holding.get(key, names) & names
        return holding
