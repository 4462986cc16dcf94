"""A server's latencies against those of the same requests alone. An unknown figure misses."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpuwarden.bench.series import Request, percentile
from gpuwarden.bench.verdicts import Row, at_most

RANKS = (50, 99)
KINDS = ("from arrival", "in service")

Figures = dict[str, float | None]


class Served(NamedTuple):
    """The requests that arrived in one window and were answered, in order."""

    requests: Sequence[Request]
    kept_up: bool = True  # Whether those are all that arrived.


def percentiles(served: Served) -> Figures:
    # Requests still in the queue would be the slowest, so without them nothing can be said.
    waits = [each.latency for each in served.requests] if served.kept_up else []
    services = [each.service for each in served.requests]
    return {
        f"p{rank} {kind}": percentile(values, rank)
        for kind, values in zip(KINDS, (waits, services), strict=True)
        for rank in RANKS
    }


def alone(case: str, served: Served) -> Row:
    figures = {f"{name}, ms": value and 1000 * value for name, value in percentiles(served).items()}
    return Row(case, "serve alone", None, {**figures, "requests": len(served.requests)})


def compared(
    case: str, subject: str, served: Served, baseline: Served, train_work: float | None = None
) -> Row:
    # Queueing depends on the arrivals, so a shorter run is held against the same ones only.
    same = percentiles(baseline._replace(requests=baseline.requests[: len(served.requests)]))
    figures: Figures = {}
    for name, value in percentiles(served).items():
        base = same[name]
        figures[f"{name}, times"] = value / base if value is not None and base else None
    figures["requests"] = len(served.requests)
    if train_work is not None:
        figures["train's work"] = train_work
    return Row(case, subject, None, figures)


def multiples_at_most(row: Row, limits: Mapping[int, float]) -> dict[str, bool]:
    return {
        f"p{rank} {kind} ≤ {limit}": at_most(row.figures[f"p{rank} {kind}, times"], limit)
        for kind in KINDS
        for rank, limit in limits.items()
    }


def capped(share: int, served: Served, baseline: Served, gated: bool) -> Row:
    row = compared("serve", f"serve at {share}", served, baseline)
    return replace(row, checks={**multiples_at_most(row, {99: 1.1}), "on the gate": gated})


def protected(case: str, served: Served, baseline: Served, train_work: float) -> Row:
    row = compared(case, "serve at high beside train at low", served, baseline, train_work)
    checks = {**multiples_at_most(row, {50: 1.1, 99: 1.5}), "train's work ≥ 60": train_work >= 60}
    return replace(row, checks=checks)
