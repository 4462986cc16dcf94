"""Keeps the kubelet's devices and the node's extended resources in step with what is free."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress

from gpuwarden.kubernetes.client import Api, ApiError
from gpuwarden.kubernetes.health import Link
from gpuwarden.kubernetes.node_object import NodeObject
from gpuwarden.kubernetes.offers import Offers
from gpuwarden.kubernetes.plugin import Plugin
from gpuwarden.kubernetes.resources import Resource, whole_quantity
from gpuwarden.kubernetes.watch import Watch

INTERVAL = 0.5
RETRY = 2.0
# The kubelet would work out the second from the first, but only at its next report.
FIELDS = ("capacity", "allocatable")


async def advertise_devices(
    offers: Offers, plugins: Mapping[Resource, Plugin], changed: asyncio.Event
) -> None:
    """At once when a pod ends, since the scheduler may be sending another for its room."""
    while True:
        changed.clear()
        now = offers.now()
        for resource, plugin in plugins.items():
            plugin.offer(offers.devices(resource, now))
        with suppress(TimeoutError):
            await asyncio.wait_for(changed.wait(), INTERVAL)


class Advertiser:
    """A kubelet may zero these as it registers, and a node that is made again has none."""

    def __init__(self, api: Api, name: str, node: NodeObject, offers: Offers, link: Link) -> None:
        self._api, self._name, self._node, self._offers, self._link = api, name, node, offers, link

    async def run(self, resources: Sequence[Resource], watches: Sequence[Watch]) -> None:
        while True:
            await asyncio.sleep(INTERVAL)
            # Until the pods are known, a total could fall below what they use.
            if not all(watch.has_listed for watch in watches):
                continue
            try:
                await self._publish(self._offers.capacities(resources))
            except ApiError as error:
                self._link.failed(str(error))
                await asyncio.sleep(RETRY)

    async def _publish(self, totals: Mapping[str, int]) -> None:
        if self._node.document is None:
            self._link.failed(f"there is no node {self._name!r}; check kubernetes.node")
            return
        status = self._node.document.get("status", {})
        stale = {
            name: str(total)
            for name, total in totals.items()
            if any(whole_quantity(status.get(field, {}).get(name)) != total for field in FIELDS)
        }
        if stale:
            patch = {"status": dict.fromkeys(FIELDS, stale)}
            await self._api.call("PATCH", f"nodes/{self._name}/status", body=patch)
        self._link.works()
