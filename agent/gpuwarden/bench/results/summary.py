"""Medians over the repeats, comparisons with the run alone, and the thresholds' verdicts."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Literal, NamedTuple

from gpuwarden.bench.experiment.spec import Experiment, Tenant
from gpuwarden.bench.results import figures
from gpuwarden.bench.results.figures import Figures
from gpuwarden.bench.results.records import Metadata, Run
from gpuwarden.bench.results.series import work_rate

# A limit that leaves a tenant this part of its unlimited work has done nothing.
NO_EFFECT = 0.9
EVERYONE = "all tenants"  # No tenant's name has a space.


class Stat(NamedTuple):
    median: float
    low: float
    high: float
    repeats: int


@dataclass
class Row:
    """One tenant on one path."""

    experiment: str
    tenant: str
    path: str
    unit: str = ""
    status: str = "ok"
    stats: dict[str, Stat] = field(default_factory=dict)
    limit_had_no_effect: bool = False


@dataclass
class Check:
    row: Row
    figure: str
    bound: float
    measured: float | None
    verdict: Literal["met", "missed", "unknown"]
    why: str = ""


@dataclass
class Summary:
    metadata: Metadata
    runs: Sequence[Run]
    rows: list[Row]
    checks: list[Check]
    totals: list[Row] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        if self.checks:
            return all(check.verdict == "met" for check in self.checks)
        return any(row.stats for row in self.rows)

    def rows_of(self, experiment: Experiment, tenant: Tenant) -> list[Row]:
        return [r for r in self.rows if (r.experiment, r.tenant) == (experiment.name, tenant.name)]

    def totals_of(self, experiment: Experiment) -> list[Row]:
        return [row for row in self.totals if row.experiment == experiment.name]


def runs_of(runs: Sequence[Run], experiment: Experiment, tenant: Tenant, path: str) -> list[Run]:
    wanted = experiment.name, path
    return [r for r in runs if (r.experiment, r.path) == wanted and tenant.name in r.tenants]


def stats_of(repeats: Sequence[Figures]) -> dict[str, Stat]:
    """Only what every repeat has. One with too few samples is the slow one, and would be missed."""
    stats = {}
    for name in dict.fromkeys(name for each in repeats for name in each):
        values = [value for each in repeats if (value := each.get(name)) is not None]
        if len(values) == len(repeats):
            stats[name] = Stat(median(values), min(values), max(values), len(values))
    return stats


def compared(
    experiment: Experiment, tenant: Tenant, run: Run, own: Figures, alone: dict[int, Figures]
) -> Figures:
    result: Figures = {}
    if tenant.load == "model" and experiment.alone_seconds:
        return result  # Its requests came faster alone, so a ratio would mislead.
    baseline = stats_of(list(alone.values()))
    rate, throughput = baseline.get("throughput"), own["throughput"]
    if rate and rate.median > 0 and throughput is not None:
        work = 100 * throughput / rate.median
        result |= {"work": work, "throughput_lost": 100 - work}
        if tenant.target and run.path != "alone":
            shares = figures.share_over_time(run.traces[tenant.name].stamps, run.end, rate.median)
            settled = figures.settling_time(shares, tenant.target, experiment.settling_band)
            result |= {"share_error": work - tenant.target, "settling_seconds": settled}
    step, step_alone = own["p50_ms"], baseline.get("p50_ms")
    if tenant.load == "tiny" and step and step_alone and run.path != "alone":
        result["overhead"] = 100 * (step / step_alone.median - 1)
    # Against the repeat of the same number, which had the same arrivals.
    tail, tail_alone = own["p99_ms"], alone.get(run.repeat, {}).get("p99_ms")
    if tail is not None and tail_alone and tail_alone < math.inf and run.path != "alone":
        result["p99_amplification"] = tail / tail_alone
    return result


def rows_for(
    metadata: Metadata, runs: Sequence[Run], experiment: Experiment, tenant: Tenant
) -> Iterator[Row]:
    baselines = [run for run in runs_of(runs, experiment, tenant, "alone") if not run.error]
    alone = {run.repeat: figures.own_figures(tenant, run) for run in baselines}
    for path in metadata.suite.paths_of(experiment):
        row = Row(experiment.name, tenant.name, path)
        tried = runs_of(runs, experiment, tenant, path)
        repeats = []
        for run in (run for run in tried if not run.error):
            own, row.unit = figures.own_figures(tenant, run), run.traces[tenant.name].unit
            own |= compared(experiment, tenant, run, own, alone)
            repeats.append(own | figures.device_figures(run))
        row.stats = stats_of(repeats)
        if why := metadata.unavailable.get(experiment.name, {}).get(path):
            row.status = f"unavailable: {why}"
        elif not tried:
            row.status = "not run"
        elif len(repeats) < metadata.suite.repeats:
            cause = "failed: " if len(repeats) < len(tried) else ""
            row.status = f"{cause}{len(repeats)} of {metadata.suite.repeats} repeats completed"
        yield row


def together(experiment: Experiment, run: Run, rates_alone: Sequence[Stat | None]) -> Figures:
    """Servers' requests in one sample, or the sum of other tenants' work."""
    traces = [(tenant, run.traces[tenant.name]) for tenant in experiment.tenant]
    if experiment.tenant[0].serves:
        times = [each for pair in traces for each in figures.latencies(*pair, run.window)]
        errors = 100 * times.count(math.inf) / len(times) if times else None
        return {"samples": len(times), "error_rate": errors, **figures.percentiles("", times)}
    works = [
        100 * work_rate(trace.stamps, run.window) / alone.median
        for (_, trace), alone in zip(traces, rates_alone, strict=True)
        if alone and alone.median > 0
    ]
    return {"work": sum(works) if len(works) == len(traces) else None}


def totals_for(summary: Summary, experiment: Experiment) -> Iterator[Row]:
    """None for a server beside other work, since its own work is set by its arrivals."""
    tenants = experiment.tenant
    if len(tenants) < 2 or len({tenant.serves for tenant in tenants}) > 1:
        return
    rows = [{row.path: row for row in summary.rows_of(experiment, each)} for each in tenants]
    rates = [own["alone"].stats.get("throughput") if "alone" in own else None for own in rows]
    for path, first in rows[0].items():
        if path != "alone":
            runs = runs_of(summary.runs, experiment, tenants[0], path)
            stats = stats_of([together(experiment, run, rates) for run in runs if not run.error])
            yield Row(experiment.name, EVERYONE, path, status=first.status, stats=stats)


def mark_idle_limits(rows: Sequence[Row], tenant: Tenant, band: float) -> None:
    """A library can load and yet hold nothing back, and its figures would then mislead."""
    work = {row.path: row.stats["work"].median for row in rows if "work" in row.stats}
    for row in rows:
        if tenant.is_greedy and row.path in work and (limit := tenant.limit_on(row.path)):
            unlimited = NO_EFFECT * work.get("unmanaged", 100)
            row.limit_had_no_effect = work[row.path] > max(limit + band, unlimited)


def judge(row: Row, figure: str, bound: float) -> Check:
    stat = row.stats.get(figure)
    if row.status != "ok":
        return Check(row, figure, bound, None, "unknown", row.status)
    if stat is None:
        why = "a repeat has too few samples or seconds for it, or no run alone to compare with"
        return Check(row, figure, bound, None, "unknown", why)
    size = abs(stat.median) if figure == "share_error" else stat.median
    return Check(row, figure, bound, stat.median, "met" if size <= bound else "missed")


def summarise(metadata: Metadata, runs: Sequence[Run]) -> Summary:
    summary = Summary(metadata, runs, [], [])
    for experiment in metadata.suite.experiment:
        rows: dict[tuple[str, str], Row] = {}
        for tenant in experiment.tenant:
            own = list(rows_for(metadata, runs, experiment, tenant))
            mark_idle_limits(own, tenant, experiment.settling_band)
            rows |= {(row.tenant, row.path): row for row in own}
        summary.rows += rows.values()
        summary.totals += list(totals_for(summary, experiment))
        for threshold in experiment.threshold:
            for path in threshold.paths:
                absent = Row(experiment.name, threshold.tenant, path, status="not run")
                row = rows.get((threshold.tenant, path), absent)
                summary.checks += [
                    judge(row, figure, bound) for figure, bound in threshold.bounds().items()
                ]
    return summary
