"""How one tenant stands on one GPU: what both the API's views and the metrics are made from."""

from gpuwarden.model.entitlement import Policy
from gpuwarden.model.limits import EffectiveLimits
from gpuwarden.model.plan import Decision, Mode
from gpuwarden.model.record import replace
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.card import Card
from gpuwarden.node.reasons import reasons_for
from gpuwarden.node.services import Services
from gpuwarden.node.swap.views import TenantSwap


def _percent(fraction: float | None) -> float | None:
    return None if fraction is None else round(fraction * 100, 1)


def _output(decision: Decision) -> float | None:
    """The part of the time for which it is let run, with the PID's correction."""
    if decision.pause:
        return decision.pause.duty
    return decision.target and min(decision.target / decision.scales[0], 1.0)


class Standing:
    """For a tenant in the card's `last_seen`. It is of this instant, so await nothing with it."""

    def __init__(self, tenant: Tenant, card: Card, uuid: str, services: Services) -> None:
        self._tenant, self._card, self._uuid, self._services = tenant, card, uuid, services
        name, held = tenant.id, card.last_seen[tenant.id]
        self.limits: EffectiveLimits = services.registry.limits(name, uuid)
        entitlement = services.sharing.entitlement(name, uuid)
        self.policy = entitlement.policy
        share = None if self.policy is Policy.OFF else entitlement.share
        self.managed = [card.memory_accounts.managed(name, holder.process) for holder in held]
        self.used: int | None = None
        self.swap: TenantSwap | None = None
        decision = card.plan.decisions.get(name)
        self.is_read = decision is not None
        if decision:
            self.used = self.limits.charged([holder.charged for holder in held], self.managed)
            self.swap = card.broker.tenant_view(name, card.index)
        else:
            held = [replace(holder, memory=None) for holder in held]
            gated = any(services.shim_server.is_gated(holder.process, name) for holder in held)
            target = share if gated else None
            decision = Decision(Mode.GATE if target else Mode.NONE, usage=None, target=target)
        self.held, self.decision = held, decision
        whole = card.memory_for(name)
        cap = self.limits.memory_cap(whole)
        self.cap = min(cap, whole) if cap and whole and card.instances is not None else cap
        self.free = None if self.cap is None or self.used is None else max(self.cap - self.used, 0)
        # In percent.
        self.usage, self.target = _percent(decision.usage), _percent(decision.target)
        self.guarantee, self.output = _percent(share), _percent(_output(decision))

    def reason(self) -> str:
        if not self.is_read:
            return "unknown: the GPU cannot be read, so nothing is paused or killed"
        place = self._tenant, self._card, self._uuid
        return "; ".join(reasons_for(*place, self.decision, self.used, self.swap, self._services))
