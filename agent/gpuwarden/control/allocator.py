"""What the scheduler's rule comes to over a second or so, for tenants whose wants are steady.

Reservations go first, then the rest by priority and, within that, by weight. A gate needs no such
figure. It is what `status` shows, what a pause is steered to, and what cheating is judged by.

A person's tenants bid as one, and then divide what they get by the same rule.
"""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from gpuwarden.model.entitlement import Entitlement, Group

FLOOR = 0.01  # LEAST_RESERVATION in the scheduler, which even the lowest priority gets

Key = TypeVar("Key", bound=Hashable)


@dataclass(slots=True)
class Bid:
    entitlement: Entitlement
    wanted: float
    reservation: float = field(init=False)
    need: float = field(init=False)
    owed: float = field(init=False)

    def __post_init__(self) -> None:
        self.reservation = max(self.entitlement.guarantee, min(FLOOR, self.entitlement.most))
        self.need = min(self.wanted, self.entitlement.most)
        self.owed = min(self.reservation, self.need)


def allocate(bids: Mapping[str, Bid]) -> dict[str, float]:
    """What each may use. One that wants less than that has room to grow into."""
    return allocate_by_group(bids)[0]


def allocate_by_group(bids: Mapping[str, Bid]) -> tuple[dict[str, float], dict[Group, float]]:
    """And what each group may use, of those that want more."""
    top: dict[str | Group, Bid] = {}
    groups: dict[Group, dict[str, Bid]] = {}
    for name, bid in bids.items():
        if group := bid.entitlement.group:
            groups.setdefault(group, {})[name] = bid
        else:
            top[name] = bid
    for group, members in groups.items():
        top[group] = Bid(group.entitlement, min(sum(bid.need for bid in members.values()), 1.0))
    targets, spent = {}, {}
    for key, target in _divide(1.0, top).items():
        if not isinstance(key, Group):
            targets[key] = target
            continue
        targets |= _divide(target, groups[key])
        if target < top[key].wanted - FLOOR:
            spent[key] = target
    return targets, spent


def _divide(room: float, bids: Mapping[Key, Bid]) -> dict[Key, float]:
    owed = sum(bid.owed for bid in bids.values())
    if owed > room:
        scale = min(_level(room, ((b.owed, b.reservation) for b in bids.values() if b.owed)), 1)
        return {name: scale * bid.reservation for name, bid in bids.items()}
    spare, targets = room - owed, {}
    for rank in sorted({bid.entitlement.priority.rank for bid in bids.values()}, reverse=True):
        peers = {
            name: (bid, bid.entitlement.weight or 1)
            for name, bid in bids.items()
            if bid.entitlement.priority.rank == rank
        }
        level = _level(spare, ((bid.need - bid.owed, weight) for bid, weight in peers.values()))
        for name, (bid, weight) in peers.items():
            spare -= min(bid.need - bid.owed, level * weight)
            to_others = owed - bid.owed
            most = min(bid.reservation + level * weight, bid.entitlement.most, room - to_others)
            crowding = max((to_others + bid.reservation) / room, 1)
            targets[name] = max(most, bid.reservation / crowding)
    return targets


def _level(room: float, wants: Iterable[tuple[float, float]]) -> float:
    """The amount for each unit of weight at which (amount, weight) pairs use up the room."""
    ordered = sorted(wants, key=lambda want: want[0] / want[1])
    weights = sum(weight for _, weight in ordered)
    for amount, weight in ordered:
        if amount * weights > room * weight:
            return max(room, 0.0) / weights
        room, weights = room - amount, weights - weight
    return math.inf
