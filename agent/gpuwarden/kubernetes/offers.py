"""What the node has to give, as the kubelet's devices and the scheduler's resources."""

import time
from collections.abc import Iterable, Sequence

from gpuwarden.discovery.dialects import BLOCK
from gpuwarden.kubernetes.bookings import peak
from gpuwarden.kubernetes.placement import Offer
from gpuwarden.kubernetes.pod_store import PodStore
from gpuwarden.kubernetes.resources import Resource
from gpuwarden.model.booking import Booking
from gpuwarden.node.card import Card
from gpuwarden.node.node import Node
from gpuwarden.text import MIB

# So that one slow call to NVML turns no pod away.
UNREADABLE_FOR = 2.0
# A double-bit ECC error, a card off the bus, and an uncontained ECC error: each needs a reset.
FATAL_XIDS = (48, 79, 95)
SEPARATOR = "::"


def card_of(device: str) -> str:
    return device.partition(SEPARATOR)[0]


class Offers:
    def __init__(self, node: Node, pod_store: PodStore, replicas: int) -> None:
        self._node, self._pod_store, self._replicas = node, pod_store, replicas
        self._read_at: dict[str, float] = {}
        self.withheld: str | None = None  # why no card is on offer for the moment

    def now(self) -> list[Offer]:
        """A card in MIG mode is not among them."""
        sharing, offers = self._node.services.sharing, []
        for card in self._node.cards:
            shared = sharing.cards.get(card.identity.uuid) if card.identity else None
            if shared and card.instances is None:
                room, fault = sharing.room(shared, afresh=True), self.fault(card, shared.uuid)
                is_strict = room.settings.admission and not sharing.dry_run
                offers.append(Offer(card.index, shared.uuid, room, fault, is_strict))
        return offers

    def devices(self, resource: Resource, offers: Sequence[Offer]) -> dict[str, bool]:
        """Whether each is healthy. A full card shows only those in use, so that pods wait."""
        held = {
            device
            for pod in self._pod_store.pods.values()
            for grant in pod.grants.values()
            for device in grant.devices.get(resource.name, ())
        }
        devices: dict[str, bool] = {}
        for offer in offers:
            count = spare = self._replicas
            if resource.unit == "blocks":
                count = spare = (offer.room.capacity("memory") or 0) // BLOCK
                if offer.is_strict:
                    spare = int(offer.room.free("memory") or 0) // BLOCK
            own = sorted(device for device in held if card_of(device) == offer.uuid)
            names = (f"{offer.uuid}{SEPARATOR}{number}" for number in range(count))
            spare = self._owed(resource, offer.uuid) + (0 if offer.is_full else spare)
            unused = [name for name in names if name not in held][:spare]
            devices |= dict.fromkeys(own + unused, offer.fault is None)
        return devices

    def capacities(self, resources: Iterable[Resource]) -> dict[str, int]:
        """Each is what this node's pods request of it, and what is truly free.

        The scheduler then accounts for other dialects, other tenants and pods with several cards.
        Nor does a total ever fall below what is in use, for which a restarted kubelet ends pods.
        """
        sound = [offer for offer in self.now() if offer.fault is None]
        return {
            resource.name: self._requested(resource.name)
            + int(sum(self._free(resource, offer) for offer in sound))
            for resource in resources
        }

    def _owed(self, resource: Resource, uuid: str) -> int:
        """A pod's room is booked at once, but the kubelet takes its devices one by one."""
        return sum(
            pod.container(name).resources.get(resource.name, 0)
            for pod in self._pod_store.pods.values()
            for name, grant in pod.grants.items()
            if uuid in grant.cards and resource.name not in grant.devices
        )

    def _requested(self, name: str) -> int:
        return sum(
            peak((c.lasts, Booking(memory=c.resources.get(name, 0))) for c in pod.containers).memory
            for pod in self._pod_store.pods.values()
            if (pod.grants or pod.is_admitted) and any(c.resources for c in pod.containers)
        )

    def _free(self, resource: Resource, offer: Offer) -> float:
        room = offer.room
        if resource.unit == "flag":
            return self._replicas
        if resource.unit == "cores":
            return room.free("cores") or 0
        memory = room.free("memory") or 0
        if resource.unit == "percent":
            return 100 * memory // (room.card_bytes or 1)
        settings = self._node.containers.settings
        is_hamis = resource.dialect == "hami"
        factor = settings.hami_memory_factor if is_hamis else settings.volcano_memory_factor
        return memory // (MIB * factor)

    def fault(self, card: Card, uuid: str) -> str | None:
        now = time.monotonic()
        if card.reading.processes is not None:
            self._read_at[uuid] = now
        if fatal := self._node.xids[card.index].intersection(FATAL_XIDS):
            return f"it reported XID {min(fatal)}"
        if uuid not in self._read_at or now - self._read_at[uuid] > UNREADABLE_FOR:
            return "NVML cannot read it"
        return self.withheld
