"""Who comes next, who leaves first, and for how long each stays.

People take turns, and each one's tenants take that person's turns between them.
"""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import TypeVar

from gpuwarden.control.swap.holdings import Holding
from gpuwarden.model.entitlement import Entitlement

Key = TypeVar("Key")

HEAD_START = 5.0  # in the queue, for each step of priority
SHORTEST_TURN, TURN_TO_MOVE = 2.0, 10
# A turn is at most so many times a peer's, whatever the shares. Each priority doubles it.
MOST_STRETCH, SMALLEST_SHARE = 10, 0.01


def by_person(tenants: Mapping[str, Entitlement]) -> dict[int | str, dict[str, Entitlement]]:
    """By uid. A tenant with no budget stands alone, under its own name."""
    people: dict[int | str, dict[str, Entitlement]] = {}
    for name, each in tenants.items():
        people.setdefault(each.group.uid if each.group else name, {})[name] = each
    return people


def place(entitlement: Entitlement, since: float, owner_served_at: float) -> tuple[float, float]:
    """Once one of a person's tenants is served, the rest go behind the other people who wait."""
    among_people = max(since, owner_served_at) - HEAD_START * entitlement.top.priority.rank
    return among_people, since - HEAD_START * entitlement.priority.rank


def leaving_order(tenants: Mapping[str, Entitlement], longest_idle: Sequence[str]) -> list[str]:
    """A tenant's own priority only lets it change places with another of its owner's."""
    order = sorted(longest_idle, key=lambda name: tenants[name].top.priority.rank)
    instead: dict[str, str] = {}
    for own in by_person({name: tenants[name] for name in order}).values():
        instead.update(zip(own, sorted(own, key=lambda n: tenants[n].priority.rank), strict=True))
    return [instead[name] for name in order]


def largest_move(on_card: Mapping[str, Holding], rivals: Mapping[str, int], capacity: int) -> int:
    """The most that leaves when a turn ends, which is what does not fit.

    Coarse blocks make it more, so each rival comes with what it last had to move.
    """
    wanted = sum(
        max(each.resident + each.swapped + each.wanted, each.request)
        if name in rivals
        else max(each.resident - sum(each.movable.values()), each.request)
        for name, each in on_card.items()
    )
    moves = (min(max(wanted - capacity, last), on_card[name].size) for name, last in rivals.items())
    return max(moves, default=0)


def lengths(contenders: Mapping[str, Entitlement], move_seconds: float) -> dict[str, float]:
    """Every turn is long enough for a move of that length, out and back."""
    people = by_person(contenders)
    tops = _stretches({key: each.top for key, own in people.items() for each in own.values()})
    parts: dict[str, float] = {}
    for key, own in people.items():
        stretches = _stretches(own)
        mean = fmean(stretches.values())
        parts |= {name: tops[key] * each / mean for name, each in stretches.items()}
    shortest = max(SHORTEST_TURN, TURN_TO_MOVE * 2 * move_seconds)
    least = min(parts.values(), default=1)
    return {name: shortest * part / least for name, part in parts.items()}


def _stretches(peers: Mapping[Key, Entitlement]) -> dict[Key, float]:
    rest = 1 - sum(each.guarantee for each in peers.values())
    weights = sum(each.weight or 1 for each in peers.values() if not each.guarantee)
    shares = {
        key: max(each.guarantee or rest * (each.weight or 1) / weights, SMALLEST_SHARE)
        * 2.0**each.priority.rank
        for key, each in peers.items()
    }
    least = min(shares.values(), default=1)
    return {key: min(share / least, MOST_STRETCH) for key, share in shares.items()}
