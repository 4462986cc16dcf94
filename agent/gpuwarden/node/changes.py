"""What a caller can change. This only sets the limits that are wanted; the cards' loops act."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from gpuwarden.errors import BadInputError, ConflictError
from gpuwarden.model.gpu_settings import GpuSettings
from gpuwarden.model.limits import Limits
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.admission import Admission
from gpuwarden.node.caller import Caller
from gpuwarden.node.cap_reduction import BelowUse, CapReduction
from gpuwarden.node.card import Card
from gpuwarden.node.node import Node


class Changes:
    def __init__(self, node: Node) -> None:
        self._node, self._services = node, node.services
        self._admission = Admission(node.services.sharing, node.services.registry)

    def acknowledge_losses(self, caller: Caller) -> list[Path]:
        services, subjects = self._services, list(self._services.losses.causes)
        caller.confirm()
        kept = services.losses.acknowledge()
        for subject in subjects:
            services.problems.clear(str(subject))
        if kept:
            message = f"the loss was acknowledged; the files are {', '.join(map(str, kept))}"
            services.events.record("loss_acknowledged", message, caller=caller.name)
        return kept

    async def override(
        self, caller: Caller, name: str, patch: Limits, gpu: str | None, below_use: BelowUse
    ) -> Tenant:
        uuid = self._uuid_of(gpu)

        def edit(tenant: Tenant) -> Tenant:
            by_gpu = dict(tenant.gpu_overrides)
            if uuid is not None:
                by_gpu[uuid] = by_gpu.get(uuid, Limits()).patched(patch)
                return _with_overrides(tenant, tenant.override, by_gpu)
            # A value for every GPU replaces the ones that were set card by card.
            unset = Limits(**dict.fromkeys(patch.model_fields_set.intersection(Limits.names)))
            by_gpu = {key: limits.patched(unset) for key, limits in by_gpu.items()}
            return _with_overrides(tenant, tenant.override.patched(patch), by_gpu)

        return await self._change(
            caller, name, edit, uuid, below_use, names_cap=patch.memory is not None
        )

    async def drop_override(
        self, caller: Caller, name: str, gpu: str | None, below_use: BelowUse
    ) -> Tenant:
        uuid = self._uuid_of(gpu)

        def edit(tenant: Tenant) -> Tenant:
            if uuid is None:
                return _with_overrides(tenant, Limits(), {})
            return _with_overrides(tenant, tenant.override, tenant.gpu_overrides | {uuid: Limits()})

        return await self._change(caller, name, edit, uuid, below_use, names_cap=False)

    async def override_gpu(self, caller: Caller, gpu: str, patch: GpuSettings) -> Card:
        (card, uuid), sharing = self._node.find_card(gpu), self._services.sharing
        async with self._services.registry.changing:
            override = sharing.override(uuid).patched(patch)
            settings = sharing.settings_if(uuid, override)
            try:
                settings.check()
            except ValueError as error:
                raise BadInputError(str(error)) from None
            self._admission.check_settings(uuid, settings)
            caller.confirm()
            await sharing.set_override(uuid, override)
        for tenant_id in self._services.registry.tenants:
            self._node.publish_limits(tenant_id)
        message = f"the override of GPU {card.index} is now: {override.described()}"
        self._services.events.record("gpu_changed", message, gpu=uuid, caller=caller.name)
        return card

    async def _change(
        self,
        caller: Caller,
        name: str,
        edit: Callable[[Tenant], Tenant],
        uuid: str | None,
        below_use: BelowUse,
        *,
        names_cap: bool,
    ) -> Tenant:
        registry = self._services.registry
        reductions: list[CapReduction] = []

        def checked_edit(tenant: Tenant) -> Tenant:
            if registry.is_protected(tenant):
                raise ConflictError(
                    f"{tenant.name!r} is the root cgroup or holds the agent, and is never limited; "
                    "start the job with `gpuwarden run`"
                )
            changed = edit(tenant)
            self._admission.check_tenant(tenant, changed, uuid)
            for card in self._node.cards:
                named = (
                    names_cap and card.identity is not None and uuid in (None, card.identity.uuid)
                )
                if reduction := CapReduction.between(
                    tenant, changed, card, self._services, named=named
                ):
                    reduction.check(below_use)
                    reductions.append(reduction)
            caller.confirm()
            return changed

        tenant = await registry.change(name, checked_edit)
        for reduction in reductions:
            reduction.apply(below_use)
        self._node.publish_limits(tenant.id)
        override = tenant.gpu_overrides.get(uuid, Limits()) if uuid else tenant.override
        message = f"override{f' on {uuid}' if uuid else ''} is now: {override.described()}"
        self._services.events.record(
            "limits_changed", message, tenant, gpu=uuid, caller=caller.name
        )
        await asyncio.gather(*(each.card.catch_up() for each in reductions if each.lacks_a_shim))
        return tenant

    def _uuid_of(self, gpu: str | None) -> str | None:
        return None if gpu is None else self._node.find_card(gpu)[1]


def _with_overrides(tenant: Tenant, override: Limits, by_gpu: dict[str, Limits]) -> Tenant:
    kept = {uuid: limits for uuid, limits in by_gpu.items() if limits.given()}
    return tenant.model_copy(update={"override": override, "gpu_overrides": kept})
