"""What a caller can change. This only sets the limits that are wanted; the cards' loops act."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from gpuwarden.errors import BadInputError, ConflictError, ForbiddenError
from gpuwarden.model.gpu_settings import GpuSettings
from gpuwarden.model.limits import Limits
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.admission import Admission
from gpuwarden.node.caller import Caller
from gpuwarden.node.cap_reduction import BelowUse, CapReduction
from gpuwarden.node.card import Card
from gpuwarden.node.node import Node
from gpuwarden.node.privacy import find_tenant
from gpuwarden.node.user_limits import check_user_bookings, check_user_change, check_user_limits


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
        check_user_limits(caller, patch, self._services)

        def edit(tenant: Tenant) -> Tenant:
            if caller.role == "user":
                check_user_change(tenant, patch, uuid, self._services)
            override, by_gpu = _overrides(caller, tenant)
            if uuid is not None:
                by_gpu = by_gpu | {uuid: by_gpu.get(uuid, Limits()).patched(patch)}
                return _with_overrides(caller, tenant, override, by_gpu)
            # A value for every GPU replaces the ones that were set card by card.
            unset = Limits(**dict.fromkeys(patch.model_fields_set.intersection(Limits.names)))
            by_gpu = {key: limits.patched(unset) for key, limits in by_gpu.items()}
            return _with_overrides(caller, tenant, override.patched(patch), by_gpu)

        return await self._change(
            caller, name, edit, uuid, below_use, names_cap=patch.memory is not None
        )

    async def drop_override(
        self, caller: Caller, name: str, gpu: str | None, below_use: BelowUse
    ) -> Tenant:
        uuid = self._uuid_of(gpu)

        def edit(tenant: Tenant) -> Tenant:
            if uuid is None:
                return _with_overrides(caller, tenant, Limits(), {})
            override, by_gpu = _overrides(caller, tenant)
            return _with_overrides(caller, tenant, override, by_gpu | {uuid: Limits()})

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
        if caller.role == "user":
            if below_use == "force":
                raise ForbiddenError("only an operator may force a cap; use --drain")
            name = find_tenant(caller, registry, name).id

        def checked_edit(tenant: Tenant) -> Tenant:
            if not caller.may_change(tenant.owner):  # Its owner may have changed during the wait.
                raise ForbiddenError(f"{name!r} is not yours to change")
            if registry.is_protected(tenant):
                raise ConflictError(
                    f"{tenant.name!r} is the root cgroup or holds the agent, and is never limited; "
                    "start the job with `gpuwarden run`"
                )
            changed = edit(tenant)
            if caller.role == "user":
                check_user_bookings(tenant, changed, self._services)
            self._admission.check_tenant(tenant, changed, uuid)
            for card in self._node.cards:
                named = (
                    names_cap and card.identity is not None and uuid in (None, card.identity.uuid)
                )
                if reduction := CapReduction.between(
                    tenant, changed, card, self._services, named=named
                ):
                    if caller.role == "user":
                        _refuse_excusing(reduction)
                    reduction.check(below_use)
                    reductions.append(reduction)
            caller.confirm()
            return changed

        tenant = await registry.change(name, checked_edit)
        for reduction in reductions:
            reduction.apply(below_use)
        self._node.publish_limits(tenant.id)
        override, by_gpu = _overrides(caller, tenant)
        now = by_gpu.get(uuid, Limits()) if uuid else override
        what = "its owner's override" if caller.role == "user" else "override"
        message = f"{what}{f' on {uuid}' if uuid else ''} is now: {now.described()}"
        self._services.events.record(
            "limits_changed", message, tenant, gpu=uuid, caller=caller.name
        )
        await asyncio.gather(*(each.card.catch_up() for each in reductions if each.lacks_a_shim))
        return tenant

    def _uuid_of(self, gpu: str | None) -> str | None:
        return None if gpu is None else self._node.find_card(gpu)[1]


def _refuse_excusing(reduction: CapReduction) -> None:
    """A new cap excuses what is held already, which must not save a user from an overrun."""
    if reduction.old_cap and (reduction.used is None or reduction.used > reduction.old_cap):
        raise ConflictError(
            f"{reduction.tenant.name!r} may be over its cap on GPU {reduction.card.index}; "
            "free some memory first"
        )


def _overrides(caller: Caller, tenant: Tenant) -> tuple[Limits, dict[str, Limits]]:
    """A user's are kept apart from an operator's, which beat them."""
    if caller.role == "user":
        return tenant.owner_override, tenant.owner_gpu_overrides
    return tenant.override, tenant.gpu_overrides


def _with_overrides(
    caller: Caller, tenant: Tenant, override: Limits, by_gpu: dict[str, Limits]
) -> Tenant:
    kept = {uuid: limits for uuid, limits in by_gpu.items() if limits.given()}
    if caller.role == "user":
        return tenant.model_copy(update={"owner_override": override, "owner_gpu_overrides": kept})
    return tenant.model_copy(update={"override": override, "gpu_overrides": kept})
