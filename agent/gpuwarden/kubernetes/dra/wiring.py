"""Wires the DRA driver to the parts that every mode has."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from gpuwarden.config import Config
from gpuwarden.host.paths import Paths
from gpuwarden.kubernetes import Jobs
from gpuwarden.kubernetes.client import Api
from gpuwarden.kubernetes.dra import DRIVER
from gpuwarden.kubernetes.dra.limiting import ClaimBookings, ClaimGranting
from gpuwarden.kubernetes.dra.preparer import Preparer
from gpuwarden.kubernetes.dra.publisher import SLICES, Publisher, devices_for_claims
from gpuwarden.kubernetes.dra.server import Server
from gpuwarden.kubernetes.dra.slices import Device
from gpuwarden.kubernetes.dra.store import ClaimStore, load
from gpuwarden.kubernetes.health import Link
from gpuwarden.kubernetes.host_driver import HOST_ROOT
from gpuwarden.kubernetes.injection import Injection
from gpuwarden.kubernetes.node_object import NodeObject
from gpuwarden.kubernetes.offers import Offers
from gpuwarden.kubernetes.pod_store import PodStore
from gpuwarden.kubernetes.preload_lists import PreloadLists
from gpuwarden.kubernetes.watch import Watch
from gpuwarden.node.node import Node

# A card that stays unreadable must not keep the others from being offered.
CARDS_PATIENCE = 10.0
LOOK_INTERVAL = 0.05


class Driver:
    def __init__(self, node: Node, config: Config, paths: Paths, pod_store: PodStore) -> None:
        self._node, self._config, self._paths, self._pod_store = node, config, paths, pod_store
        settings, path = config.kubernetes, paths.stored_claims
        self.store = ClaimStore(path, node.services.losses.read(path, load))
        self.granting = ClaimGranting(node, pod_store, settings.allow_raising, self.store)
        self.bookings = ClaimBookings(self.store, pod_store)

    def jobs(
        self,
        api: Api,
        name: str,
        watches: tuple[Watch, Watch],
        node_object: NodeObject,
        offers: Offers,
        injection: Callable[[PreloadLists], Injection],
    ) -> Jobs:
        pods, nodes = watches
        node, paths, settings = self._node, self._paths, self._config.kubernetes
        link, registry = partial(Link, node.services.problems), node.services.registry
        folder = paths.preload_lists / "claims"
        listed = PodStore(folder, [], lambda: registry.default)  # It is never saved.
        lists = PreloadLists(folder, listed, self._config.containers.run_folder, HOST_ROOT)
        preparer = Preparer(
            node,
            name,
            api,
            pods,
            self.store,
            self._pod_store,
            listed,
            injection(lists),
            settings.cdi_folder,
            link("keeping claims"),
        )
        server = Server(
            settings.registry_folder.absolute(), name, preparer, link("registering the DRA driver")
        )
        selector = f"spec.nodeName={name},spec.driver={DRIVER}"
        slices = Watch(api, SLICES, selector, link("watching ResourceSlices"))
        publisher = Publisher(
            api, name, node_object, link("publishing ResourceSlices"), link("sharing cards")
        )

        def devices() -> list[Device]:
            self.granting.apply()  # Limits that lag would look like an outsider's booking.
            return devices_for_claims(node, offers, self.bookings)

        def is_ready() -> bool:
            return preparer.has_recovered and nodes.has_listed and slices.has_listed

        publish = partial(publisher.run, devices, lambda: registry.default, is_ready)
        return {
            "keeping images' preloads": lists.run,
            "dividing claims": self.granting.run,
            "following ResourceSlices": partial(slices.run, publisher),
            "keeping claims": partial(self._once_cards_are_read, preparer.run),
            "the DRA driver": partial(self._once_cards_are_read, server.run),
            "publishing ResourceSlices": partial(self._once_cards_are_read, publish),
        }

    async def _once_cards_are_read(self, job: Callable[[], Awaitable[None]]) -> None:
        """Or each restart would withdraw the cards for a moment, and refuse their claims."""
        for _ in range(round(CARDS_PATIENCE / LOOK_INTERVAL)):
            if all(card.reading.processes is not None for card in self._node.cards):
                break
            await asyncio.sleep(LOOK_INTERVAL)
        await job()
