"""What goes into handing out the cards' memory, and what comes of it. Sizes are bytes."""

from collections.abc import Mapping
from dataclasses import field
from enum import StrEnum

from gpuwarden.model.entitlement import Entitlement
from gpuwarden.model.record import record

# For what no account sees: code that is being loaded, rounding, and the driver's own tables.
CARD_MARGIN = 256 << 20

SWAP_SPACE, HOST = "swap_space", "the host"
"""Two of the pools that host pages come from. Each cgroup with a memory limit is another."""

Seat = tuple[str, int]
"""A tenant's id, and a GPU's index."""
PartKey = tuple[str, int, int]
"""Those, and the number of a process slot."""


class Obstacle(StrEnum):
    """Why a process has not swapped out. The first five are the contract's, in its order."""

    STAYS_BUSY = "its work did not end in time, or it is capturing a graph"
    SHARES_DEVICES = "a network card or a video engine may reach its memory"
    NO_HOST_PAGES = "it could not get host pages"
    TOO_COARSE = "its blocks are larger than what it may swap out"
    DRIVER_FAILED = "the driver failed"
    SILENT = "it did not do so in time, and may be stopped or hung"


@record
class Part:
    """One process on one GPU. All but `shown` and `pools` is its own word."""

    claimed: int = 0  # on the card, as its shim counts against room
    shown: int = 0  # by NVML, at the last reading
    movable: int = 0
    arriving: int = 0  # the part of `claimed` that calls are taking now
    swapped: int = 0
    leaving: int = 0
    host: int = 0
    wanted: int = 0
    waking: bool = False
    obstacle: Obstacle | None = None
    pools: tuple[str, ...] = ()  # the cgroups that would pay for its host pages


def resident_of(part: Part) -> int:
    return max(part.claimed, part.shown)


@record
class Claim:
    """One tenant on one GPU."""

    parts: Mapping[int, Part] = field(default_factory=dict)  # by slot
    unslotted: int = 0
    cap: int | None = None
    request: int = 0
    swap: bool = False
    entitlement: Entitlement = field(default_factory=Entitlement)
    restore_to: int = 0  # the room that it needs for a restore from the driver's checkpoint


@record
class Party:
    """One tenant, with a claim on each brokered card that it is on or asks for."""

    claims: Mapping[int, Claim]
    uses: int = 0  # changes while it makes calls
    on_gpu: bool = False  # NVML has just seen its work
    suspended: bool = False
    parked: bool = False  # by on_idle: it leaves though nobody asks, and may come back at any time


@record
class Scene:
    """The slots must have been read after the last ruling was written."""

    now: float
    capacity: Mapping[int, int]  # of each brokered card
    parties: Mapping[str, Party]
    swap_space: int
    pools: Mapping[str, int]  # what the host and each cgroup have free beyond their margins
    gathering: bool = False  # some shims have yet to call a new agent
    unread: frozenset[int] = frozenset()  # cards on which shims take the agent to be away


@record
class Order:
    least: int
    most: int
    began: float
    swapped_before: int
    resident_before: int
    moved_at: float  # when it last made headway
    touched: int = 0  # the host pages that its pools are known to have paid for
    headway: int = 0
    room: int = 0  # its tenant's, until the order was written

    @property
    def size(self) -> int:
        return self.least - self.swapped_before

    @property
    def down_to(self) -> int:
        return self.resident_before - self.size


class Wait(StrEnum):
    """What a tenant waits for."""

    NEIGHBOURS = "neighbours to swap out"
    TURN = "its turn"
    ROOM = "room that no swap can make"
    RESUME = "a resume"


@record
class Ruling:
    room: Mapping[Seat, int] = field(default_factory=dict)
    attainable: Mapping[Seat, int] = field(default_factory=dict)
    vacant: Mapping[int, int] = field(default_factory=dict)  # attainable with no claim on a card
    orders: Mapping[PartKey, Order] = field(default_factory=dict)
    keep: Mapping[PartKey, int] = field(default_factory=dict)
    waits: Mapping[str, Wait] = field(default_factory=dict)
    # What stands between a waiting tenant and its room: a pool, or a neighbour's request.
    short_pool: Mapping[Seat, str] = field(default_factory=dict)
    short_request: Mapping[Seat, str] = field(default_factory=dict)
    swapped_out: Mapping[PartKey, int] = field(default_factory=dict)  # orders just met
    failed: Mapping[PartKey, Obstacle] = field(default_factory=dict)  # and just given up
    host_bytes: int = 0
    again: bool = False  # room was lowered for someone who waits, and is free once slots are read
