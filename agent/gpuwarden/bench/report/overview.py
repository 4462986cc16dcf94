"""The one table that sets the paths side by side, across all experiments."""

from collections.abc import Iterator

from gpuwarden.bench.experiment.spec import UNLIMITED_PATHS, Experiment, Suite, Tenant
from gpuwarden.bench.report.blocks import Block, Cell, Heading, Paragraph, Table
from gpuwarden.bench.report.tables import LABELS, TOTALS, UNKNOWN, stat_cell
from gpuwarden.bench.results.summary import EVERYONE, Row, Summary

NO_EFFECT, INCOMPLETE, UNSETTLED = "\N{DAGGER}", "\N{DOUBLE DAGGER}", "\N{SECTION SIGN}"
FOOTNOTES = {
    NO_EFFECT: "The path's limit had no effect in these runs: a tenant did as much as with none.",
    INCOMPLETE: "Not every repeat completed.",
    UNSETTLED: "The work had not settled on the share when the sample began. "
    "If its plot is still moving, lengthen the warm-up.",
}


def headlines(tenant: Tenant) -> tuple[str, ...]:
    if tenant.serves:
        return "p50_ms", "p99_ms", "p99_amplification", "first_token_p50_ms", "per_token_p99_ms"
    if tenant.target:
        return "share_error", "settling_seconds", "p99_ms"
    return ("p99_amplification", "work") if tenant.command else ("overhead", "work")


def label(tenant: Tenant, figure: str) -> str:
    return "p99 of a step, ms" if figure == "p99_ms" and not tenant.serves else LABELS[figure]


def subject(experiment: Experiment, tenant: Tenant) -> str:
    name = f"{tenant.name} at {tenant.cores}" if tenant.cores else tenant.name
    return name if tenant.name == experiment.name else f"{name} ({experiment.name})"


def cell(row: Row | None, figure: str, unlimited: set[str], warm_up: float) -> Cell:
    if row is None:
        return Cell(UNKNOWN, style="number")
    if not row.stats:
        return Cell(row.status.partition(":")[0], style="number")
    plain = stat_cell(figure, row.stats.get(figure))
    marks = NO_EFFECT * (row.path in unlimited) + INCOMPLETE * (row.status != "ok")
    settling = row.stats.get("settling_seconds")
    if figure == "share_error" and settling and settling.median > warm_up and not marks:
        marks = UNSETTLED * (row.path not in UNLIMITED_PATHS)
    return plain._replace(text=f"{plain.text} {marks}".strip())


def blocks(suite: Suite, summary: Summary) -> Iterator[Block]:
    tried = {row.path for row in summary.rows if not row.status.startswith("unavailable")}
    paths = [path for path in suite.paths if path in tried and path != "alone"]
    lines, notes = [], []
    for experiment in suite.experiment:
        # A neighbour that was not held colours every tenant's figures.
        everyone = [row for row in summary.rows if row.experiment == experiment.name]
        unlimited = {row.path for row in everyone if row.limit_had_no_effect}
        warm_up = experiment.warm_up_seconds
        for tenant in experiment.tenant:
            rows = {r.path: r for r in summary.rows_of(experiment, tenant) if r.path in paths}
            for figure in headlines(tenant):
                if any(figure in row.stats for row in rows.values()):
                    cells = [cell(rows.get(path), figure, unlimited, warm_up) for path in paths]
                    names = subject(experiment, tenant), label(tenant, figure)
                    lines.append([*map(Cell, names), *cells])
            if cores := tenant.cores_without_priority:
                who = subject(experiment, tenant)
                gate = "the gate, with or without MPS" if "gate-mps" in paths else "the gate"
                notes.append(
                    f"{who} gives way by priority on {gate}. Other limits hold it to {cores}."
                )
        totals = {row.path: row for row in summary.totals_of(experiment)}
        for figure in TOTALS:
            if any(figure in row.stats for row in totals.values()):
                cells = [cell(totals.get(path), figure, unlimited, warm_up) for path in paths]
                lines.append(
                    [Cell(f"{EVERYONE} ({experiment.name})"), Cell(LABELS[figure]), *cells]
                )
    if lines:
        yield Heading(2, "Side by side")
        yield Table(["Tenant", "Figure", *paths], lines)
        shown = "".join(each.text for line in lines for each in line)
        notes += [f"{mark} {meaning}" for mark, meaning in FOOTNOTES.items() if mark in shown]
        if absent := dict.fromkeys(row.path for row in summary.rows if row.path not in tried):
            notes.append(f"Unavailable here: {', '.join(absent)}.")
        yield from (Paragraph(note, "note") for note in notes)
