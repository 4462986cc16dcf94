"""Whether a card is one too many for a person, and which processes the agent saw come to it."""

from collections.abc import Collection, Iterable, Mapping
from typing import Generic, TypeVar

from gpuwarden.control.memory import LANDING_SECONDS, LONGEST_GAP
from gpuwarden.model.record import record

P = TypeVar("P")


@record
class Stay(Generic[P]):
    """One person's unbroken time on one card."""

    since: float
    seen_at: float
    arrivals: Mapping[P, float]  # of the processes that are there
    is_excused: bool  # it did not begin in the agent's sight, under the limits that are in force

    @staticmethod
    def advance(
        old: "Stay[P] | None", now: float, processes: Collection[P], *, excuse: bool
    ) -> "Stay[P]":
        if old is None:
            return Stay(now, now, dict.fromkeys(processes, now), excuse)
        arrivals = {process: old.arrivals.get(process, now) for process in processes}
        return Stay(old.since, now, arrivals, old.is_excused or excuse)

    def was_plain_before(self, later: "Stay[P]") -> bool:
        """Whether a process that is still here came so much earlier that every shim knew."""
        return any(at + LANDING_SECONDS < later.since for at in self.arrivals.values())

    def is_further(self, others: Iterable["Stay[P]"], max_gpus: int) -> bool:
        """An earlier stay counts only if it was seen lately, and well after this one began: a
        job that has moved from one card to another never held both."""
        least = max(self.since + LONGEST_GAP, self.seen_at - LONGEST_GAP)
        earlier = sum(other.since < self.since and other.seen_at > least for other in others)
        return not self.is_excused and earlier >= max_gpus
