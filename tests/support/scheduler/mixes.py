"""Seeded mixes of tenants, and what the allocator says that each is due."""

import random

from gpuwarden.control.allocator import Bid, allocate
from gpuwarden.model.entitlement import Entitlement, Policy, Priority
from scheduler.virtual_card import MS, NORMAL, Tenant


def busy_mix(seed: int, *, priorities: bool = True) -> list[Tenant]:
    """Two to five tenants that always have work, with reservations that fit."""
    rng, room, tenants = random.Random(seed), 95, []
    for _ in range(rng.randint(2, 5)):
        share = rng.choice([0, rng.randint(0, room), rng.randint(0, room // 2)])
        room -= share
        limit = rng.choice([100, 100, max(share, 2), rng.randint(max(share, 2), 100)])
        tenant = Tenant(
            share / 100,
            limit / 100,
            weight=rng.choice([1, 1, 2, 5]),
            priority=rng.randrange(3) if priorities else NORMAL,
            batch=rng.choice([0.3, 1, 1, 4]) * MS,
            runs_ahead=rng.random() < 0.5,
        )
        tenants.append(tenant)
    return tenants


def allotted(tenants: list[Tenant]) -> list[float]:
    bids = {str(place): Bid(_entitlement(t), t.wanted) for place, t in enumerate(tenants)}
    targets = allocate(bids)
    return [min(targets[name], bid.wanted) for name, bid in bids.items()]


def _entitlement(tenant: Tenant) -> Entitlement:
    priority = list(Priority)[tenant.priority]
    share = tenant.reservation or None
    return Entitlement(share, Policy.ELASTIC, tenant.weight, tenant.limit, priority)
