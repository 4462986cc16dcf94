"""Keeps the kubelet's devices and the node's extended resources in step with what is free."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress

from gpuwarden.kubernetes.client import Api, ApiError
from gpuwarden.kubernetes.health import Link
from gpuwarden.kubernetes.node_object import NodeObject
from gpuwarden.kubernetes.plugin import Plugin
from gpuwarden.kubernetes.resources import whole_quantity
from gpuwarden.kubernetes.stock import Stock
from gpuwarden.kubernetes.watch import Watch

INTERVAL = 0.5
RETRY = 2.0


class Advertiser:
    """A kubelet may zero the totals as it registers, and a node that is made again has none."""

    def __init__(self, api: Api, name: str, node: NodeObject, stock: Stock, link: Link) -> None:
        self._api, self._name, self._node, self._stock, self._link = api, name, node, stock, link
        # The kubelet would work out the second from the first, but only at its next report.
        self._status: dict[str, dict[str, int]] = {}
        self._sent: dict[str, dict[str, int]] = {}
        self._counted = asyncio.Event()

    async def list_devices(self, plugins: Mapping[str, Plugin], changed: asyncio.Event) -> None:
        """At once when a pod ends, since the scheduler may be sending another for its room."""
        while True:
            changed.clear()
            totals, devices = self._stock.count()
            capacity, allocatable = dict(totals), dict(totals)
            for name, plugin in plugins.items():
                listed = plugin.offer(devices[name])
                # The kubelet reports the same, but up to 10 s later.
                if plugin.is_watched:
                    capacity[name] = len(listed)
                    allocatable[name] = sum(listed.values())
            self._status = {"capacity": capacity, "allocatable": allocatable}
            self._counted.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(INTERVAL):
                    await changed.wait()

    async def publish(self, watches: Sequence[Watch]) -> None:
        while True:
            await self._counted.wait()
            self._counted.clear()
            # Until the pods are known, a total could fall below what they use.
            if not all(watch.has_listed for watch in watches):
                continue
            try:
                await self._patch(self._status)
                self._stock.published.set()
                await self._stock.save()
            except ApiError as error:
                self._link.failed(str(error))
                await asyncio.sleep(RETRY)

    async def _patch(self, wanted: dict[str, dict[str, int]]) -> None:
        if self._node.document is None:
            self._link.failed(f"there is no node {self._name!r}; check kubernetes.node")
            return
        status = self._node.document.get("status", {})
        stale = {
            field: {
                name: str(total)
                for name, total in totals.items()
                if whole_quantity(status.get(field, {}).get(name)) != total
                # The watch may have yet to show the last patch.
                or self._sent.get(field, {}).get(name, total) != total
            }
            for field, totals in wanted.items()
        }
        if any(stale.values()):
            await self._api.call("PATCH", f"nodes/{self._name}/status", body={"status": stale})
        self._sent = wanted
        self._link.works()
