"""Holds containers to their parts of claims, and books those parts on the cards."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from gpuwarden.errors import StoreError
from gpuwarden.kubernetes.bookings import peak
from gpuwarden.kubernetes.dra.claims import Claim, read_uses
from gpuwarden.kubernetes.dra.parts import Parts, User, divide, limits_by_card
from gpuwarden.kubernetes.dra.store import ClaimStore
from gpuwarden.kubernetes.granting import Granting, Outcome
from gpuwarden.kubernetes.pod_store import PodStore
from gpuwarden.kubernetes.pods import Document, Pod, has_ended, uid_of
from gpuwarden.kubernetes.requests import RefusalError
from gpuwarden.kubernetes.watch import Follower
from gpuwarden.model.booking import Booking
from gpuwarden.model.gpu_settings import EffectiveGpuSettings
from gpuwarden.model.tenant import PodRef
from gpuwarden.node.node import Node
from gpuwarden.node.occupancy import held_by
from gpuwarden.node.shared_card import SharedCard

INTERVAL = 0.5


def places_of(node: Node) -> list[SharedCard]:
    """By index, since the cards are met in whatever order NVML answers."""
    cards = sorted(node.services.sharing.cards.values(), key=lambda card: card.index)
    return [place for card in cards for place in card.places]


def check_room(node: Node, claim: Claim) -> None:
    """Raises RefusalError. A tenant outside Kubernetes may have come since the slice was read."""
    sharing = node.services.sharing
    for place in places_of(node):
        shares = [share for share in claim.shares if share.key == place.key]
        if not shares or sharing.dry_run or not sharing.settings(place.uuid).admission:
            continue
        room = sharing.room(place)
        wanted = Booking.total(Booking(0, share.cores, share.memory) for share in shares)
        if wanted.memory == place.memory_total:  # Without the gate, no claim can ask for less.
            room = replace(room, unbooked_bytes=0)
        if lacks := [room.describe_lack(each, wanted) for each in room.lacks(wanted, Booking())]:
            raise RefusalError(f"it waits for room on {place.label}: {', '.join(lacks)}")


class ClaimBookings:
    """The node's reservations. Pods that the plugin admitted earlier keep theirs."""

    def __init__(self, store: ClaimStore, pod_store: PodStore) -> None:
        self._store, self._pod_store = store, pod_store
        self.has_pod, self.described = pod_store.has_pod, pod_store.described

    def reserved(
        self, card: SharedCard, settings: EffectiveGpuSettings, without: PodRef | None
    ) -> Mapping[str, Booking]:
        return self._pod_store.reserved(card, settings, without) | self.claimed(card, without)

    def claimed(self, card: SharedCard, without: PodRef | None = None) -> dict[str, Booking]:
        by_pod = defaultdict(list)
        left_out = without and (without.uid, without.container)
        for (uid, name), own in self._store.parts.items():
            if (part := own.get(card.key)) and (uid, name) != left_out and self.has_pod(uid):
                by_pod[uid].append((part.lasts, Booking(1, part.cores, part.memory)))
        return {uid: peak(parts) for uid, parts in by_pod.items()}


class ClaimGranting(Granting):
    def __init__(
        self, node: Node, pod_store: PodStore, allow_raising: Sequence[str], store: ClaimStore
    ) -> None:
        super().__init__(node, pod_store, allow_raising, follows=False)
        self._store = store
        self._applied: Parts = {}

    def review(
        self, pod: Pod, name: str, environment: Mapping[str, str], visible: Sequence[str]
    ) -> Outcome:
        if (pod.uid, name) not in self._store.parts:
            return super().review(pod, name, environment, visible)
        by_card = limits_by_card(self._parts()[pod.uid, name].values())
        outcome = Outcome(next(iter(by_card.values())))
        if self._store.is_known((pod.uid, name)):
            outcome.granted = tuple(by_card)
        outcome.gpu_limits = {uuid: own for uuid, own in by_card.items() if own != outcome.limits}
        if pod.annotations:
            remark = f"{min(pod.annotations)[:80]} is ignored, since its claim gives its limits"
            outcome.remarks.append(("limit_ignored", remark))
        return outcome

    def apply(self) -> None:
        before, now = self._applied, self._parts()
        self._applied = now
        for uid in {user[0] for user in now if now[user] != before.get(user)}:
            self._node.containers.pod_changed(uid)

    async def run(self) -> None:
        while True:
            self.apply()
            with suppress(StoreError):  # Claims are saved as they are prepared; users are found.
                await self._store.save()
            await asyncio.sleep(INTERVAL)

    def _parts(self) -> Parts:
        return divide(self._store.claims.values(), self._store.uses, self._held)

    def _held(self, user: User, key: str) -> int:
        tenants = self._node.services.registry.tenants
        return sum(
            held_by(holders)
            for place in places_of(self._node)
            if place.key == key
            for tenant_id, holders in place.holders.items()
            if (tenant := tenants.get(tenant_id)) and tenant.pod
            if (tenant.pod.uid, tenant.pod.container) == user
        )


class UseSync:
    """Notes a pod's claims before the pod is known, so that no container is met without them."""

    def __init__(self, store: ClaimStore, pods: Follower, apply: Callable[[], None]) -> None:
        self._store, self._pods, self._apply = store, pods, apply

    def replace(self, documents: Iterable[Document]) -> None:
        listed = {uid_of(document): document for document in documents}
        for uid in self._store.uses.keys() - listed.keys():
            self._store.set_uses(uid, ())
        for document in listed.values():
            self._note(document)
        self._pods.replace(listed.values())
        self._apply()

    def put(self, document: Document) -> None:
        self._note(document)
        self._pods.put(document)
        self._apply()

    def remove(self, document: Document) -> None:
        self._store.set_uses(uid_of(document), ())
        self._pods.remove(document)
        self._apply()

    def _note(self, document: Document) -> None:
        self._store.set_uses(uid_of(document), () if has_ended(document) else read_uses(document))
