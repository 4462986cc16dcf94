"""Turns the cards' running totals into what each tenant has had since the last look."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from gpuwarden.model.swap import Wait
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.card import Card
from gpuwarden.node.node import Node
from gpuwarden.node.totals import TenantTotals
from gpuwarden.node.usage.amounts import CARDS, Account, Amounts
from gpuwarden.node.usage.bookings import Booked, Bookings

GIB = 1 << 30
IDLE_AFTER = 60.0
SAMPLED_WITHIN = 1.5  # of any work, on the slowest card
# A new agent's first sample is of the time before it began, and until the shims have called it
# each sample goes whole to one tenant. So for this long, what those already here use is unknown.
SETTLING = 0.6
STALE_AFTER = 2.0  # A card's reading that is older tells nothing about now.


@dataclass(slots=True)
class _Stay:
    """One tenant on one card."""

    tenant: Tenant
    account: Account
    totals: TenantTotals | None = None
    gpu_seconds: float = 0.0
    throttled_seconds: float = 0.0
    is_new: bool = True
    quiet_for: float = 0.0
    quiet_held: float = 0.0  # what turns out to be idle, if the quiet lasts

    def spent(self, totals: TenantTotals | None) -> tuple[float, float]:
        """Seconds on the GPU and held back, since the last call."""
        if totals is None:
            return 0.0, 0.0
        if totals is not self.totals:
            self.totals, self.gpu_seconds, self.throttled_seconds = totals, 0.0, 0.0
        used, self.gpu_seconds = totals.gpu_seconds - self.gpu_seconds, totals.gpu_seconds
        throttled = totals.throttled_seconds - self.throttled_seconds
        self.throttled_seconds = totals.throttled_seconds
        return used, throttled

    def held_idle(self, held: float, seconds: float, *, is_quiet: bool) -> float:
        if not is_quiet:
            self.quiet_for = self.quiet_held = 0.0
            return 0.0
        self.quiet_for += seconds
        self.quiet_held += held
        if self.quiet_for < IDLE_AFTER:
            return 0.0
        idle, self.quiet_held = self.quiet_held, 0.0
        return idle


@dataclass
class Energy:
    """What a card has drawn, until a sample shows who worked meanwhile."""

    joules: float = 0.0
    seconds: float = 0.0

    def divide(self, watts: float, tenants: list[Amounts], card: Amounts) -> None:
        """By GPU time. What a card draws while nobody works on it is its own."""
        self.joules += watts * card.present
        self.seconds += card.present
        if used := sum(each.used for each in tenants):
            for each in tenants:
                each.energy = self.joules * each.used / used
        elif self.seconds > SAMPLED_WITHIN:
            card.energy = self.joules
        else:
            return
        self.joules = self.seconds = 0.0


@dataclass
class _CardMeter:
    energy: Energy = field(default_factory=Energy)
    stays: dict[str, _Stay] = field(default_factory=dict)
    booked: Booked = field(default_factory=Booked)


def _card_amounts(
    tenants: list[Amounts], seconds: float, watts: float | None, energy: Energy
) -> Amounts:
    """A card's own account holds the time for which it was seen, and its idle draw."""
    is_blind = any(each.unknown for each in tenants) and not any(each.used for each in tenants)
    own = Amounts(present=seconds, unknown=seconds * is_blind)
    if watts is None or is_blind:
        own.energy_unknown = seconds
        for each in tenants:
            each.energy_unknown = each.present
    else:
        energy.divide(watts, tenants, own)
    return own


class Meter:
    def __init__(self, node: Node) -> None:
        self._node, self._services = node, node.services
        self._meters = [_CardMeter() for _ in node.cards]
        self._bookings = Bookings(node.services)
        self._inherited = {tenant_id for card in node.cards for tenant_id in card.last_seen}
        self._looked_for = 0.0

    def look(self, now: float, seconds: float, *, seen: bool) -> Iterator[tuple[Account, Amounts]]:
        """The last `seconds` were not `seen` if the agent itself stood still."""
        booked = self._bookings.by_card()
        waiting: set[str] = set()
        for card, meter in zip(self._node.cards, self._meters, strict=True):
            if card.identity:
                meter.booked = booked.get(card.identity.uuid) or Booked()
                is_read = card.reading.processes is not None
                is_seen = seen and is_read and now - card.reading.taken_at < STALE_AFTER
                yield from self._on_card(card, card.identity.uuid, meter, seconds, is_seen, waiting)
        self._looked_for += seconds
        if self._looked_for >= SETTLING:
            self._inherited.clear()

    def _stays_on(self, card: Card, uuid: str, meter: _CardMeter) -> dict[str, _Stay]:
        """Totals outlast their tenant, so even one that came and went between looks is here."""
        known, totals, stays = self._services.registry.tenants, card.totals.by_tenant, {}
        for tenant_id in totals.keys() | card.last_seen.keys() | meter.booked.tenants.keys():
            stay, total = meter.stays.get(tenant_id), totals.get(tenant_id)
            tenant = known.get(tenant_id) or (total and total.tenant) or (stay and stay.tenant)
            if not tenant:
                continue
            if stay is None:
                stay = _Stay(tenant, Account.of(tenant, uuid))
            elif stay.tenant is not tenant:
                stay.tenant, stay.account = tenant, Account.of(tenant, uuid)
            stays[tenant_id] = stay
        return stays

    def _on_card(
        self,
        card: Card,
        uuid: str,
        meter: _CardMeter,
        seconds: float,
        is_seen: bool,
        waiting: set[str],
    ) -> Iterator[tuple[Account, Amounts]]:
        meter.stays = self._stays_on(card, uuid, meter)
        watts = card.vitals.power_watts if is_seen else None
        found = []
        for tenant_id, stay in meter.stays.items():
            used, throttled = stay.spent(card.totals.by_tenant.get(tenant_id))
            is_here = tenant_id in card.last_seen or tenant_id in meter.booked.tenants
            if not (is_here or used):
                continue
            span = seconds if is_here else 0.0
            is_settled = tenant_id not in self._inherited
            if is_seen and is_settled:
                amounts = self._seen(card, stay, span, is_at_work=bool(used or throttled))
                amounts.booked = meter.booked.tenants.get(tenant_id, 0.0) * span
                amounts.energy_unknown = amounts.unknown
                if tenant_id in waiting:  # It waits once, however many cards it is on.
                    amounts.memory_wait = 0.0
                elif amounts.memory_wait:
                    waiting.add(tenant_id)
            else:
                amounts = Amounts.unseen(span)
                stay.held_idle(0.0, span, is_quiet=False)
            amounts.used = used * meter.booked.sizes.get(tenant_id, 1.0) if is_settled else 0.0
            stay.is_new = False
            found.append((stay.account, amounts))
        if is_seen:
            own = _card_amounts([amounts for _, amounts in found], seconds, watts, meter.energy)
            yield Account(CARDS, gpu=uuid), own
        yield from found
        for account, part in meter.booked.pods.items():
            seen = Amounts(present=seconds, booked=part * seconds)
            yield account, seen if is_seen else Amounts.unseen(seconds)

    def _seen(self, card: Card, stay: _Stay, seconds: float, *, is_at_work: bool) -> Amounts:
        tenant_id, amounts = stay.tenant.id, Amounts(present=seconds)
        for holder in card.last_seen.get(tenant_id, ()):
            if holder.memory is None:
                amounts.memory_unknown = seconds
            else:
                amounts.held += holder.memory / GIB * seconds
        decision = card.plan.decisions.get(tenant_id)
        # A newcomer has no figure yet, but its first sample will cover this time.
        if decision and decision.usage is None and not (stay.is_new or is_at_work):
            amounts.unknown = seconds
        wait = card.broker.waits_for(tenant_id)
        if wait and wait is not Wait.RESUME:
            amounts.memory_wait = seconds
        is_stopped = wait or self._node.suspender.is_suspended(tenant_id)
        is_quiet = not (is_at_work or is_stopped or amounts.unknown)
        amounts.held_idle = stay.held_idle(amounts.held, seconds, is_quiet=is_quiet)
        return amounts
