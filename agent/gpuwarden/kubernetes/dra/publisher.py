"""Keeps the node's ResourceSlices in step with its cards, and writes only after a change."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from http import HTTPStatus

from gpuwarden.kubernetes.client import Api, ApiError
from gpuwarden.kubernetes.dra import API
from gpuwarden.kubernetes.dra.limiting import ClaimBookings
from gpuwarden.kubernetes.dra.slices import Device, build_slices, left_for_claims
from gpuwarden.kubernetes.health import Link
from gpuwarden.kubernetes.node_object import NodeObject
from gpuwarden.kubernetes.offers import Offers
from gpuwarden.kubernetes.pods import Document
from gpuwarden.model.booking import Booking
from gpuwarden.model.limits import Limits
from gpuwarden.node.node import Node

SLICES = f"{API}/resourceslices"
INTERVAL = 0.5
REST = 2.0  # after a write, or a failure
NO_GATE = (
    "the API server drops the slices' consumable capacity, so each claim takes a whole card; turn "
    "on the feature gate DRAConsumableCapacity in the API server, the scheduler and the kubelet"
)


def devices_for_claims(node: Node, offers: Offers, bookings: ClaimBookings) -> list[Device]:
    """Each sound card, or its MIG instances."""
    sharing, devices = node.services.sharing, []
    for card in node.cards:
        shared = sharing.cards.get(card.identity.uuid) if card.identity else None
        if not (shared and card.identity) or offers.fault(card, shared.uuid):
            continue
        profiles = {each.uuid: each.profile for each in card.instances or ()}
        for place in shared.places:
            claimed = Booking.total(bookings.claimed(place).values())
            devices.append(
                Device(
                    card.index,
                    place.key,
                    card.identity.name,
                    place.memory_total or 0,
                    *left_for_claims(sharing.room(place), claimed),
                    parent=place.instance and place.uuid,
                    profile=profiles.get(place.instance),
                )
            )
    return devices


def _content(slices: Iterable[Document]) -> dict[str, Document]:
    """All but the pool's generation."""
    return {
        each["metadata"]["name"]: each["spec"] | {"pool": each["spec"]["pool"] | {"generation": 0}}
        for each in slices
    }


class Publisher:
    """It follows the slices too, since a kubelet deletes them as it starts."""

    def __init__(self, api: Api, name: str, node: NodeObject, link: Link, gate: Link) -> None:
        self._api, self._name, self._node, self._link, self._gate = api, name, node, link, gate
        self._slices: dict[str, Document] = {}
        self._last: object = None  # what was last sent, and what the server made of it

    def replace(self, documents: Iterable[Document]) -> None:
        self._slices = {each["metadata"]["name"]: each for each in documents}

    def put(self, document: Document) -> None:
        self._slices[document["metadata"]["name"]] = document

    def remove(self, document: Document) -> None:
        self._slices.pop(document["metadata"]["name"], None)

    async def run(
        self,
        devices: Callable[[], list[Device]],
        default: Callable[[], Limits],
        is_ready: Callable[[], bool],
    ) -> None:
        while True:
            rest = INTERVAL
            try:
                if is_ready() and await self.publish(devices(), default()):
                    rest = REST
            except ApiError as error:
                rest = REST
                if error.status != HTTPStatus.CONFLICT:  # The watch will bring what is there.
                    self._link.failed(str(error))
            await asyncio.sleep(rest)

    async def publish(self, devices: Sequence[Device], default: Limits) -> bool:
        """Whether it wrote."""
        if self._node.document is None:
            self._link.failed(f"there is no node {self._name!r}; check kubernetes.node")
            return False
        known = dict(self._slices)
        generations = {each["spec"]["pool"]["generation"] for each in known.values()}
        uid = self._node.document["metadata"].get("uid")
        version = (
            self._node.document.get("status", {}).get("nodeInfo", {}).get("kubeletVersion", "")
        )
        generation, is_old = max(generations, default=0) + 1, version.startswith("v1.34.")
        wanted = build_slices(self._name, devices, default, generation, uid, placeholders=is_old)
        want, have = _content(wanted), _content(known.values())
        if len(generations) == 1 and (want == have or self._last == (want, have)):
            self._link.works()
            return False
        written = [await self._write(each, known.get(each["metadata"]["name"])) for each in wanted]
        for name in known.keys() - want.keys():
            await self._api.call("DELETE", f"{SLICES}/{name}")
        self._last = want, _content(written)
        self._link.works()
        if listed := [device for each in written for device in each["spec"].get("devices", ())]:
            if all(device.get("allowMultipleAllocations") for device in listed):
                self._gate.works()
            else:
                self._gate.failed(NO_GATE)
        return True

    async def _write(self, wanted: Document, old: Document | None) -> Document:
        if old is None:
            return await self._api.call("POST", SLICES, body=wanted)
        wanted["metadata"]["resourceVersion"] = old["metadata"]["resourceVersion"]
        return await self._api.call("PUT", f"{SLICES}/{old['metadata']['name']}", body=wanted)
