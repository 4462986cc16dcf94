"""The headline figures, for the terminal."""

from pathlib import Path

from gpuwarden.bench.report import outline, tables
from gpuwarden.bench.report.blocks import Table
from gpuwarden.bench.results.summary import Summary
from gpuwarden.text import printable

OF_SERVERS = ("p50_ms", "p99_ms", "p99_amplification", "error_rate")
OF_OTHERS = ("throughput", "work", "overhead", "share_error", "settling_seconds")


def aligned(table: Table) -> list[str]:
    lines = [list(table.header), *([cell.text for cell in row] for row in table.rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    sides = [">" if cell.style == "number" else "<" for cell in table.rows[0]]
    return [
        "  ".join(f"{t:{s}{w}}" for t, s, w in zip(line, sides, widths, strict=True)).rstrip()
        for line in lines
    ]


def print_summary(summary: Summary, report: Path) -> None:
    metadata = summary.metadata
    lines = [outline.title(metadata)]
    for experiment in metadata.suite.experiment:
        for tenant in (each for each in experiment.tenant if each.progress):
            rows = summary.rows_of(experiment, tenant)
            lines += ["", f"Experiment {experiment.name}, tenant {tenant.name}"]
            for table in tables.figure_table(rows, OF_SERVERS if tenant.serves else OF_OTHERS):
                lines += aligned(table)
            lines += [gap.text for gap in outline.gaps(rows)]
        for table in tables.figure_table(summary.totals_of(experiment), tables.TOTALS):
            lines += ["", f"Experiment {experiment.name}, all tenants together", *aligned(table)]
    if summary.checks:
        lines += ["", *aligned(tables.threshold_table(summary.checks))]
    label = "Simulated. " if metadata.simulated else ""
    lines += ["", f"{label}{outline.verdict(summary).text} See {report}"]
    print("\n".join(map(printable, lines)))
