"""What the scheduler's rule comes to over a second or so, for tenants whose wants are steady.

Reservations go first, then the rest by priority and, within that, by weight. A gate needs no such
figure. It is what `status` shows, what a pause is steered to, and what cheating is judged by.
"""

import math
from collections.abc import Iterable, Mapping

from gpuwarden.model.entitlement import Entitlement
from gpuwarden.model.record import record

FLOOR = 0.01  # LEAST_RESERVATION in the scheduler, which even the lowest priority gets


@record
class Bid:
    entitlement: Entitlement
    wanted: float

    @property
    def reservation(self) -> float:
        return max(self.entitlement.guarantee, min(FLOOR, self.entitlement.most))

    @property
    def need(self) -> float:
        return min(self.wanted, self.entitlement.most)

    @property
    def owed(self) -> float:
        return min(self.reservation, self.need)


def allocate(bids: Mapping[str, Bid]) -> dict[str, float]:
    """What each may use. One that wants less than that has room to grow into."""
    owed = sum(bid.owed for bid in bids.values())
    if owed > 1:
        scale = min(_level(1, ((b.owed, b.reservation) for b in bids.values() if b.owed)), 1)
        return {name: scale * bid.reservation for name, bid in bids.items()}
    spare, targets = 1 - owed, {}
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
            most = min(bid.reservation + level * weight, bid.entitlement.most, 1 - to_others)
            targets[name] = max(most, bid.reservation / max(to_others + bid.reservation, 1))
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
