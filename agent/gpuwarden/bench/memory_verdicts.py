"""The targets for a memory slice, and for what the shim may change. An unknown figure misses."""

from collections.abc import Mapping, Sequence
from statistics import fmean, median
from typing import NamedTuple

from gpuwarden.bench.memory_watch import Peak
from gpuwarden.bench.verdicts import Row, Usage, at_most, within

TOLERANCE_MIB = 64
# Pools grow in steps of up to 32 MiB, so a full one ends short of the cap.
NEAR_MIB = 128
PREALLOCATED_PERCENT = 75
# The host's figure also has the context and the kernels in it.
PREALLOCATION_EXTRA_MIB = 1000


def excess(held_mib: float | None, cap_mib: int) -> float | None:
    return None if held_mib is None else held_mib - cap_mib


def cap_check(held_mib: float | None, cap_mib: int) -> dict[str, bool]:
    return {f"≤ cap + {TOLERANCE_MIB} MiB": at_most(held_mib, cap_mib + TOLERANCE_MIB)}


def card_size(cap_mib: int, totals: Mapping[str, float | None]) -> Row:
    figures = {f"{route}, MiB": total for route, total in totals.items()}
    checks = {f"{route} = {cap_mib}": total == cap_mib for route, total in totals.items()}
    return Row("slice", "size of the card", None, figures, checks)


def most(cap_mib: int, context_mib: float | None, most_mib: int, held_mib: float | None) -> Row:
    figures = {"most, MiB": most_mib, "context, MiB": context_mib, "host sees, MiB": held_mib}
    whole = None if context_mib is None else most_mib + context_mib
    checks = {f"cap less context ±{TOLERANCE_MIB} MiB": within(whole, cap_mib, TOLERANCE_MIB)}
    return Row("slice", "largest allocation", None, figures, checks | cap_check(held_mib, cap_mib))


class Churn(NamedTuple):
    """What came of running one allocator into its limit."""

    peak: Peak
    refused: Sequence[bool]  # In each round.
    usable: bool  # Afterwards it could allocate, and its blocks held what was written.
    right_allocator: bool | None  # None if the framework cannot say which it uses.
    unharmed: bool


def churn(subject: str, cap_mib: int, seen: Churn, floor_mib: float | None = None) -> Row:
    floor_mib = floor_mib or cap_mib - NEAR_MIB
    figures = {
        "peak over cap, MiB": excess(seen.peak.mib, cap_mib),
        "rounds": len(seen.refused),
        "usual poll gap, ms": seen.peak.usual_gap_ms,
        "longest, ms": seen.peak.longest_gap_ms,
    }
    checks = cap_check(seen.peak.mib, cap_mib) | {
        f"peak ≥ {floor_mib:.0f} MiB": (seen.peak.mib or 0) >= floor_mib,
        "refused in every round": bool(seen.refused) and all(seen.refused),
        "usable afterwards": seen.usable,
        "not killed": seen.unharmed,
    }
    if seen.right_allocator is not None:
        checks["the allocator meant"] = seen.right_allocator
    return Row("allocators", subject, None, figures, checks)


def preallocation(subject: str, cap_mib: int, held_mib: float | None) -> Row:
    pool = cap_mib * PREALLOCATED_PERCENT / 100
    sized = held_mib is not None and pool <= held_mib <= pool + PREALLOCATION_EXTRA_MIB
    checks = {f"{PREALLOCATED_PERCENT} % of the cap and a context": sized}
    return Row("allocators", subject, None, {"host sees, MiB": held_mib}, checks)


def probe(
    subject: str,
    expected: Mapping[str, object],
    outcomes: Mapping[str, object],
    figures: Mapping[str, float | None],
    other_checks: Mapping[str, bool],
) -> Row:
    checks = {}
    for step, meant in expected.items():
        got = outcomes.get(step, "not reached")
        checks[f"{step}: {meant}" + ("" if got == meant else f" (was {got})")] = got == meant
    return Row("frameworks", subject, None, figures, checks | dict(other_checks))


def same_results(
    subject: str, digest: str, digest_alone: str, shim_only_in_tenant: bool, proofs: dict[str, bool]
) -> Row:
    checks = {
        "same results": bool(digest) and digest == digest_alone,
        "shim in the tenant only": shim_only_in_tenant,
    }
    return Row("frameworks", subject, checks=checks | proofs)


def held(
    subject: str, share: int, usage: Usage, busy_alone: float | None, gated: bool, same: bool
) -> Row:
    checks = {
        "work ±2": within(usage.work, share, 2),
        "on the gate": gated,
        "same results while held": same,
    }
    figures = {"utilisation alone": busy_alone}
    return Row("frameworks", f"{subject} at {share}", usage, figures, checks)


class Timings(NamedTuple):
    """Nanoseconds, from rounds that took turns."""

    shim: Sequence[float]
    bare: Sequence[float]
    routes_differ: bool  # One side really had the shim, and the other had not.


def pair_cost(subject: str, timings: Timings, capped: bool) -> Row:
    shim, bare = median(timings.shim), median(timings.bare)
    figures = {
        "bare, ns": bare,
        "added, ns": shim - bare,
        "added, %": 100 * (shim - bare) / bare,
        # A median hides a cost that is paid only now and then.
        "added to the mean, %": 100 * (fmean(timings.shim) / fmean(timings.bare) - 1),
        "rounds": len(timings.bare),
    }
    checks = {
        "adds ≤ 5 %": figures["added, %"] <= 5,
        "with and without the shim": timings.routes_differ,
        "under a cap": capped,
    }
    return Row("cost", subject, None, figures, checks)


def launch_cost(subject: str, timings: Timings, enforced_as_meant: bool) -> Row:
    shim, bare = median(timings.shim), median(timings.bare)
    figures = {"bare, ns": bare, "added, ns": shim - bare, "rounds": len(timings.bare)}
    checks = {
        "adds ≤ 150 ns": shim - bare <= 150,
        "with and without the shim": timings.routes_differ,
        "on the gate only with a share": enforced_as_meant,
    }
    return Row("cost", subject, None, figures, checks)


def start_cost(subject: str, timings: Timings) -> Row:
    shim, bare = median(timings.shim) / 1e6, median(timings.bare) / 1e6
    figures = {
        "bare, ms": bare,
        "added, ms": shim - bare,
        "added to the quickest, ms": (min(timings.shim) - min(timings.bare)) / 1e6,
        "rounds": len(timings.bare),
    }
    checks = {"adds ≤ 20 ms": shim - bare <= 20, "with and without the shim": timings.routes_differ}
    return Row("cost", subject, None, figures, checks)
