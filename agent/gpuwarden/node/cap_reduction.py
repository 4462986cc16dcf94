"""A change of limits that tightens a tenant's memory on one GPU, perhaps to below its use."""

from dataclasses import dataclass
from typing import Literal

from gpuwarden.discovery.operator_limits import OperatorLimits
from gpuwarden.errors import ConflictError
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.card import Card
from gpuwarden.node.services import Services
from gpuwarden.text import mebibytes

BelowUse = Literal["refuse", "drain", "force"]
"""What to do about a new memory cap that is below current use."""

FORCE = '--force ("force": true)'
DRAIN = '--drain ("drain": true)'


@dataclass(frozen=True)
class CapReduction:
    card: Card
    tenant: Tenant
    old_cap: int | None
    cap: int
    used: int | None
    tightens: bool  # as against naming the cap that it already has
    lacks_a_shim: bool  # in some process, which then only the agent can hold to the cap

    @classmethod
    def between(
        cls,
        old: Tenant,
        new: Tenant,
        card: Card,
        services: Services,
        *,
        named: bool = False,
        operator: OperatorLimits | None = None,
    ) -> "CapReduction | None":
        if card.identity is None:
            return None
        before = services.registry.limits_if(old, card.identity.uuid)
        after = services.registry.limits_if(new, card.identity.uuid, operator)
        old_cap, cap = (limits.memory_cap(card.memory_for(old.id)) for limits in (before, after))
        if cap is None:
            return None
        newly_fatal = before.on_overrun == "warn" and after.on_overrun != "warn"
        tightens = old_cap is None or cap < old_cap or newly_fatal
        if not (tightens or named):
            return None
        held = [holder for holder in card.holders.get(old.id, []) if not holder.untouchable]
        used = card.memory_accounts.memory_of(old.id, held, after)
        bare = not all(services.shim_server.has_shim(h.process, old.id) for h in held)
        return cls(
            card,
            old,
            old_cap,
            cap,
            None if card.reading.processes is None else used,
            tightens,
            bare,
        )

    def check(self, below_use: BelowUse) -> None:
        if below_use != "refuse" or not self.tightens or self._fits():
            return
        gpu, cap = f"GPU {self.card.index}", mebibytes(self.cap)
        if self.used is None:
            raise ConflictError(
                f"memory use on {gpu} cannot be read, so a cap of {cap} may be below it; "
                f"use {DRAIN} or {FORCE} to accept that"
            )
        raise ConflictError(
            f"{self.tenant.name!r} holds {mebibytes(self.used)} on {gpu}, more than a cap of "
            f"{cap}; use {DRAIN} to let it keep that but take no more, "
            f"or {FORCE} to treat that as an overrun"
        )

    def apply(self, below_use: BelowUse) -> None:
        """Once the change has been made."""
        if guard := self.card.guard:
            if self.tightens:
                guard.watch.expect_change(self.tenant.id, self.old_cap)
            if below_use == "force" and not self._fits():
                guard.watch.evict(self.tenant.id)
            elif below_use == "drain":
                guard.watch.spare(self.tenant.id)

    def _fits(self) -> bool:
        return self.used is not None and self.used <= self.cap
