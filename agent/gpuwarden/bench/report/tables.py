"""Figures as tables."""

import math
from collections.abc import Iterator, Sequence

from gpuwarden.bench.report.blocks import Cell, Table
from gpuwarden.bench.results.summary import Check, Row, Stat

LABELS = {
    "throughput": "Throughput, {unit}/s",
    "work": "Work, % of alone",
    "throughput_lost": "Throughput lost, %",
    "overhead": "Overhead on a median step, %",
    "share_error": "Share error, points",
    "settling_seconds": "Settling, s",
    "p50_ms": "p50, ms",
    "p95_ms": "p95, ms",
    "p99_ms": "p99, ms",
    "p999_ms": "p99.9, ms",
    "p99_amplification": "p99 amplification",
    "samples": "Samples a repeat",
    "first_token_p50_ms": "First token p50, ms",
    "first_token_p99_ms": "First token p99, ms",
    "per_token_p50_ms": "Per token p50, ms",
    "per_token_p99_ms": "Per token p99, ms",
    "error_rate": "Errors, %",
    "utilisation": "Utilisation, %",
    "memory_mib": "Peak memory, MiB",
    "power_watts": "Power, W",
    "sm_mhz": "SM clock, MHz",
    "memory_mhz": "Memory clock, MHz",
}
WORK = ("throughput", "work", "throughput_lost", "overhead", "share_error", "settling_seconds")
LATENCY = ("p50_ms", "p95_ms", "p99_ms", "p999_ms", "p99_amplification", "samples")
TOKENS = ("first_token_p50_ms", "first_token_p99_ms", "per_token_p50_ms", "per_token_p99_ms")
TOTALS = ("work", "p50_ms", "p95_ms", "p99_ms", "error_rate", "samples")
DEVICE = ("utilisation", "memory_mib", "power_watts", "sm_mhz", "memory_mhz")
PERCENTS = ("work", "throughput_lost", "overhead", "share_error", "error_rate", "utilisation")
SIGNED = ("share_error", "overhead")
UNKNOWN = "\N{EN DASH}"


def number(figure: str, value: float) -> str:
    if value == math.inf:
        return "never"
    if figure in PERCENTS:
        digits = 1
    elif figure == "samples" or abs(value) >= 200:
        digits = 0
    else:
        digits = 1 if abs(value) >= 20 else 2
    return f"{value:{'+' if figure in SIGNED else ''}z.{digits}f}"


def stat_cell(figure: str, stat: Stat | None) -> Cell:
    if stat is None:
        return Cell(UNKNOWN, style="number")
    low, high = number(figure, stat.low), number(figure, stat.high)
    return Cell(number(figure, stat.median), f"{low} to {high}" if low != high else "", "number")


def figure_table(rows: Sequence[Row], figures: Sequence[str]) -> Iterator[Table]:
    """Leaves out what no path has, and the table if that is all of it."""
    measured = [row for row in rows if row.stats]
    if shown := [figure for figure in figures if any(figure in row.stats for row in measured)]:
        header = ["Path", *(LABELS[figure].format(unit=measured[0].unit) for figure in shown)]
        lines = [
            [Cell(row.path), *(stat_cell(figure, row.stats.get(figure)) for figure in shown)]
            for row in measured
        ]
        yield Table(header, lines)


def threshold_table(checks: Sequence[Check]) -> Table:
    lines = []
    for check in checks:
        row, figure = check.row, check.figure
        measured = UNKNOWN if check.measured is None else number(figure, check.measured)
        verdict = f"{check.verdict}: {check.why}" if check.why else check.verdict
        lines.append(
            [
                *map(Cell, (row.experiment, row.tenant, row.path, LABELS[figure])),
                Cell(f"{'±' if figure == 'share_error' else ''}{check.bound:g}", style="number"),
                Cell(measured, style="number"),
                Cell(verdict, style="good" if check.verdict == "met" else "bad"),
            ]
        )
    return Table(["Experiment", "Tenant", "Path", "Figure", "At most", "Median", "Verdict"], lines)


def text_table(header: Sequence[str], lines: Sequence[Sequence[str]]) -> Table:
    return Table(header, [[Cell(text) for text in line] for line in lines])
