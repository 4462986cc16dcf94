"""Looks each container up as its first process meets the GPU, and gives it its name and limits."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from gpuwarden.discovery import runtimes
from gpuwarden.discovery.dialects import OURS, DialectSettings, Requested, read_requested
from gpuwarden.discovery.layouts import Place
from gpuwarden.discovery.owners import owner_of_uid
from gpuwarden.discovery.rootless import may_refuse_swap
from gpuwarden.discovery.runtimes import RuntimeSilentError, Spec
from gpuwarden.enforce.shim_server import LIMITS_PATIENCE
from gpuwarden.host import users
from gpuwarden.model.gpu import Identity
from gpuwarden.model.labels import kept_labels
from gpuwarden.model.limits import Limits
from gpuwarden.model.owner import Owner
from gpuwarden.model.tenant import Container, Tenant
from gpuwarden.node.services import Services

FIRST_RETRY, LONGEST_RETRY = 0.5, 30.0
LOOKUPS_AT_ONCE = 8
MOST_PROBLEMS = 5
LONGEST_NAME = 256
OWNER_LABEL = OURS + "owner"
SWAP_STAYS_ON = f"{OURS}swap=false is ignored, since the operator turns swap on"
NO_REQUEST = f"{OURS}memory_request counts on no rootless container; use `gpuwarden set`"

Identities = Sequence[Identity | None]


class Pods(Protocol):
    """Speaks for the containers of Kubernetes' pods, in place of their runtime alone."""

    async def inspect(self, place: Place) -> Spec:
        """Raises RuntimeSilentError."""

    def describe(self, tenant: Tenant, place: Place, spec: Spec) -> Container | None:
        """None if its pod has gone. It reports what it cannot read or allow."""


def cards_of(spec: Spec, cards: Identities) -> list[str]:
    """A container's cards keep the host's order, whatever the order in which it was given them."""
    visible = spec.environment.get("NVIDIA_VISIBLE_DEVICES", "all").replace(" ", "").split(",")
    names = set(spec.devices or visible)
    return [
        card.uuid
        for index, card in enumerate(cards)
        if card
        and names & {"all", str(index), card.uuid, f"/dev/nvidia{card.minor}", *card.instances}
    ]


def _by_uuid(spec: Spec, requested: Requested, cards: Identities) -> dict[str, Limits]:
    own = cards_of(spec, cards)
    for number, limits in requested.by_card.items():
        if number >= len(own) and limits.given():
            requested.problems.append(f"a limit for its card {number} matches no GPU of this node")
    return {
        own[number]: limits for number, limits in requested.by_card.items() if number < len(own)
    }


def _text(name: str) -> str:
    return name[:LONGEST_NAME].encode(errors="replace").decode()


def _owner_named(place: Place, spec: Spec) -> str | None:
    """Anyone can write labels on a rootless container, and on a pod."""
    name = None if place.user or place.pod_uid else spec.labels.get(OWNER_LABEL)
    return None if name is None else _text(name)


def _owner(place: Place, spec: Spec) -> Owner | None:
    """None leaves it with the owner that it has."""
    if place.pod_uid and (namespace := spec.namespace_of_pod(place)):
        return Owner(name=_text(namespace))
    name = _owner_named(place, spec)
    uid = None if name is None else users.uids.get(name)
    return None if uid is None else owner_of_uid(uid)


class Containers:
    def __init__(
        self,
        services: Services,
        run: Path,
        cards: Callable[[], Identities],
        on_change: Callable[[str], None],
    ) -> None:
        self.settings = DialectSettings()
        self.pods: Pods | None = None
        self._in_pods: dict[str, tuple[Place, Spec | None]] = {}
        self._services, self._run, self._cards, self._on_change = services, run, cards, on_change
        self._lookups: dict[str, asyncio.Task[None]] = {}
        self._first_tries: dict[str, asyncio.Event] = {}
        # For each runtime, so that one that hangs holds up no other.
        self._turns: dict[object, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(LOOKUPS_AT_ONCE)
        )

    def met(self, tenant: Tenant, place: Place) -> None:
        if place.runtime is None:
            message = (
                f"{place.cgroup} looks like a container, but of no known runtime, so its labels "
                "were not read; limit it with a [[tenant]] rule"
            )
            self._services.events.record("limit_unreadable", message, tenant)
            return
        if old := self._lookups.get(tenant.id):
            old.cancel()
        if self.pods and place.pod_uid:
            self._in_pods[tenant.id] = place, None
        self._first_tries[tenant.id] = tried = asyncio.Event()
        self._lookups[tenant.id] = asyncio.create_task(self._look_up(tenant.id, place, tried))

    def pod_changed(self, uid: str) -> None:
        """The caller saves the registry."""
        for tenant_id, (place, spec) in list(self._in_pods.items()):
            if place.pod_uid != uid:
                continue
            if spec is not None:
                self._adopt(tenant_id, place, spec)
            elif self._first_tries[tenant_id].is_set():  # It need not wait for its next retry.
                self.met(self._services.registry.tenants[tenant_id], place)

    def first_try(self, tenant_id: str) -> asyncio.Event | None:
        """What a shim should wait for before it is given its limits."""
        tried = self._first_tries.get(tenant_id)
        if tried is None or tried.is_set():
            return None
        known = self._services.registry.tenants[tenant_id].container
        return None if known and known.is_read else tried

    def forget(self, tenant_id: str) -> None:
        self._first_tries.pop(tenant_id, None)
        self._in_pods.pop(tenant_id, None)
        if lookup := self._lookups.pop(tenant_id, None):
            lookup.cancel()

    async def close(self) -> None:
        lookups = list(self._lookups.values())
        for tenant_id in list(self._lookups):
            self.forget(tenant_id)
        await asyncio.gather(*lookups, return_exceptions=True)

    async def _look_up(self, tenant_id: str, place: Place, tried: asyncio.Event) -> None:
        def give_up_waiting(cause: str) -> None:
            if self.first_try(tenant_id):
                self._report_silence(self._services.registry.tenants[tenant_id], cause)
            tried.set()

        slow = f"{place.runtime} has not answered in {LIMITS_PATIENCE:g} s"
        timer = asyncio.get_running_loop().call_later(LIMITS_PATIENCE, give_up_waiting, slow)
        try:
            spec = await self._ask(place, give_up_waiting)
            timer.cancel()
            name = _owner_named(place, spec)
            if name is not None and (uid := await users.uids.wait(name, users.PATIENCE)):
                await users.user_name(uid)  # So that its shim starts with the right budget.
            is_late = name is not None and users.uids.get(name) is None
            self._adopt(tenant_id, place, spec)
        finally:
            timer.cancel()
            tried.set()
            self._services.problems.clear(f"labels of {tenant_id}")
        await self._services.registry.save_if_possible()
        if name is not None and is_late:
            await self._await_account(tenant_id, name)

    async def _await_account(self, tenant_id: str, name: str) -> None:
        """The directory may be slow or down, or the account may be made later."""
        registry = self._services.registry
        if (uid := await users.uids.wait(name, math.inf)) is None:
            tenant = registry.tenants[tenant_id]
            message = f"{OWNER_LABEL}: no account is called {name!r}, so the label names no owner"
            self._services.events.record("limit_unreadable", message, tenant)
        while uid is None:
            await asyncio.sleep(LONGEST_RETRY)
            uid = users.uids.get(name)
        if container := registry.tenants[tenant_id].container:
            registry.set_container(tenant_id, container, owner_of_uid(uid))
            self._on_change(tenant_id)
            await registry.save_if_possible()

    async def _ask(self, place: Place, on_silence: Callable[[str], None]) -> Spec:
        rest = FIRST_RETRY
        while True:
            try:
                if self.pods and place.pod_uid:
                    return await self.pods.inspect(place)
                async with self._turns[place.runtime, place.user]:
                    return await runtimes.inspect(place, self._run)
            except RuntimeSilentError as error:
                on_silence(str(error))
            await asyncio.sleep(rest)
            rest = min(2 * rest, LONGEST_RETRY)

    def _report_silence(self, tenant: Tenant, cause: str) -> None:
        message = (
            f"its limits cannot be read ({cause}); until they can, the operator's default applies, "
            "but does not kill"
        )
        self._services.events.record("limit_unreadable", message, tenant)
        problem = f"the labels of {tenant.name!r} are not enforced ({cause})"
        self._services.problems.report(f"labels of {tenant.id}", problem, with_event=False)

    def _adopt(self, tenant_id: str, place: Place, spec: Spec) -> None:
        assert place.runtime
        if self.pods and place.pod_uid:
            self._in_pods[tenant_id], registry = (place, spec), self._services.registry
            if described := self.pods.describe(registry.tenants[tenant_id], place, spec):
                registry.set_container(tenant_id, described)
                self._on_change(tenant_id)
            return
        labels = {key: text for key, text in spec.labels.items() if key != OWNER_LABEL}
        requested = read_requested(labels, spec.environment, self.settings)
        if OWNER_LABEL in spec.labels and _owner_named(place, spec) is None:
            requested.ignored.append(f"{OWNER_LABEL} counts on no rootless container or pod")
        registry, limits = self._services.registry, requested.limits
        if limits.swap is False and not may_refuse_swap(place.cgroup, registry.mounts):
            limits = limits.patched(Limits(swap=None))
        container = Container(
            runtime=place.runtime,
            id=place.id,
            name=_text(spec.name) or place.id,
            limits=limits,
            gpu_limits=_by_uuid(spec, requested, self._cards()),
            labels=kept_labels(spec.labels),
        )
        tenant = registry.set_container(tenant_id, container, _owner(place, spec))
        events = self._services.events
        self._on_change(tenant_id)
        if requested.limits.swap is False and registry.limits(tenant_id, None).swap:
            requested.ignored.append(SWAP_STAYS_ON)
        if limits.memory_request and place.user and registry.budget(tenant.owner):
            requested.ignored.append(NO_REQUEST)
        for problem in requested.problems[:MOST_PROBLEMS]:
            events.record("limit_unreadable", f"{problem}; the operator's default applies", tenant)
        for guess in requested.misspelt[:MOST_PROBLEMS]:
            events.record("limit_unreadable", guess, tenant)
        for remark in requested.ignored:
            events.record("limit_ignored", remark, tenant)
