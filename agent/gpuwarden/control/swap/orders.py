"""Follows the orders that stand, until NVML shows them met or they have failed."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gpuwarden.control.pid import clamp
from gpuwarden.control.swap.state import (
    EVERY_SLOT,
    FASTEST,
    GIB,
    LEFT_ALONE_FOR,
    ORDER_PATIENCE,
    PINNING_SPEED,
    SHORTEST_RESPITE,
    SLOP,
    SLOWEST,
    Respite,
    State,
)
from gpuwarden.model.record import replace
from gpuwarden.model.swap import Obstacle, Order, Part, PartKey, Scene, resident_of

# A slower failure is held against the tenant, or each of its processes could take as long.
# Coarse blocks are no fault of a sibling's, so for those the tenant is only asked last.
PROMPTLY = 1.0


@dataclass
class Followed:
    speed: float
    stuck: dict[PartKey, tuple[Obstacle, float]]
    respites: dict[PartKey, Respite] = field(default_factory=dict)
    standing: dict[PartKey, Order] = field(default_factory=dict)
    met: dict[PartKey, int] = field(default_factory=dict)
    failed: dict[PartKey, Obstacle] = field(default_factory=dict)


def _part(scene: Scene, key: PartKey) -> Part | None:
    party = scene.parties.get(key[0])
    claim = party.claims.get(key[1]) if party else None
    return claim.parts.get(key[2]) if claim else None


def _to_spare(scene: Scene, key: PartKey) -> int:
    """What its tenant holds beyond its request, as far as swap_space has room for it.

    By the shims' count, since NVML may still show what has just left.
    """
    party = scene.parties[key[0]]
    claim = party.claims[key[1]]
    held = claim.unslotted + sum(part.claimed for part in claim.parts.values())
    claims = (each for other in scene.parties.values() for each in other.claims.values())
    space = scene.swap_space - sum(part.swapped for each in claims for part in each.parts.values())
    return max(min(held if party.suspended else held - claim.request, space), 0)


def _respites(state: State, scene: Scene) -> dict[PartKey, Respite]:
    """What has come back can leave again, and so can all of a suspended tenant."""
    return {
        key: respite
        for key, respite in state.respites.items()
        if (part := _part(scene, key))
        and part.swapped >= respite.swapped
        and not scene.parties[key[0]].suspended
        and scene.now < respite.began + respite.seconds + LEFT_ALONE_FOR
    }


def _next_respite(last: Respite | None, swapped: int, to_spare: int, now: float) -> Respite:
    if last is None:
        return Respite(swapped, to_spare, now, 0.0)
    seconds = clamp(2 * last.seconds, SHORTEST_RESPITE, LEFT_ALONE_FOR)
    return Respite(swapped, max(to_spare, last.to_spare), now, seconds)


def _is_still_coarse(state: State, scene: Scene, key: PartKey, respite: Respite | None) -> bool:
    """Its blocks were too large only for what its tenant could spare when it was asked."""
    if (part := _part(scene, key)) is None:
        return False
    to_spare = _to_spare(scene, key)
    if respite and scene.now < respite.began + respite.seconds and to_spare <= respite.to_spare:
        return True
    # An answer that is still posted would be taken for its answer to a new order.
    return bool(part.obstacle) or to_spare <= state.lowest[key]


def lowest(
    state: State, scene: Scene, followed: Followed, orders: Iterable[PartKey]
) -> dict[PartKey, int]:
    """`State.lowest`, for the next step."""
    result = {key: _to_spare(scene, key) for key in orders}
    coarse = (key for key, (why, _) in followed.stuck.items() if why is Obstacle.TOO_COARSE)
    for key in (*followed.standing, *coarse):
        result[key] = min(_to_spare(scene, key), state.lowest[key])
    return result


def _with_growth(scene: Scene, key: PartKey, order: Order) -> Order:
    """It may allocate before it sees its order. Its word for that counts as far as it had room."""
    claim = scene.parties[key[0]].claims[key[1]]
    part = claim.parts[key[2]]
    others = (each for slot, each in claim.parts.items() if slot != key[2])
    room = order.room - claim.unslotted - sum(map(resident_of, others))
    peak = max(min(part.claimed + part.swapped - order.swapped_before, room), part.shown)
    return replace(order, resident_before=peak) if peak > order.resident_before else order


def follow(state: State, scene: Scene) -> Followed:
    now, respites = scene.now, _respites(state, scene)
    stuck = {
        key: (why, until)
        for key, (why, until) in state.stuck.items()
        if now < until
        and (
            why is not Obstacle.TOO_COARSE or _is_still_coarse(state, scene, key, respites.get(key))
        )
    }
    result = Followed(state.speed, stuck, respites)
    for key, order in state.orders.items():
        # With no readings an order is void, and could not be seen to be met.
        if (part := _part(scene, key)) is None or key[1] in scene.unread:
            continue
        order = _with_growth(scene, key, order)
        moved = clamp(part.swapped - order.swapped_before, 0, order.size)
        halfway = order.down_to + order.size // 2
        has_left = part.shown <= min(halfway, part.claimed + SLOP)
        # Its blocks did not add up, or it has freed some. The rest is a matter for another order.
        did_its_best = part.obstacle is Obstacle.TOO_COARSE and part.claimed <= halfway
        touched = part.host if part.leaving else order.touched
        due = min(order.moved_at + order.size / PINNING_SPEED, order.began + order.size / SLOWEST)
        if has_left and (part.swapped >= order.least or not part.movable or did_its_best):
            result.met[key] = max(part.swapped - order.swapped_before, 0)
            respites.pop(key, None)
            copied = min(part.swapped, order.most) - order.swapped_before
            if copied >= GIB and now > order.began:
                speed = clamp(copied / (now - order.began), SLOWEST, FASTEST)
                result.speed = 2 / (1 / result.speed + 1 / speed)
        elif (part.obstacle and not did_its_best) or now > due + ORDER_PATIENCE:
            result.failed[key] = part.obstacle or Obstacle.SILENT
            if part.obstacle is Obstacle.TOO_COARSE:
                last = respites.get(key)
                respites[key] = _next_respite(last, part.swapped, _to_spare(scene, key), now)
            is_its_own = part.obstacle is Obstacle.TOO_COARSE or now - order.began < PROMPTLY
            slot = key[2] if is_its_own else EVERY_SLOT
            stuck[key[0], key[1], slot] = result.failed[key], now + LEFT_ALONE_FOR
        elif (headway := int(moved) + bool(part.leaving)) > order.headway:
            result.standing[key] = replace(order, headway=headway, moved_at=now, touched=touched)
        else:
            result.standing[key] = order
    return result
