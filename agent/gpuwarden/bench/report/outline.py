"""What a report says, and in what order."""

import shlex
from collections.abc import Iterator, Sequence

from gpuwarden.bench.experiment.spec import Experiment, Tenant
from gpuwarden.bench.report import overview, plots, tables
from gpuwarden.bench.report.blocks import Block, Heading, Paragraph
from gpuwarden.bench.report.tables import figure_table, text_table
from gpuwarden.bench.results.records import Metadata
from gpuwarden.bench.results.summary import Row, Summary

SIMULATED = "These figures are simulated. They show how gpuwarden works, not how a real GPU does."
LEGEND = (
    "Each figure is the median of the repeats, with their range. "
    "Work is completed work, in percent of the same tenant's alone. "
    "A dash is unknown: a p99 needs 100 samples in every repeat, and a p99.9 needs 1,000. "
    "Never means not within the run."
)


def title(metadata: Metadata) -> str:
    return f"{metadata.suite.title}{' (simulated)' if metadata.simulated else ''}"


def verdict(summary: Summary) -> Paragraph:
    metadata = summary.metadata
    met = sum(check.verdict == "met" for check in summary.checks)
    if summary.checks:
        word = "Passed" if summary.passed else "Failed"
        text = f"{word}: {met} of {len(summary.checks)} thresholds met."
    else:
        text = "No thresholds were set." if summary.passed else "Failed: nothing was measured."
    if metadata.state != "finished":
        text += " The benchmark did not finish."
    if metadata.anomalies:
        text += f" Anomalies: {len(metadata.anomalies)}."
    return Paragraph(text, "good" if summary.passed else "bad")


def gaps(rows: Sequence[Row]) -> Iterator[Paragraph]:
    for path, status in dict.fromkeys((r.path, r.status) for r in rows if r.status != "ok"):
        yield Paragraph(f"{path}: {status}.", "note")
    for row in (row for row in rows if row.limit_had_no_effect):
        yield Paragraph(f"{row.path}: the limit on {row.tenant} had no effect.", "warning")


def describe(tenant: Tenant, metadata: Metadata, experiment: Experiment) -> str:
    facts = metadata.loads.get(experiment.name, {}).get(tenant.name, {})
    fields = tenant.model_dump(exclude={"name"}, exclude_none=True) | facts
    if tenant.command:
        fields["command"] = shlex.join(tenant.command)
    return "; ".join(f"{key} = {value}" for key, value in fields.items())


def tenant_section(summary: Summary, experiment: Experiment, tenant: Tenant) -> Iterator[Block]:
    rows = summary.rows_of(experiment, tenant)
    yield Heading(3, f"Tenant {tenant.name}")
    yield Paragraph(describe(tenant, summary.metadata, experiment), "note")
    yield from plots.of_tenant(summary, experiment, tenant)
    work = figure_table(rows, (*tables.WORK, "error_rate"))
    if tenant.serves:
        yield Heading(4, "Request latency, from arrival")
        yield from figure_table(rows, tables.LATENCY)
        yield from figure_table(rows, tables.TOKENS)
        yield from work
    else:
        yield from work
        for table in figure_table(rows, tables.LATENCY):
            yield Heading(4, "Latency" if tenant.command else "Time of a step")
            yield table


def experiment_section(summary: Summary, experiment: Experiment) -> Iterator[Block]:
    metadata = summary.metadata
    yield Heading(2, f"Experiment {experiment.name}")
    timing = (
        f"{metadata.suite.repeats} repeats, each of {experiment.rest_seconds:g} s of rest, "
        f"{experiment.warm_up_seconds:g} s of warm-up "
        f"and a sample of {experiment.sample_seconds:g} s."
    )
    if experiment.alone_seconds:
        timing += (
            " With no neighbour and no limit, a model or a load that is not a server"
            f" is sampled for {experiment.alone_seconds:g} s."
        )
    yield Paragraph(timing)
    rows = {tenant.name: summary.rows_of(experiment, tenant) for tenant in experiment.tenant}
    reporting = [tenant for tenant in experiment.tenant if tenant.progress] or experiment.tenant
    yield from gaps([row for tenant in reporting for row in rows[tenant.name]])
    for tenant in experiment.tenant:
        yield from tenant_section(summary, experiment, tenant)
    for table in figure_table(summary.totals_of(experiment), tables.TOTALS):
        yield Heading(3, "All tenants together")
        yield table
    # Every tenant's row holds the whole card's gauges. Only alone do they differ.
    first, *others = rows.values()
    on_card = list(first)
    if others:
        alone = [each for own in rows.values() for each in own if each.path == "alone"]
        on_card = [Row("", "", f"alone ({each.tenant})", stats=each.stats) for each in alone]
        on_card += [row for row in first if row.path != "alone"]
    for table in figure_table(on_card, tables.DEVICE):
        yield Heading(3, "The whole GPU")
        yield table
    given = metadata.given.get(experiment.name, {})
    if lines := [(p, *each) for p in metadata.suite.paths for each in given.get(p, {}).items()]:
        yield Heading(3, "What each path was given")
        yield text_table(["Path", "Tenant", "Given"], lines)


def blocks(summary: Summary) -> Iterator[Block]:
    metadata = summary.metadata
    yield Heading(1, title(metadata))
    yield Paragraph(f"{plots.hardware(metadata)}, {metadata.started}", "note")
    if metadata.simulated:
        yield Paragraph(SIMULATED, "warning")
    yield verdict(summary)
    if summary.checks:
        yield tables.threshold_table(summary.checks)
    yield from overview.blocks(metadata.suite, summary)
    yield Paragraph(LEGEND, "note")
    for experiment in metadata.suite.experiment:
        yield from experiment_section(summary, experiment)
    yield Heading(2, "Anomalies")
    lines = [(each.kind, each.where, each.detail) for each in metadata.anomalies]
    yield text_table(["Kind", "Where", "Detail"], lines) if lines else Paragraph("None.")
    yield Heading(2, "Metadata")
    phases = ", ".join(f"{name} {seconds:.0f}" for name, seconds in metadata.phase_seconds.items())
    is_fresh = metadata.suite.redeploy or metadata.suite.alternate
    card = {
        "Started": metadata.started,
        "Duration": f"{metadata.seconds:.0f} s ({phases})",
        "Deployments": "new for each repeat" if is_fresh else "kept across repeats",
        "Paths": "alternating" if metadata.suite.alternate else "one after another",
        **metadata.machine,
        **metadata.software,
    }
    yield text_table(["Item", "Value"], list(card.items()))
