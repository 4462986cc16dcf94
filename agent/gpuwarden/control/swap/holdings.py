"""What each tenant is believed to hold, and how much of that the host could take."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from gpuwarden.control.swap.orders import Followed
from gpuwarden.control.swap.state import EVERY_SLOT, PROVEN_WITHIN, SLOP, State
from gpuwarden.model.swap import (
    HOST,
    SWAP_SPACE,
    Claim,
    Order,
    Part,
    PartKey,
    Scene,
    Seat,
    resident_of,
)


@dataclass(frozen=True, slots=True)
class Holding:
    """One tenant on one GPU."""

    claim: Claim
    resident: int
    shown: int
    unproven: tuple[int, float] | None  # a figure that NVML has yet to show, and since when
    swapped: int
    wanted: int
    request: int
    movable: Mapping[PartKey, int]  # of each process that may be given an order
    in_transit: int  # resident, and neither movable yet nor there to stay

    @property
    def floor(self) -> int:
        return max(self.resident, self.request)

    @property
    def size(self) -> int:
        """What a turn of its may have to move."""
        return sum(self.movable.values()) + self.in_transit + self.swapped

    @property
    def unclaimed(self) -> int:
        """What NVML shows, and no shim answers for."""
        return max(self.resident - sum(part.claimed for part in self.claim.parts.values()), 0)

    @property
    def above_request(self) -> int:
        return max(self.resident - self.request, 0)

    @property
    def surplus(self) -> int:
        """Above its request by its shims' count, since NVML may still show what has just left."""
        return max(self.above_request - max(self.unclaimed - self.claim.unslotted, 0), 0)


def holding_of(seat: Seat, state: State, scene: Scene, followed: Followed) -> Holding:
    party = scene.parties[seat[0]]
    claim = party.claims[seat[1]]
    parts, most = claim.parts.values(), min(claim.cap or 1 << 62, scene.capacity[seat[1]])
    shown = claim.unslotted + sum(part.shown for part in parts)
    # Its own word counts only as far as it was given room.
    allowed = max(shown, state.room.get(seat, 0), state.room_before.get(seat, 0))
    said = claim.unslotted + sum(map(resident_of, parts))
    resident, unproven = min(said, allowed), state.unproven.get(seat)
    if said <= shown + SLOP:
        unproven = None
    elif unproven is None or unproven[0] <= shown + SLOP:
        unproven = said, scene.now
    elif scene.now - unproven[1] > PROVEN_WITHIN:
        resident = shown
    may_move = (claim.swap or party.suspended) and (*seat, EVERY_SLOT) not in followed.stuck
    movable, in_transit = {}, 0
    for slot, part in claim.parts.items():
        if may_move and (key := (*seat, slot)) not in followed.stuck:
            movable[key] = min(part.movable, part.claimed, resident)
            in_transit += part.arriving
            if key in followed.standing:
                in_transit += resident_of(part) - part.claimed
    # Until it is proven, neighbours wait for it, and are not refused.
    in_transit = max(in_transit, resident - shown - sum(movable.values()))
    return Holding(
        claim,
        resident,
        shown,
        unproven,
        swapped=min(sum(part.swapped for part in parts), scene.capacity[seat[1]]),
        wanted=min(sum(part.wanted for part in parts), most),
        request=0 if party.suspended else min(claim.request, most),
        movable=movable,
        in_transit=min(in_transit, resident),
    )


class Budget:
    """What is left in each pool of host pages."""

    def __init__(self, free: Mapping[str, int]) -> None:
        self.free = dict(free)
        self.short: str | None = None  # the last pool that had too little

    def take(self, part: Part, size: int, promised: int = 0) -> int:
        """How much more of `size` it can swap, once it has swapped `promised`."""
        spare = max(part.host - max(part.swapped, promised), 0)
        pools = (SWAP_SPACE, HOST, *part.pools)
        tightest = min(pools, key=lambda pool: self.free.get(pool, 0))
        if (most := spare + max(self.free.get(tightest, 0), 0)) < size:
            size, self.short = most, tightest
        for pool in pools:
            self.free[pool] = self.free.get(pool, 0) - max(size - spare, 0)
        return size


def could_leave(holdings: Iterable[Holding], budget: Budget) -> int:
    total = 0
    for holding in holdings:
        leaving = min(holding.in_transit, holding.above_request)
        left = most = min(holding.above_request - leaving, holding.surplus)
        for key, size in holding.movable.items():
            left -= budget.take(holding.claim.parts[key[2]], min(size, left))
        total += leaving + most - left
    return total


def still_to_leave(part: Part, order: Order) -> int:
    return min(max(resident_of(part) - order.down_to, 0), order.size)


def on_its_way(part: Part, order: Order) -> int:
    """What has its host pages, and so will be free in a moment."""
    begun = min(part.leaving + max(part.swapped - order.swapped_before, 0), order.size)
    return max(still_to_leave(part, order) - (order.size - begun), 0)
