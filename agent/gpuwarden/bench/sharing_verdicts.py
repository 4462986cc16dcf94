"""The targets for weights, lending, crowds and MPS. An unknown figure misses."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpuwarden.bench.verdicts import Row, Usage, at_most, within, worst

GUARANTEE_POINTS = 3
# The work from which a tenant counts as having the whole card.
WHOLE_CARD = 90


def two_tenants(subject: str, first: float, second: float) -> Row:
    ratio = second / first if first else None
    figures = {"first's work": first, "second's": second, "ratio": ratio, "sum": first + second}
    return Row("weights", subject, None, figures)


def weights(light: float, heavy: float) -> Row:
    checks = {
        "ratio 2 ±5 %": light > 0 and within(100 * heavy / (2 * light), 100, 5),
        "sum ≥ 96": light + heavy >= 96,
    }
    return replace(two_tenants("train at weights 1 and 2", light, heavy), checks=checks)


def borrower(subject: str, usage: Usage, figures: Mapping[str, float]) -> Row:
    return Row("elastic", subject, usage, figures, {"work ≥ 97": usage.work >= 97})


class Waking(NamedTuple):
    """One trial. A time is None if it never came."""

    borrower_before: float  # Its work just before the neighbour woke.
    work: float  # The neighbour's, from 0.5 s to 1.5 s after it woke.
    guaranteed_ms: float | None  # Since it woke.
    returned_ms: float | None  # Since its last work.


def waking(subject: str, guarantee: int, trials: Sequence[Waking]) -> Row:
    work = min(trial.work for trial in trials)
    before = min(trial.borrower_before for trial in trials)
    figures = {
        "work from 0.5 to 1.5 s": work,
        "has its guarantee from, ms": worst([trial.guaranteed_ms for trial in trials]),
        "borrower's work before": before,
        "borrower has the card back, ms": worst([trial.returned_ms for trial in trials]),
        "trials": len(trials),
    }
    floor = guarantee - GUARANTEE_POINTS
    # Time that was never lent is no trouble to take back.
    checks = {f"work ≥ {floor}": work >= floor, "the card was lent": before >= WHOLE_CARD}
    checks["within 500 ms"] = at_most(figures["has its guarantee from, ms"], 500)
    return Row("elastic", subject, None, figures, checks)


def crowd(share: int, works: Sequence[float]) -> Row:
    figures = {"least work": min(works), "most": max(works), "sum": sum(works)}
    checks = {"every one's work ±1": all(within(work, share, 1) for work in works)}
    return Row("crowd", f"{len(works)} tenants at {share}", None, figures, checks)


def gated_under_mps(share: int, usage: Usage, reported: float | None, gated: bool) -> Row:
    checks = {
        "work ±3": within(usage.work, share, 3),
        "reported usage = work ±3": within(reported, usage.work, 3),
        "on the gate": gated,
    }
    return Row("mps", f"train at {share}", usage, {"reported usage": reported}, checks)


def mps_server(alive: bool, signalled: bool, workers: Sequence[int], clients: Sequence[int]) -> Row:
    checks = {
        "alive": alive,
        "never signalled": not signalled,
        # A program that cannot reach the server runs without it, and says nothing.
        "every worker is its client": bool(workers) and set(workers) <= set(clients),
    }
    return Row("mps", "the server", None, {"clients": len(clients)}, checks)
