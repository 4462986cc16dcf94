"""Whether a tenant is over its memory cap, and which process should go."""

import math
from collections.abc import Collection, Mapping

from gpuwarden.control.record import record

# Allocations that were let through under the old cap may land this long after a change.
LANDING_SECONDS = 5.0
# A shim undoes a pool's unforeseen growth well within this.
PERSISTENT_SECONDS = 2.0


@record
class Overrun:
    cap: int
    total: int
    pid: int
    size: int


@record
class Leeway:
    """How much a tenant's shims may hold without being taken for cheats.

    The ceiling follows a lowered cap down as the tenant frees memory, and never rises with use. It
    falls to the peak of a whole spell, so one reading that misses a process cannot lower it.
    """

    cap: float
    ceiling: float
    spell_began: float
    peak: float = 0
    beyond_since: float = math.inf

    def advance(self, cap: int | None, used: int | None, allowance: int, now: float) -> "Leeway":
        new_cap, latest = (math.inf if size is None else size for size in (cap, used))
        ceiling, began, peak = self.ceiling, self.spell_began, max(self.peak, latest)
        if new_cap != self.cap:
            began = now
        elif now - began >= LANDING_SECONDS:
            ceiling, began, peak = min(ceiling, peak), now, latest
        ceiling = max(ceiling, new_cap)
        beyond = used is not None and used > ceiling + allowance
        since = min(self.beyond_since, now) if beyond else math.inf
        return Leeway(new_cap, ceiling, began, peak, since)

    def tolerated(self, allowance: int, now: float) -> float:
        lasting = now - self.beyond_since >= PERSISTENT_SECONDS
        return self.ceiling + allowance if lasting else math.inf


def total_memory(sizes: Collection[int | None]) -> int | None:
    """Unknown if any part is."""
    known = [size for size in sizes if size is not None]
    return sum(known) if len(known) == len(sizes) else None


def find_overrun(
    cap: int | None,
    sizes: Mapping[int, int | None],
    shimmed: Collection[int] = (),
    tolerated: float = 0,
    spared: Collection[int] = (),
) -> Overrun | None:
    """Choose the smallest process whose end is enough, or failing that the largest.

    One with a shim is chosen only when no other is left, and the total is past `tolerated`.
    Within either group, one that must be `spared` is named only if no other holds memory.
    """
    total = total_memory(sizes.values())
    if cap is None or total is None or total <= cap:
        return None
    suspects = {pid: size for pid, size in sizes.items() if size and pid not in shimmed}
    if not suspects and total <= tolerated:
        return None
    group = suspects or sizes
    endable = {pid: size for pid, size in group.items() if size and pid not in spared}
    ranked = sorted((size or 0, -pid) for pid, size in (endable or group).items())
    size, negated_pid = next((entry for entry in ranked if total - entry[0] <= cap), ranked[-1])
    return Overrun(cap, total, -negated_pid, size)
