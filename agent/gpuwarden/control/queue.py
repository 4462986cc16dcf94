"""Which waiting jobs start now, and on which cards.

Jobs are put in order, and each in turn takes the cards that fit it. Nobody says how long a job
will run, so the first that does not fit reserves the cards that are nearest to fitting it. Those
behind it may then take only other cards, or what it would leave over.

For example, two cards are half and three quarters full, and the first job needs a whole one. It
reserves the half-full card. A job that needs a quarter may pass it, but only onto the other.
"""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from math import inf
from typing import NamedTuple

# GPU-seconds of use that a job counts for at its start, for each card, before any is measured.
START_CHARGE = 600.0
START_HALF_LIFE = 600.0
START_KEPT_FOR = 40 * START_HALF_LIFE
# After this long a job reserves every card that could take it. Until then its reservation may
# lie on a card whose tenant never ends, while small jobs keep the others full.
PATIENCE = 3600.0
_ROUNDING = 1e-6


class Amount(NamedTuple):
    tenants: float = 0
    cores: float = 0
    memory: float = 0  # as booked
    resident: float = 0  # the same, and what tenants with swap keep on the card besides

    def minus(self, other: "Amount") -> "Amount":
        return Amount(*(ours - theirs for ours, theirs in zip(self, other, strict=True)))

    def covers(self, need: "Amount") -> bool:
        return all(ours + _ROUNDING >= asked for ours, asked in zip(self, need, strict=True))


UNBOUNDED = Amount(inf, inf, inf, inf)


@dataclass(frozen=True)
class Place:
    """A card or a MIG instance."""

    card: str
    capacity: Amount
    free: Amount
    is_sick: bool = False


@dataclass(frozen=True)
class Person:
    used: float = 0  # GPU-seconds, lately
    max_gpus: float = inf
    cards: frozenset[str] = frozenset()  # that they are on
    left: Mapping[str, Amount] = field(default_factory=dict)  # of their budget, by place
    holds: Mapping[str, Amount] = field(default_factory=dict)  # by place


@dataclass(frozen=True)
class Job:
    id: str
    owner: str
    count: int
    needs: Mapping[str, Amount]  # on each place that could ever take it
    waited: float = 0
    is_absent: bool = False  # It keeps its place in the order, and nothing else.


class Wait(Enum):
    ROOM = auto()
    TURN = auto()
    BUDGET = auto()
    HEALTH = auto()
    ABSENT = auto()


Verdict = tuple[str, ...] | Wait
"""The places on which a job starts, or why it does not."""


def in_order(jobs: Iterable[Job], people: Mapping[str, Person]) -> list[Job]:
    """Least use first. A second of waiting cancels a GPU-second of use, so every turn comes."""
    lines: dict[str, deque[Job]] = defaultdict(deque)
    for job in sorted(jobs, key=lambda job: -job.waited):
        lines[job.owner].append(job)
    heads = [(people[owner].used - line[0].waited, owner) for owner, line in lines.items()]
    heapq.heapify(heads)
    ordered: list[Job] = []
    cards_ahead: Counter[str] = Counter()
    while heads:
        owner = heapq.heappop(heads)[1]
        ordered.append(job := lines[owner].popleft())
        cards_ahead[owner] += 0 if job.is_absent else job.count
        if lines[owner]:
            used = people[owner].used + START_CHARGE * cards_ahead[owner]
            heapq.heappush(heads, (used - lines[owner][0].waited, owner))
    return ordered


def decide(
    jobs: Iterable[Job], places: Mapping[str, Place], people: Mapping[str, Person]
) -> dict[str, Verdict]:
    """By job, in the order of the queue. Any of the starts may be made, in any order."""
    turn = _Round(places, people)
    return {job.id: turn.judge(job) for job in in_order(jobs, people)}


class _Round:
    def __init__(self, places: Mapping[str, Place], people: Mapping[str, Person]) -> None:
        self._places, self._people = places, people
        self._free = {key: place.free for key, place in places.items()}
        self._unreserved = dict(self._free)
        self._left = {owner: dict(person.left) for owner, person in people.items()}
        self._cards = {owner: set(person.cards) for owner, person in people.items()}
        self._reserving: set[str] = set()  # owners
        self._held_back: set[str] = set()  # owners whose room is kept for an overdue job

    def judge(self, job: Job) -> Verdict:
        if job.is_absent:
            return Wait.ABSENT
        healthy = [key for key in job.needs if not self._places[key].is_sick]
        if len(healthy) < job.count:
            return Wait.HEALTH
        left, is_overdue = self._left[job.owner], job.waited >= PATIENCE
        allowed = [key for key in healthy if left.get(key, UNBOUNDED).covers(job.needs[key])]
        if job.owner in self._held_back or not self._choose(job, allowed):
            if is_overdue:
                self._held_back.add(job.owner)
            return Wait.BUDGET
        if chosen := self._choose(job, self._fitting(job, allowed, self._unreserved)):
            self._take(job, chosen)
            return chosen
        would_fit = self._choose(job, self._fitting(job, allowed, self._free))
        self._reserve(job, allowed, is_overdue=is_overdue)
        return Wait.TURN if would_fit else Wait.ROOM

    def _reserve(self, job: Job, allowed: Sequence[str], *, is_overdue: bool) -> None:
        """For one job of a person's, and only where others are all that is in its way."""
        if job.owner in self._reserving or (self._reserving and not is_overdue):
            return
        holds = self._people[job.owner].holds
        alone = {key: self._places[key].capacity.minus(holds.get(key, Amount())) for key in allowed}
        keys = [key for key in allowed if alone[key].covers(job.needs[key])]
        if nearest := self._choose(job, sorted(keys, key=lambda key: self._shortfall(job, key))):
            usable = [key for key in keys if self._may_use(job.owner, key)]
            for key in usable if is_overdue else nearest:
                self._unreserved[key] = self._unreserved[key].minus(job.needs[key])
            self._reserving.add(job.owner)
        elif is_overdue:
            self._held_back.add(job.owner)

    def _may_use(self, owner: str, key: str) -> bool:
        cards = self._cards[owner]
        return self._places[key].card in cards or len(cards) < self._people[owner].max_gpus

    def _fitting(self, job: Job, keys: Sequence[str], room: Mapping[str, Amount]) -> list[str]:
        """A job with a share gets it anywhere, so it fills a card up and leaves others whole."""

        def rank(key: str) -> tuple[float, float]:
            free, capacity = room[key], self._places[key].capacity
            if job.needs[key].cores:
                return free.cores, free.memory
            return capacity.tenants - free.tenants, -free.resident

        return sorted((key for key in keys if room[key].covers(job.needs[key])), key=rank)

    def _shortfall(self, job: Job, key: str) -> float:
        parts = zip(job.needs[key], self._free[key], self._places[key].capacity, strict=True)
        return sum((need - free) / whole for need, free, whole in parts if need > free and whole)

    def _choose(self, job: Job, keys: Iterable[str]) -> tuple[str, ...]:
        """The first that keep its owner within max_gpus, or none if those are too few."""
        cards, chosen = set(self._cards[job.owner]), []
        for key in keys:
            card = self._places[key].card
            if card in cards or len(cards) < self._people[job.owner].max_gpus:
                cards.add(card)
                chosen.append(key)
                if len(chosen) == job.count:
                    return tuple(chosen)
        return ()

    def _take(self, job: Job, keys: Iterable[str]) -> None:
        left = self._left[job.owner]
        for key in keys:
            need = job.needs[key]
            self._free[key] = self._free[key].minus(need)
            self._unreserved[key] = self._unreserved[key].minus(need)
            left[key] = left.get(key, UNBOUNDED).minus(need)
            self._cards[job.owner].add(self._places[key].card)


class Starts:
    """What each person has just started, which their measured use does not show yet."""

    def __init__(self) -> None:
        self._charges: dict[str, tuple[float, float]] = {}

    def note(self, owner: str, cards: int, now: float) -> None:
        self._charges = {o: c for o, c in self._charges.items() if now - c[1] < START_KEPT_FOR}
        self._charges[owner] = self.charge(owner, now) + START_CHARGE * cards, now

    def charge(self, owner: str, now: float) -> float:
        charge, then = self._charges.get(owner, (0.0, now))
        return float(charge * 0.5 ** ((now - then) / START_HALF_LIFE))
