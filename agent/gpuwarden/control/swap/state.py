"""What the broker remembers from one step to the next, and the times that it keeps to."""

import math
from collections.abc import Mapping
from dataclasses import field

from gpuwarden.model.record import record
from gpuwarden.model.swap import Obstacle, Order, PartKey, Seat

GIB = 1 << 30
# Over two of a shim's heartbeats. It grows for a tenant whose gaps are taken for idleness.
IDLE_AFTER, LONGEST_IDLE_AFTER, BACK_AT_ONCE = 0.5, 8.0, 1.0
# A shim waits 4 s for its queued work, and must then get its host pages, at this speed or more.
ORDER_PATIENCE, PINNING_SPEED = 6.0, 8.0 * GIB
# Memory that a tenant says it holds must show in NVML within this time.
PROVEN_WITHIN = 5.0
# NVML's figure may differ from a shim's by this much without being out of date.
SLOP = 64 << 20
LEFT_ALONE_FOR = 30.0
# Longer than a refusal takes. It doubles, since each order stops a process and drains its work.
SHORTEST_RESPITE = 2.0
GRANT_PATIENCE = 5.0
# It doubles each time, since a tenant that was stopped while it waited goes on asking.
UNHEEDED_FOR, LONGEST_UNHEEDED = 10.0, 80.0
# In bytes a second. A liar can teach nothing beyond these.
SLOWEST, FIRST_SPEED, FASTEST = 2.0 * GIB, 12.0 * GIB, 64.0 * GIB
# Swapping twice within this time is swapping often.
OFTEN = 120.0
# In place of a slot's number.
EVERY_SLOT = -1


@record
class Grant:
    """Room that is held for a tenant until it has taken it."""

    room: Mapping[int, int]
    until: float
    resident: int  # on all cards, when it was given


@record
class Respite:
    """After a process was too coarse for an order, it is spared the next for a while."""

    swapped: int  # then
    to_spare: int  # the most that its tenant has had at such a failure; more ends the respite
    began: float
    seconds: float


@record
class Account:
    uses: int = 0
    used_at: float = -math.inf
    idle_after: float = IDLE_AFTER
    waiting_since: float = math.inf
    has_evicted: bool = False  # during this wait
    turn_began: float = -math.inf
    served_at: float = -math.inf  # when it was last in its turn while somebody waited
    grant: Grant | None = None
    unheeded_until: float = -math.inf  # it left a grant untaken, so nobody moves for it
    unheeded_for: float = UNHEEDED_FOR
    left_idle: bool = False
    left_at: float = -math.inf
    left_before: float = -math.inf
    left_with: int = 0  # the most that it had out of one card, when it last left
    returned_at: float = -math.inf  # when it was first given room after it left
    returns_until: float = -math.inf
    host_bound: int = 0  # the most host pages that its orders can account for

    def is_idle(self, now: float) -> bool:
        return now - self.used_at >= self.idle_after


@record
class State:
    accounts: Mapping[str, Account] = field(default_factory=dict)
    room: Mapping[Seat, int] = field(default_factory=dict)
    room_before: Mapping[Seat, int] = field(default_factory=dict)
    orders: Mapping[PartKey, Order] = field(default_factory=dict)
    stuck: Mapping[PartKey, tuple[Obstacle, float]] = field(default_factory=dict)  # and until when
    # For each that has an order or was too coarse for one, the least that its tenant has had
    # to spare since that order.
    lowest: Mapping[PartKey, int] = field(default_factory=dict)
    respites: Mapping[PartKey, Respite] = field(default_factory=dict)
    unproven: Mapping[Seat, tuple[int, float]] = field(default_factory=dict)  # and since when
    speed: float = FIRST_SPEED
    # The most that was attainable lately, and since when it has been less.
    lately: Mapping[Seat, tuple[int, float]] = field(default_factory=dict)
