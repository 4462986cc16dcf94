"""Whether a tenant is over its memory cap, and which process should go.

A process goes only for growth that the agent saw, past a cap that was already in force. Memory that
came any other way is excused. A tenant that holds excused memory over its cap is draining: it is
judged against its peak until it fits.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import field

from gpuwarden.model.record import record, replace

# Allocations that a shim let through under the old cap may land this long after a change.
LANDING_SECONDS = 5.0
# A shim undoes a pool's unforeseen growth well within this.
PERSISTENT_SECONDS = 2.0
# A live process that a reading leaves out is remembered this long, in case NVML only missed it.
MISSED_SECONDS = 5.0
# Growth between readings that are further apart than this was not seen.
LONGEST_GAP = 1.0

Sizes = Mapping[int, int]
"""Bytes, by pid."""


@record
class Overrun:
    cap: int
    total: int
    pid: int
    size: int
    before: int | None = None  # the process's size before it grew, unless this is an eviction
    peak: int | None = None  # the tenant's, if it was draining
    budget: str | None = None  # in words, what it took its owner past, if not its tenant's cap


@record
class Watch:
    """What the agent has seen of one tenant's memory on one GPU."""

    cap: float
    seen_at: float
    peak: int = 0  # of excused memory, while the tenant drains
    baseline: Sizes = field(default_factory=dict)  # what each process last held without blame
    landing_cap: float = 0
    landing_until: float = -math.inf
    missing_since: float = math.inf
    over_since: float = math.inf  # past what processes with no shim may hold
    beyond_since: float = math.inf  # past what those with one may

    def advance(
        self,
        now: float,
        cap: int | None,
        sizes: Sizes,
        allowance: int,
        *,
        changed_at: float = -math.inf,
        shimmed: Collection[int] = (),
        excused: Collection[int] = (),
        dead: Collection[int] = (),
    ) -> "Watch":
        """Takes in a reading. `changed_at` is when the tenant's limits last became harsher."""
        limit, total = math.inf if cap is None else cap, sum(sizes.values())
        if total <= limit == self.cap and sizes == self.baseline and self._is_at_rest():
            return replace(self, seen_at=now)  # As the rest would, for nearly every tenant.
        watch = self._remember_missing(now, sizes, dead)
        if limit < self.cap:
            watch = watch.landing(self.cap, now)
        # A cap that is raised past its peak allows less than the drain did.
        harsher = limit < self.cap or 0 < self.peak <= limit or self.seen_at < changed_at
        if harsher or now - self.seen_at > LONGEST_GAP:
            excused = sizes.keys()
        elif now < watch.landing_until and total <= watch.landing_cap + allowance:
            excused = {*excused, *shimmed}
        kept = {
            pid: size if pid in excused else min(size, watch.baseline.get(pid, 0))
            for pid, size in sizes.items()
        }
        peak, unseen = watch.peak, sum(kept.values())
        if excused and unseen > limit:
            peak = max(peak, unseen)
        elif peak <= limit or (unseen <= limit and watch.missing_since == math.inf):
            peak = 0
        most_with_shim = (peak or limit) + allowance
        most = most_with_shim if peak else limit
        allowed = sizes if total <= most else shimmed if total <= most_with_shim else ()
        return replace(
            watch,
            cap=limit,
            seen_at=now,
            peak=peak,
            baseline={
                **watch.baseline,
                **kept,
                **{pid: sizes[pid] for pid in allowed if pid in sizes},
            },
            over_since=_since(watch.over_since, now, total > most),
            beyond_since=_since(watch.beyond_since, now, total > most_with_shim),
        )

    def landing(self, old_cap: float, now: float) -> "Watch":
        """Its shims have only now been given the cap."""
        earlier = self.landing_cap if now < self.landing_until else 0
        return replace(self, landing_cap=max(old_cap, earlier), landing_until=now + LANDING_SECONDS)

    def growth(self, pid: int, size: int) -> int:
        return size - self.baseline.get(pid, 0)

    def overrun(
        self,
        sizes: Sizes,
        allowance: int,
        shimmed: Collection[int],
        spared: Collection[int],
        first: Collection[int] = (),
    ) -> Overrun | None:
        """Chooses the process that grew most.

        One with a shim is chosen only if no other grew, and the excess is too large and lasting to
        be the driver's. In either group, one that must be `spared` is named only if no other grew.
        """
        total, level = sum(sizes.values()), self.peak or self.cap
        grown = {pid: size for pid, size in sizes.items() if self.growth(pid, size) > 0}
        suspects = {pid: size for pid, size in grown.items() if pid not in shimmed}
        if not suspects and self.seen_at - self.beyond_since >= PERSISTENT_SECONDS:
            suspects, level = grown, level + allowance
        elif self.peak:
            level += allowance
        if not suspects or total <= level:
            return None
        ranked = ((p not in spared, p in first, self.growth(p, sizes[p]), p) for p in suspects)
        pid = max(ranked)[-1]
        before = self.baseline.get(pid, 0)
        return Overrun(int(self.cap), total, pid, sizes[pid], before, self.peak or None)

    def overrun_beside(
        self,
        stranded: Collection[int],
        sizes: Sizes,
        allowance: int,
        shimmed: Collection[int],
        spared: Collection[int],
        first: Collection[int] = (),
    ) -> Overrun | None:
        """`stranded` processes have a shim that cannot be told the cap.

        It would have refused their growth, so that is held against no other process.
        """
        growth = {p: grown for p in stranded if (grown := self.growth(p, sizes[p])) > 0}
        plain = self.overrun(sizes, allowance, shimmed, spared, first)
        if plain is None or not growth:
            return plain
        without = {pid: size - growth.get(pid, 0) for pid, size in sizes.items()}
        own = self.overrun(without, allowance, shimmed, spared, first)
        pid = own.pid if own else max(growth, key=growth.__getitem__)
        return replace(plain, pid=pid, size=sizes[pid], before=self.baseline.get(pid, 0))

    def _is_at_rest(self) -> bool:
        since = min(self.missing_since, self.over_since, self.beyond_since)
        return not self.peak and since == math.inf

    def _remember_missing(self, now: float, sizes: Sizes, dead: Collection[int]) -> "Watch":
        missing = self.baseline.keys() - sizes.keys() - set(dead)
        if now - self.missing_since > MISSED_SECONDS:
            missing = set()
        baseline = {p: size for p, size in self.baseline.items() if p in sizes or p in missing}
        since = _since(self.missing_since, now, bool(missing))
        return replace(self, baseline=baseline, missing_since=since)


def _since(began: float, now: float, holds: bool) -> float:
    return min(began, now) if holds else math.inf


def eviction(
    cap: int, sizes: Sizes, spared: Collection[int] = (), first: Collection[int] = ()
) -> Overrun | None:
    """For `--force`: the smallest process whose end is enough, or failing that the largest.

    One that must be `spared` is named only if no other holds memory.
    """
    total = sum(sizes.values())
    if total <= cap:
        return None
    endable = {pid: size for pid, size in sizes.items() if size and pid not in spared}
    group = {pid: sizes[pid] for pid in first} or endable or sizes
    ranked = sorted((size, -pid) for pid, size in group.items())
    size, negated_pid = next((entry for entry in ranked if total - entry[0] <= cap), ranked[-1])
    return Overrun(cap, total, -negated_pid, size)
