"""What a tenant has been promised of one GPU's time. Shares are fractions."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from gpuwarden.model.record import record


class Policy(StrEnum):
    STRICT = "strict"
    ELASTIC = "elastic"
    OFF = "off"


class Priority(StrEnum):
    LOW = "low"
    NORMAL = "normal"
    HIGH = "high"

    @property
    def rank(self) -> int:
        return _RANKS[self]


_RANKS = {priority: rank for rank, priority in enumerate(Priority)}


@dataclass(frozen=True)
class Entitlement:
    """It lasts until limits change, and each step asks it the same things many times."""

    share: float | None = None
    policy: Policy = Policy.STRICT
    weight: int | None = None  # counts as 1 if not given
    ceiling: float | None = None
    priority: Priority = Priority.NORMAL
    # Whether it has a share, cap, weight, ceiling or priority. One with none is paused
    # only for its owner's budget.
    has_limits: bool = True
    # Its owner's budget. With one, the terms above count only among that person's tenants.
    group: "Group | None" = None

    @property
    def top(self) -> "Entitlement":
        """The terms on which it meets other people."""
        return self.group.entitlement if self.group else self

    @cached_property
    def bound(self) -> float:
        """What it may use of an idle card, given its owner's budget too."""
        return min(self.most, self.top.most)

    @cached_property
    def guarantee(self) -> float:
        return min(self.share or 0.0, self.ceiling or 1.0)

    @cached_property
    def most(self) -> float:
        """What it may use of an idle card."""
        capped = self.share is not None and self.policy is Policy.STRICT
        return self.guarantee if capped else self.ceiling or 1.0

    @cached_property
    def has_time_limit(self) -> bool:
        """A card is scheduled while one of its tenants has."""
        given = self.share or self.ceiling or self.weight or self.priority is not Priority.NORMAL
        return bool(given) and self.policy is not Policy.OFF

    @cached_property
    def contests(self) -> bool:
        """Whether it asks for time that no share covers."""
        if self.policy is not Policy.STRICT:
            return self.policy is Policy.ELASTIC
        return self.has_time_limit and (self.share is None or self.priority is not Priority.NORMAL)


@record
class Group:
    """One person's tenants on a card, which compete as one."""

    uid: int
    entitlement: Entitlement


WATCHED_ONLY = Entitlement(policy=Policy.OFF, has_limits=False)
