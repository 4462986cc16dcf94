"""The figures that the targets are about, where the benchmark has no such figure of its own."""

import math
from bisect import bisect_left
from itertools import pairwise
from statistics import fmean, median

from gpuwarden.bench.results.series import percentile, work_rate
from measuring.targets import RECOVERY_SECONDS


def worst(values, pick=max):
    """Unknown if any trial's is."""
    return None if None in values else pick(values)


def mean(values):
    return worst(values, fmean)


def spread(values):
    """The range of the values, as a percentage of their mean."""
    return 100 * (max(values) - min(values)) / fmean(values)


def completions(stamps, window):
    """The moments in the window at which work was really completed, with no interpolation."""
    steps = (moment for (_, before), (moment, after) in pairwise(stamps) if after > before)
    return [moment for moment in steps if window.start < moment <= window.end]


def step_rate(stamps, window):
    """Between the first step ends after each edge, so that it hardly matters where the edges cut.

    One that ends no step in the first half, or none after the end, is counted by the window.
    """
    first, last = (bisect_left(stamps, edge, key=lambda stamp: stamp[0]) for edge in window)
    if last == len(stamps) or stamps[first][0] > (window.start + window.end) / 2:
        return work_rate(stamps, window)
    (began, before), (ended, after) = stamps[first], stamps[last]
    return (after - before) / (ended - began)


def longest_stall(stamps, window):
    moments = [window.start, *completions(stamps, window), window.end]
    return max(after - before for before, after in pairwise(moments))


def lending(bursts, borrowed, kernel_ms):
    """From the lender's (launch, first end, last end) of each burst, and the borrower's ends."""
    rests = [(before[2], after[0]) for before, after in pairwise(bursts)]
    if not rests:
        return {}
    lent, kernels = [], 0
    for start, end in rests:
        first = bisect_left(borrowed, start)
        lent.append(1000 * (borrowed[first] - start) if first < len(borrowed) else math.inf)
        kernels += bisect_left(borrowed, end) - first
    back = [1000 * (first - launched) for launched, first, _ in bursts]
    return {
        "lent, ms": max(lent),
        "back, ms": max(back),
        "borrower's time in rests": kernels * kernel_ms / 10 / sum(b - a for a, b in rests),
        "usually lent, ms": median(lent),
        "usually back, ms": median(back),
        "longest burst, ms": max(1000 * (last - launched) for launched, _, last in bursts),
        "bursts": len(bursts),
    }


def division(first, second):
    ratio = second / first if first else None
    return {"first's work": first, "second's": second, "ratio": ratio, "sum": first + second}


def latency_ms(trace, window):
    """In service leaves out the wait behind earlier requests. A lost request takes for ever."""
    times, free_from = {"from arrival": [], "in service": []}, 0
    for each in trace.answers:
        done = each.tokens[-1] if each.tokens else math.inf
        if window.start <= each.arrived < window.end:
            times["from arrival"].append(1000 * (done - each.arrived))
            times["in service"].append(1000 * (done - max(each.arrived, free_from)))
        free_from = done if each.tokens else free_from
    return {f"p{rank} {kind}": percentile(times[kind], rank) for kind in times for rank in (50, 99)}


def in_service(beside, alone):
    """From the two's `latency_ms`."""
    p50, p99 = "p50 in service", "p99 in service"
    return {
        "p50, times": beside[p50] / alone[p50],
        "p99, times": beside[p99] / alone[p99],
        "p50 alone, ms": alone[p50],
        "p99, ms": beside[p99],
    }


def against_alone(trace, trace_alone, window):
    figures, alone = {}, latency_ms(trace_alone, window)
    for name, value in latency_ms(trace, window).items():
        is_known = value is not None and 0 < (alone[name] or 0) < math.inf
        figures[f"{name}, times"] = value / alone[name] if is_known else None
        figures[f"{name} alone, ms"] = alone[name]
    asked = trace.asked_in(window)
    return figures | {"requests": len(asked), "unanswered": sum(not it.tokens for it in asked)}


def added_cost(shim_ns, bare_ns):
    shim, bare = median(shim_ns), median(bare_ns)
    return {
        "bare, ns": bare,
        "added, ns": shim - bare,
        "added, %": 100 * (shim - bare) / bare,
        # A median hides a cost that is paid only now and then.
        "added to the mean, ns": fmean(shim_ns) - fmean(bare_ns),
        "added to the quickest, ns": min(shim_ns) - min(bare_ns),
        "rounds": len(bare_ns),
    }


def recovery(last_stopped, gated, paused):
    """From the moments at which each tenant completed work, in seconds since the agent's signal."""
    return {
        "gated works, s": min(gated, default=None),
        # Work in an ordinary turn, before the last stop, is not recovery.
        "paused works, s": min((at for at in paused if at > last_stopped), default=None),
        "last seen stopped, s": last_stopped,
        "both keep running": all(max(it, default=0) > RECOVERY_SECONDS for it in (gated, paused)),
    }
