"""Prepares and unprepares claims. Either can be repeated, and is on disk before its answer."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

from gpuwarden.errors import StoreError
from gpuwarden.inject.hook import FOLDER
from gpuwarden.kubernetes.client import Api, ApiError
from gpuwarden.kubernetes.dra import API, cdi
from gpuwarden.kubernetes.dra.claims import Claim, read_claim, results_on
from gpuwarden.kubernetes.dra.limiting import check_room, places_of
from gpuwarden.kubernetes.dra.store import ClaimStore
from gpuwarden.kubernetes.health import Link
from gpuwarden.kubernetes.injection import CARD_LIST, Injection
from gpuwarden.kubernetes.pod_store import PodStore
from gpuwarden.kubernetes.pods import Document, Grant, Pod, PodContainer
from gpuwarden.kubernetes.requests import RefusalError
from gpuwarden.kubernetes.watch import Watch
from gpuwarden.node.node import Node

INTERVAL, SWEEP_INTERVAL = 1.0, 60.0
FAILURES = (RefusalError, ApiError, StoreError)

Names = Mapping[str, tuple[str, str]]
"""Claims' namespaces and names, by UID."""


class Preparer:
    """`listed` has each claim as if it were a pod, with a container for each request.

    That is the form in which the lists of preloads are kept.
    """

    def __init__(
        self,
        node: Node,
        name: str,
        api: Api,
        pods: Watch,
        store: ClaimStore,
        pod_store: PodStore,
        listed: PodStore,
        injection: Injection,
        folder: Path,
        link: Link,
    ) -> None:
        self._node, self._name, self._api, self._pods = node, name, api, pods
        self._store, self._pod_store, self._listed = store, pod_store, listed
        self._injection, self._folder, self._link = injection, folder, link
        self._turn = asyncio.Lock()
        self.has_recovered = False
        self._list_claims()

    async def prepare(self, names: Names) -> dict[str, Claim | str]:
        """Each claim, or why it cannot be had. One that fails leaves the others alone."""
        errors: dict[str, str] = {}
        async with self._turn:
            if names.keys() - self._store.claims.keys():
                await self._pods.catch_up()
            # All are read first, since one container may use several.
            for step in (self._read, self._hand_over):
                for uid in [uid for uid in names if uid not in errors]:
                    try:
                        await step(uid, *names[uid])
                    except FAILURES as error:
                        errors[uid] = f"gpuwarden: claim {'/'.join(names[uid])}: {error}"
                        if uid in self._store.claims and not self._store.claims[uid].spec:
                            self._store.remove(uid)
            return {uid: errors.get(uid) or self._store.claims[uid] for uid in names}

    async def unprepare(self, uids: Sequence[str]) -> str:
        """Why it failed, or nothing."""
        async with self._turn:
            for uid in uids:
                self._store.remove(uid)
            try:
                await self._write()
            except FAILURES as error:
                return f"gpuwarden: {error}"
        return ""

    async def restore(self) -> None:
        """A reboot empties the folder of specs."""
        async with self._turn:
            await self._write()

    async def run(self) -> None:
        swept_at = -SWEEP_INTERVAL
        while True:
            self._list_claims()
            try:
                if time.monotonic() - swept_at >= SWEEP_INTERVAL:
                    await self.restore()
                    if self._pods.has_listed:
                        if not self.has_recovered:
                            await self._recover()
                        self.has_recovered = True
                        await self._sweep()
                        swept_at = time.monotonic()
                    self._link.works()
            except FAILURES as error:
                self._link.failed(str(error))
            await asyncio.sleep(INTERVAL)

    async def _get(self, namespace: str, name: str) -> Document | None:
        path = f"{API}/namespaces/{namespace}/resourceclaims/{name}"
        try:
            return await self._api.call("GET", path)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    async def _read(self, uid: str, namespace: str, name: str) -> None:
        if uid in self._store.claims:
            return
        document = await self._get(namespace, name)
        if document is None or document["metadata"]["uid"] != uid:
            raise RefusalError("it has been deleted")
        settings = self._node.containers.settings
        claim = read_claim(document, self._name, places_of(self._node), settings)
        for old in list(self._store.claims.values()):
            if (old.namespace, old.name) == (namespace, name):  # Pods know a claim only by name.
                self._store.remove(old.uid)
        if not self._has_started(claim):
            check_room(self._node, claim)
        self._store.put(claim)

    def _has_started(self, claim: Claim) -> bool:
        """As when our record of it was lost."""
        users, pods = self._store.users(claim), self._pod_store.pods
        tenants = self._node.services.registry.tenants.values()
        return any(
            each.pod and (each.pod.uid, each.pod.container) in users for each in tenants
        ) or (any(uid in pods and name in pods[uid].ids for uid, name in users))

    async def _hand_over(self, uid: str, _namespace: str, _name: str) -> None:
        """Afresh each time, since a reboot may have moved the driver's files."""
        if (claim := self._store.claims.get(uid)) is None:
            raise RefusalError("it has been deleted")
        self._list_claims()
        answers = {request: await self._answer(claim, request) for request in claim.requests}
        spec, ids = cdi.build_spec(uid, answers)
        self._store.put(claim.model_copy(update={"spec": spec, "cdi_ids": ids}))
        try:
            await self._write()
        except FAILURES:
            self._store.put(claim)
            raise
        if not claim.spec:
            self._announce(claim)

    async def _answer(self, claim: Claim, request: str) -> Document:
        """Devices add up over a container's requests, but one list of cards hides the others.

        So a request has a list only if that names every card of each of its users.
        """
        keys, users = self._visible(claim, request), self._store.users(claim, request)
        is_whole = claim.is_private and all(
            self._store.is_known(user) and self._store.parts[user].keys() == set(keys)
            for user in users
        )
        answer = await self._injection.for_container(claim.uid, PodContainer(name=request), keys)
        if not (users and is_whole):
            listed = f"/{FOLDER}/{CARD_LIST}"
            answer["mounts"] = [m for m in answer["mounts"] if m["container_path"] != listed]
        return answer

    def _visible(self, claim: Claim, request: str) -> list[str]:
        """Of a container's several requests only one sets the variable, so each names all.

        That is safe only for cards that every user of the request has, now and later.
        """
        keys = {share.key for share in claim.shares if share.request == request}
        users = self._store.users(claim, request)
        if claim.is_private and users:
            keys |= set.intersection(*(set(self._store.parts[user]) for user in users))
        order = {place.key: at for at, place in enumerate(places_of(self._node))}
        return sorted(keys, key=lambda key: (order.get(key, -1), key))

    async def _write(self) -> None:
        specs = {uid: claim.spec for uid, claim in self._store.claims.items() if claim.spec}
        await self._store.save()
        try:
            await asyncio.to_thread(cdi.write_specs, self._folder, specs)
        except OSError as error:
            raise RefusalError(
                f"cannot write to {self._folder} ({error.strerror}); check kubernetes.cdi_folder"
            ) from None

    async def _recover(self) -> None:
        """The kubelet does not ask again for a running pod's claim, whose record may be lost."""
        known = {(claim.namespace, claim.name) for claim in self._store.claims.values()}
        used = {(use.namespace, use.claim) for own in self._store.uses.values() for use in own}
        names = {}
        for name in sorted(used - known):
            if (document := await self._get(*name)) and results_on(self._name, document):
                names[document["metadata"]["uid"]] = name
        await self.prepare(names)

    async def _sweep(self) -> None:
        """For claims that the kubelet forgot, as when its own record was lost."""
        for claim in list(self._store.claims.values()):
            if self._store.users(claim):
                continue
            document = await self._get(claim.namespace, claim.name)
            is_same = document and document["metadata"]["uid"] == claim.uid
            is_live = document and is_same and results_on(self._name, document)
            if not is_live and self._store.claims.get(claim.uid) is claim:
                await self.unprepare([claim.uid])

    def _list_claims(self) -> None:
        pods, listed = self._pod_store.pods, {}
        for uid, claim in self._store.claims.items():
            ids = {}
            for request in claim.requests:
                with suppress(ValueError, KeyError):  # A shared list cannot follow one image.
                    ((pod_uid, container),) = self._store.users(claim, request)
                    ids[request] = pods[pod_uid].ids[container]
            grants = dict.fromkeys(claim.requests, Grant(cards={}))
            listed[uid] = Pod(
                uid=uid,
                namespace=claim.namespace,
                name=claim.name,
                containers=(),
                ids=ids,
                grants=grants,
            )
        self._listed.pods = listed

    def _announce(self, claim: Claim) -> None:
        labels = {place.key: place.label for place in places_of(self._node)}
        for uid, container in sorted(self._store.users(claim)):
            if pod := self._pod_store.pods.get(uid):
                parts = self._store.parts[uid, container]
                granted = "; ".join(
                    ", ".join(f"{k} {v}" for k, v in part.limits.given().items())
                    + f" on {labels.get(key, key)}"
                    for key, part in parts.items()
                )
                events = self._node.services.events
                events.record("pod_placed", f"granted {granted}", pod=pod.ref(container))
