"""Rows as progress lines, as a Markdown table and as JSON."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gpuwarden.bench.verdicts import Row

USAGE_COLUMNS = {
    "work": "Work",
    "utilisation": "Utilisation",
    "deviation": "Deviation",
    "smi_utilisation": "nvidia-smi",
    "smi_deviation": "Its deviation",
}
LEGEND = (
    "Work is the rate of completed work, as a percentage of the same load's rate alone. "
    "Utilisation is the whole device's, from NVML's 200 ms samples, and deviation is its standard "
    "deviation from second to second. The next two columns are the same from nvidia-smi's gauge."
)


def usage_figures(row: Row) -> dict[str, float | None]:
    if row.usage is None:
        return dict.fromkeys(USAGE_COLUMNS)
    values = (row.usage.work, *row.usage.device, *row.usage.smi)
    return dict(zip(USAGE_COLUMNS, values, strict=True))


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return str(value) if isinstance(value, int) else f"{value:.2f}"


def listed(figures: Mapping[str, float | None]) -> str:
    return "; ".join(f"{name}: {number(value)}" for name, value in figures.items())


def outcome(row: Row) -> str:
    if row.verdict == "error":
        return f"error: {row.error}"
    if row.verdict == "unavailable":
        return f"unavailable: {row.unavailable}"
    if row.verdict == "missed":
        return "missed: " + ", ".join(name for name, met in row.checks.items() if not met)
    return row.verdict or ""


def progress_line(row: Row) -> str:
    known = {name: value for name, value in usage_figures(row).items() if value is not None}
    parts = (f"{row.case}, {row.subject}", listed({**known, **row.figures}), outcome(row))
    return " | ".join(part for part in parts if part)


def markdown(setup: Mapping[str, Any], rows: Sequence[Row]) -> str:
    header = ["Case", "Subject", *USAGE_COLUMNS.values(), "Other figures", "Target", "Verdict"]
    table = [header, ["---"] * len(header)]
    for row in rows:
        usage = map(number, usage_figures(row).values())
        target = ", ".join(row.checks)
        table.append([row.case, row.subject, *usage, listed(row.figures), target, outcome(row)])
    cells = [[" ".join(cell.replace("|", "\\|").split()) for cell in line] for line in table]
    title = f"{setup['card']}, driver {setup['driver']}, PyTorch {setup['torch']}"
    return "\n".join([title, "", *(f"| {' | '.join(line)} |" for line in cells), "", LEGEND, ""])


def write_results(folder: Path, setup: Mapping[str, Any], rows: Sequence[Row]) -> None:
    records = [
        {
            "case": row.case,
            "subject": row.subject,
            **usage_figures(row),
            "figures": row.figures,
            "checks": row.checks,
            "verdict": row.verdict,
            "error": row.error,
            "unavailable": row.unavailable,
        }
        for row in rows
    ]
    (folder / "results.json").write_text(json.dumps({**setup, "rows": records}, indent=2) + "\n")
    (folder / "results.md").write_text(markdown(setup, rows), encoding="utf-8")


def write_raw(folder: Path, raw: Mapping[str, Any], max_bytes: int = 15 << 20) -> None:
    """Status records are the bulk and the least precious, so they are thinned until it fits."""
    status = list(raw["status"])
    while True:
        text = json.dumps({**raw, "status": status}, separators=(",", ":"))
        if len(text) <= max_bytes or len(status) <= 1:
            break
        status = status[::2]
    (folder / "raw.json").write_text(text)
