"""What the node has to give, as the kubelet's devices and the scheduler's totals."""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, zip_longest
from pathlib import Path

from gpuwarden.config.sections import KubernetesSettings
from gpuwarden.discovery.dialects import BLOCK
from gpuwarden.errors import StoreError
from gpuwarden.kubernetes.headroom import Headroom
from gpuwarden.kubernetes.offers import SEPARATOR, Offers, card_of
from gpuwarden.kubernetes.placement import Offer, Placement
from gpuwarden.kubernetes.pod_store import PodStore
from gpuwarden.kubernetes.pods import Pod
from gpuwarden.kubernetes.refusals import Refusals, load
from gpuwarden.kubernetes.resources import Resource, of_dialects
from gpuwarden.kubernetes.steady import Steady
from gpuwarden.kubernetes.swapping import within_swap_space
from gpuwarden.kubernetes.trials import Trial
from gpuwarden.kubernetes.waiting import Waiting, asked, kind_of
from gpuwarden.node.node import Node
from gpuwarden.text import MIB

log = logging.getLogger(__name__)

# The kubelet starts and stops no other pod meanwhile.
PUBLISH_PATIENCE = 1.0

Devices = dict[str, bool]
"""Whether each is healthy."""


class Stock:
    def __init__(
        self,
        node: Node,
        name: str,
        settings: KubernetesSettings,
        pod_store: PodStore,
        offers: Offers,
        path: Path,
    ) -> None:
        self._node, self._pod_store, self._offers = node, pod_store, offers
        self._resources, self._replicas = of_dialects(settings.dialects), settings.replicas
        self._placement: Placement = settings.placement
        self.refusals = Refusals(path, node.services.losses.read(path, load) or [], time.time())
        self.waiting, self.published = Waiting(), asyncio.Event()
        self.refused: set[str] = set()  # The API says that these failed only a moment later.
        self._headroom = Headroom(name, self.refusals, self.waiting, self._tell)
        self._steady: dict[str, Steady] = defaultdict(Steady)

    def trial(self) -> Trial:
        default, dialects = self._node.services.registry.default, self._node.containers.settings
        return Trial(self._offers.now(), self._placement, default, dialects)

    def offers(self) -> list[Offer]:
        """As they are published, so that memory that wobbles makes no write."""
        return self._steadied(self.trial())

    def count(self) -> tuple[dict[str, int], dict[str, Devices]]:
        """Each total is what this node's pods request of it, and the headroom.

        The scheduler then accounts for other dialects, other tenants and pods with several cards.
        Nor does a total ever fall below what is in use, for which a restarted kubelet ends pods,
        or below what has been bound, for which any kubelet does.
        """
        trial, now = self.trial(), time.time()
        offers = self._steadied(trial)
        pods = [pod for pod in self._pod_store.pods.values() if pod.uid not in self.refused]
        running = [pod for pod in pods if pod.grants or pod.is_admitted]
        used, bound = _requested(running), _requested(pods)
        ordered = sorted(offers, key=lambda offer: offer.fault is not None)
        rooms = zip(ordered, within_swap_space([offer.room for offer in ordered]), strict=True)
        sound = [replace(offer, room=room) for offer, room in rooms if offer.fault is None]
        free = {each.name: [self._free(each, offer) for offer in sound] for each in self._resources}
        headroom = self._headroom.of(free, trial, running, now)
        totals, devices = {}, {}
        for resource in self._resources:
            name = resource.name
            spare = max(headroom[name], bound[name] - used[name])
            if resource.is_device:
                devices[name] = self._devices(resource, offers, spare)
            else:
                totals[name] = used[name] + spare
        return totals, devices

    async def hold(self, pod: Pod) -> None:
        """Before the kubelet hears of the refusal, since a replacement follows within a moment."""
        self.refusals.add(pod, time.time())
        with suppress(TimeoutError):
            async with asyncio.timeout(PUBLISH_PATIENCE):
                for _ in range(2):  # The first may have been under way.
                    self.published.clear()
                    self._pod_store.unoffered.set()
                    await self.published.wait()
                await self.save()

    def has_given_way(self, pod: Pod) -> bool:
        """Whether holding its kind off has kept out a pod that fits."""
        return kind_of(pod) in self._headroom.lifted

    async def save(self) -> None:
        """Only once the waiting pods are known."""
        self.refusals.expire(self.waiting.kinds, time.time())
        try:
            await self.refusals.save()
        except StoreError as error:  # A restart would cost each controller one more pod.
            log.debug("%s", error)

    def _tell(self, pod: Pod, why: str) -> None:
        self._node.services.events.record("pod_waiting", why, pod=pod.ref())

    def _steadied(self, trial: Trial) -> list[Offer]:
        def steadied(offer: Offer) -> Offer:
            level = self._steady[offer.uuid].level(offer.room.unbooked_bytes, time.monotonic())
            return replace(offer, room=replace(offer.room, unbooked_bytes=level))

        steady = replace(trial, offers=[steadied(offer) for offer in trial.offers])
        if steady == trial or all(
            steady.fits(pod) or not trial.fits(pod) for pod in self.waiting.samples()
        ):
            return list(steady.offers)
        for offer in trial.offers:
            self._steady[offer.uuid].lower(offer.room.unbooked_bytes)
        return list(trial.offers)

    def _devices(self, resource: Resource, offers: Sequence[Offer], spare: int) -> Devices:
        """Those in use, and `spare` more. A full card has none of those, so that pods wait."""
        held, owed = set[str](), 0
        for pod in self._pod_store.pods.values():
            for name, grant in pod.grants.items():
                held.update(grant.devices.get(resource.name, ()))
                # A pod's room is booked at once, but the kubelet takes its devices one by one.
                if resource.name not in grant.devices:
                    owed += pod.container(name).resources.get(resource.name, 0)
        devices: Devices = {}
        unused, reserve = [], []
        for offer in offers:
            count = self._replicas
            if resource.unit == "blocks":
                count = (offer.room.capacity("memory") or 0) // BLOCK
            own = sorted(device for device in held if card_of(device) == offer.uuid)
            names = [n for i in range(count) if (n := f"{offer.uuid}{SEPARATOR}{i}") not in held]
            free = self._free(resource, offer)
            if offer.fault:
                devices |= dict.fromkeys(own + names[:free], False)
            else:
                devices |= dict.fromkeys(own, True)
                unused.append(names[:free])
                reserve += names[free:]
        evenly = [name for name in chain(*zip_longest(*unused)) if name]
        shown = min(spare, len(evenly)) + owed
        return devices | dict.fromkeys([*evenly, *reserve][:shown], True)

    def _free(self, resource: Resource, offer: Offer) -> int:
        room = offer.room
        if resource.is_device and offer.is_full:
            return 0
        if resource.unit in ("flag", "cards"):
            return self._replicas
        if resource.unit == "cores":
            return int(room.free("cores") or 0)
        memory = int(room.free("memory") or 0)
        if resource.unit == "blocks":
            return (memory if offer.is_strict else room.capacity("memory") or 0) // BLOCK
        if resource.unit == "percent":
            return 100 * memory // (room.card_bytes or 1)
        settings = self._node.containers.settings
        is_hamis = resource.dialect == "hami"
        factor = settings.hami_memory_factor if is_hamis else settings.volcano_memory_factor
        return memory // (MIB * factor)


def _requested(pods: Iterable[Pod]) -> Counter[str]:
    total = Counter[str]()
    for pod in pods:
        total.update(asked(pod))
    return total
