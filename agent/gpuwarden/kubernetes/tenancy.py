"""Gives each container of a pod its name and limits, and keeps them in step with the pod."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path

from gpuwarden.discovery import runtimes
from gpuwarden.discovery.layouts import Place
from gpuwarden.discovery.runtimes import RuntimeSilentError, Spec
from gpuwarden.kubernetes.granting import Granting, Remark
from gpuwarden.kubernetes.pod_store import PodStore
from gpuwarden.kubernetes.pods import Pod
from gpuwarden.model.tenant import Container, Tenant
from gpuwarden.node.cap_reduction import CapReduction
from gpuwarden.node.containers import MOST_PROBLEMS, cards_of
from gpuwarden.node.node import Node

# With the wait for the API server, this must be less than a shim will wait for its limits.
RUNTIME_PATIENCE = 1.0
NOT_NAMED = Spec("", {}, {})


class Tenancy:
    def __init__(
        self,
        node: Node,
        pod_store: PodStore,
        granting: Granting,
        run: Path,
        catch_up: Callable[[], Awaitable[bool]],
    ) -> None:
        self._node, self._pod_store, self._granting = node, pod_store, granting
        self._run, self._catch_up = run, catch_up
        self._said: dict[str, dict[str, list[Remark]]] = {}  # by pod and container

    async def inspect(self, place: Place) -> Spec:
        """The runtime names a container at once. The API does only after it has started."""
        uid, spec = place.pod_uid or "", NOT_NAMED
        if uid not in self._pod_store.pods:
            await self._catch_up()
        with suppress(RuntimeSilentError, TimeoutError):
            async with asyncio.timeout(RUNTIME_PATIENCE):
                spec = await runtimes.from_bundle(place, self._run)
        if (pod := self._pod_store.pods.get(uid)) is None:
            raise RuntimeSilentError("the API server has not listed its pod")
        if _name(pod, place, spec) is None:
            raise RuntimeSilentError(
                f"neither the API server nor {place.runtime} names it; check containers.run_folder"
            )
        return spec

    def describe(self, tenant: Tenant, place: Place, spec: Spec) -> Container | None:
        assert place.runtime
        pod = self._pod_store.pods.get(place.pod_uid or "")
        if pod is None or (name := _name(pod, place, spec)) is None:
            return None
        environment = pod.container(name).environment if spec is NOT_NAMED else spec.environment
        visible = cards_of(spec, [card.identity for card in self._node.cards])
        outcome = self._granting.review(pod, name, environment, visible)
        container = Container(
            runtime=place.runtime,
            id=place.id,
            name=f"{pod.name}/{name}",
            limits=outcome.limits,
            gpu_limits=outcome.gpu_limits,
            # By a guess, a sidecar that watches every card would pass for a stray.
            granted=outcome.granted if _sure_name(pod, place, spec) else (),
            pod=pod.ref(name),
            labels=pod.labels,
        )
        was = tenant.container
        if was and was.pod == container.pod:
            self._ease_in(tenant, container)
        renamed = tenant.model_copy(update={"container": container, "name": container.name})
        if was and was.pod == container.pod and was.limits.given() != container.limits.given():
            now = ", ".join(f"{key} {value}" for key, value in container.limits.given().items())
            message = f"its own limits are now: {now or 'none'}"
            self._node.services.events.record("limits_changed", message, renamed)
        self._say(pod, name, outcome.remarks, renamed)
        return container

    def pod_changed(self, uid: str) -> None:
        self._node.containers.pod_changed(uid)
        # Its owner should hear of a bad annotation even if it has yet to use the GPU.
        running = {tenant.pod for tenant in self._node.services.registry.tenants.values()}
        for name in self._pod_store.pods[uid].grants:
            pod = self._pod_store.pods[uid]
            container = pod.container(name)
            if pod.ref(name) not in running and container.lasts:
                outcome = self._granting.review(pod, name, container.environment, ())
                self._say(pod, name, outcome.remarks, None)

    def forget(self, uid: str) -> None:
        self._said.pop(uid, None)

    def _ease_in(self, tenant: Tenant, new: Container) -> None:
        """An edit never kills: a tenant that is over its new cap is drained."""
        changed = tenant.model_copy(update={"container": new})
        for card in self._node.cards:
            if reduction := CapReduction.between(tenant, changed, card, self._node.services):
                reduction.apply("drain")

    def _say(self, pod: Pod, name: str, remarks: Sequence[Remark], tenant: Tenant | None) -> None:
        """Each once, for as long as it stays true."""
        said = self._said.setdefault(pod.uid, {})
        before, said[name] = said.get(name, []), list(remarks)
        for kind, message in [each for each in remarks if each not in before][:MOST_PROBLEMS]:
            self._node.services.events.record(kind, message, tenant, pod=pod.ref(name))


def _sure_name(pod: Pod, place: Place, spec: Spec) -> str | None:
    by_api = next((name for name, known in pod.ids.items() if known == place.id), None)
    return spec.name_in_pod(place) or by_api


def _name(pod: Pod, place: Place, spec: Spec) -> str | None:
    # Failing that, the only container that was given a card is the one that can be using it.
    only = next(iter(pod.grants)) if len(pod.grants) == 1 else None
    return _sure_name(pod, place, spec) or only
