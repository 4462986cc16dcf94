"""Divides each claim between the containers that use it, so that sharing multiplies nothing."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from gpuwarden.kubernetes.dra.claims import Claim, Share, Use
from gpuwarden.model.limits import Limits
from gpuwarden.model.units import parse_size
from gpuwarden.text import MIB

User = tuple[str, str]  # a pod's UID, and its container's name


@dataclass(frozen=True)
class Part:
    """What one container has of one device."""

    card: str
    cores: int
    memory: int
    parameters: Limits
    lasts: bool

    @property
    def limits(self) -> Limits:
        memory = parse_size(f"{max(self.memory // MIB, 1)}Mi")
        return Limits(cores=min(self.cores, 100) or None, memory=memory, **self.parameters.given())


Parts = dict[User, dict[str, Part]]
"""By the UUID of the card or MIG instance."""


def divide(
    claims: Iterable[Claim],
    uses: Mapping[str, Sequence[Use]],
    held: Callable[[User, str], int] | None = None,
) -> Parts:
    """In equal parts. With `held`, what one holds beyond its part is kept from the others."""
    parts: Parts = {}
    groups = []
    for claim in claims:
        for share in claim.shares:
            users = {
                (uid, use.container): use.lasts
                for uid, own in uses.items()
                for use in own
                if use.covers(claim, share)
            }
            groups.append((share.key, users))
            for user, part in _divided(share, users).items():
                if had := parts.setdefault(user, {}).get(share.key):
                    cores, memory = had.cores + part.cores, had.memory + part.memory
                    part = replace(part, cores=cores, memory=memory)
                parts[user][share.key] = part
    # A part shrinks when another pod joins, but the memory in it is not taken back.
    for key, users in groups:
        if held and len(users) > 1:
            excess = {user: max(held(user, key) - parts[user][key].memory, 0) for user in users}
            within = [user for user in users if not excess[user]]
            for user in within:
                part, owed = parts[user][key], sum(excess.values()) // len(within)
                parts[user][key] = replace(part, memory=max(part.memory - owed, 0))
    return parts


def limits_by_card(parts: Iterable[Part]) -> dict[str, Limits]:
    """One card's MIG instances share their limits, which must leave room for each part."""
    most: dict[str, Part] = {}
    for part in parts:
        had = most.get(part.card, part)
        cores = had.cores and part.cores and max(had.cores, part.cores)
        most[part.card] = replace(had, cores=cores, memory=max(had.memory, part.memory))
    return {card: part.limits for card, part in most.items()}


def _divided(share: Share, users: Mapping[User, bool]) -> dict[User, Part]:
    # An init container runs before its pod's others, though beside its sidecars.
    by_pod: dict[str, list[bool]] = defaultdict(list)
    for (uid, _), lasts in users.items():
        by_pod[uid].append(lasts)
    count = sum(max(sum(own), _beside_init(own)) for own in by_pod.values())
    given = share.parameters.given()
    if count and "weight" in given:
        given["weight"] = max(given["weight"] // count, 1)
    return {
        user: Part(
            share.card,
            share.cores and max(share.cores // count, 1),
            share.memory // count,
            Limits(**given),
            lasts,
        )
        for user, lasts in users.items()
    }


def _beside_init(lasting: Sequence[bool]) -> int:
    return max((sum(lasting[:at]) + 1 for at, lasts in enumerate(lasting) if not lasts), default=0)
