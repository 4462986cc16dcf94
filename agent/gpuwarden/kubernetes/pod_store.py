"""This node's pods and their grants, kept on disk for a restart while the API server is away."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from pydantic import Field

from gpuwarden.kubernetes.bookings import booking_of, peak, with_raise
from gpuwarden.kubernetes.kai_groups import booked_once
from gpuwarden.kubernetes.pods import Pod
from gpuwarden.model.booking import Booking
from gpuwarden.model.gpu_settings import EffectiveGpuSettings
from gpuwarden.model.limits import Limits
from gpuwarden.model.tenant import PodRef
from gpuwarden.model.validation import StrictModel
from gpuwarden.node.shared_card import SharedCard
from gpuwarden.node.stored.files import read_file, write_file

FORMAT_VERSION = 2


class _File(StrictModel):
    version: Annotated[int, Field(ge=1)]
    pods: list[Pod]


def load(path: Path) -> list[Pod]:
    file = read_file(path, _File, FORMAT_VERSION)
    return file.pods if file else []


class PodStore:
    def __init__(self, path: Path, stored: list[Pod], default: Callable[[], Limits]) -> None:
        self._path, self._default = path, default
        self.pods = {pod.uid: pod for pod in stored}
        # The namespace and name, by UID, of pods that have ended but still exist.
        self.ended: dict[str, tuple[str, str]] = {}
        self.unsaved, self.unoffered = asyncio.Event(), asyncio.Event()
        self._saving = asyncio.Lock()
        # Each card's loop asks at every tick, and the answer seldom changes.
        self._bookings: dict[str, tuple[object, dict[str, Booking]]] = {}

    def put(self, pod: Pod) -> None:
        if self.pods.get(pod.uid) != pod:
            self.pods[pod.uid] = pod
            self._changed()

    def remove(self, uid: str) -> None:
        if self.pods.pop(uid, None):
            self._changed()

    async def save(self) -> None:
        """Raises StoreError."""
        await asyncio.shield(self._save())  # A thread cannot be cancelled, so the lock must stay.

    def has_pod(self, uid: str) -> bool:
        return uid in self.pods

    def described(self, uid: str) -> tuple[PodRef, dict[str, str]]:
        return self.pods[uid].ref(), self.pods[uid].labels

    def reserved(
        self, card: SharedCard, settings: EffectiveGpuSettings, without: PodRef | None
    ) -> dict[str, Booking]:
        if card.instance:  # A grant is of a whole card.
            return {}
        basis = (settings, card.memory_total, self._default(), without)
        known, bookings = self._bookings.get(card.uuid, (None, {}))
        if known != basis:
            bookings = {
                pod.uid: self._booking(pod, card, settings, without)
                for pod in self.pods.values()
                if any(card.uuid in grant.cards for grant in pod.grants.values())
            }
            bookings = booked_once(bookings, self.pods)
            self._bookings[card.uuid] = basis, bookings
        return bookings

    def _booking(
        self, pod: Pod, card: SharedCard, settings: EffectiveGpuSettings, without: PodRef | None
    ) -> Booking:
        parts = []
        for container in pod.containers:
            grant = pod.grants.get(container.name)
            if grant and card.uuid in grant.cards and pod.ref(container.name) != without:
                limits = with_raise(grant.cards[card.uuid], grant.raised)
                booking = booking_of(limits, self._default(), settings, card.memory_total)
                parts.append((container.lasts, booking))
        return peak(parts)

    def _changed(self) -> None:
        self._bookings.clear()
        self.unsaved.set()
        self.unoffered.set()

    async def _save(self) -> None:
        async with self._saving:
            file = _File(version=FORMAT_VERSION, pods=list(self.pods.values()))
            await asyncio.to_thread(write_file, self._path, file)
