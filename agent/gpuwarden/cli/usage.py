"""`gpuwarden usage`."""

import csv
import json
import sys
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any
from urllib.parse import urlencode

import typer

from gpuwarden.cli.options import Json, client, given
from gpuwarden.errors import BadInputError
from gpuwarden.text import printable

Document = dict[str, Any]
HEADINGS = {
    "gpu_hours": ("USED", "GPU-h"),
    "booked_gpu_hours": ("BOOKED", "GPU-h"),
    "held_gib_hours": ("HELD", "GiB-h"),
    "idle_gib_hours": ("IDLE", "GiB-h"),
    "queue_wait_hours": ("QUEUED", "h"),
    "memory_wait_hours": ("MEM WAIT", "h"),
    "energy_kwh": ("ENERGY", "kWh"),
    "unknown_hours": ("UNKNOWN", "h"),
}
FIGURES = (*HEADINGS, "memory_unknown_hours", "energy_unknown_hours")
REST = "(the rest)"
WHEN = "A time ago such as 12h or 30d, a date, or an ISO 8601 time."


def usage(
    since: Annotated[str, typer.Option(metavar="WHEN", help=WHEN)] = "30d",
    until: Annotated[
        str | None, typer.Option(metavar="WHEN", help="The end, which is not included.")
    ] = None,
    by: Annotated[
        str, typer.Option(metavar="GROUP", help="user, tenant, gpu or label:KEY.")
    ] = "user",
    limit: Annotated[
        int | None, typer.Option(metavar="N", help="The most rows. The default is 1000.")
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: Json = False,
) -> None:
    """Show who used what: GPU time, memory, waiting and energy."""
    if as_csv and as_json:
        raise BadInputError("give only one of --csv and --json")
    query = urlencode(given(since=since, until=until, by=by, limit=limit), errors="replace")
    report = client().request("GET", f"/v1/usage?{query}")
    if as_json:
        print(json.dumps(report, indent=2))
    elif as_csv:
        csv.writer(sys.stdout).writerows(csv_rows(report))
        for note in notes(report):
            print(note, file=sys.stderr)
    else:
        print("\n".join([*table(report), "", *notes(report)]))


def spreadsheet_text(name: str) -> str:
    """An apostrophe goes before whatever a spreadsheet might take for a formula, number or date."""
    text = printable(name)
    word = text.rstrip("0123456789-/., ").lower()
    months = "january february march april may june july august september october november december"
    is_date = word != text.lower() and len(word) > 2 and f" {word}" in f" {months}"
    is_plain = text[:1].isalpha() and not is_date and text.lower() not in ("true", "false")
    # Where the semicolon divides cells, one in a name would start a new cell.
    return (text if is_plain or not text else f"'{text}").replace(";", ";'")


def csv_rows(report: Document) -> Iterator[list[object]]:
    """An unknown figure is an empty cell."""

    def figures(row: Document) -> list[str]:
        return ["" if row[name] is None else f"{row[name]:.6f}" for name in FIGURES]

    yield ["name", "owner", "uid", "index", *FIGURES]
    for row in report["rows"]:
        names = spreadsheet_text(row["name"]), spreadsheet_text(row["owner"] or "")
        yield [*names, row["uid"], row["index"], *figures(row)]
    if report["rest"]:
        yield [REST, "", "", "", *figures(report["rest"])]


def _number(value: float | None) -> str:
    if value is None:
        return "?"
    return "0" if not value else "<0.01" if value < 0.005 else f"{value:.2f}"


def table(report: Document) -> list[str]:
    from rich.cells import cell_len

    by = report["by"]
    titles = ["TENANT", "OWNER"] if by == "tenant" else [by.removeprefix("label:").upper()]

    def line(names: list[str], row: Document) -> list[str]:
        return [*(*names, "")[: len(titles)], *(_number(row[name]) for name in HEADINGS)]

    lines = [
        [*titles, *(heading for heading, _ in HEADINGS.values())],
        [*[""] * len(titles), *(unit for _, unit in HEADINGS.values())],
    ]
    for row in report["rows"]:
        name = row["name"] if row["index"] is None else str(row["index"])
        lines.append(line([name, row["owner"] or "?"], row))
    if report["rest"]:
        lines.append(line([REST], report["rest"]))
    if by != "gpu":  # The cards' rows hold more than their tenants' sum.
        lines.append(line(["(total)"], report["total"]))
    lines = [list(map(printable, cells)) for cells in lines]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def padded(column: int, cell: str) -> str:
        space = " " * (widths[column] - cell_len(cell))
        return cell + space if column < len(titles) else space + cell

    return ["  ".join(padded(*each) for each in enumerate(cells)) for cells in lines]


def notes(report: Document) -> Iterator[str]:
    since, until = (datetime.fromtimestamp(report[end]) for end in ("since", "until"))
    yield f"From {since:%Y-%m-%d %H:%M} to {until:%Y-%m-%d %H:%M}."
    if report["simulated"]:
        yield "Simulated: these figures are not from a real GPU."
    if (unknown := report["unknown_card_hours"]) >= 0.005:
        hours = f"{unknown:.2f} of the cards' {report['card_hours']:.2f} hours"
        yield f"The agent did not see {hours}, so what was used then is unknown."
    total = report["total"]
    for name, what in (("memory_unknown_hours", "Memory"), ("energy_unknown_hours", "Energy")):
        if total[name] - total["unknown_hours"] >= 0.005:
            yield f"{what} could not be read for {total[name]:.2f} of the tenants' hours."
    if idle := report["idle_energy_kwh"]:
        yield f"The cards drew {_number(idle)} kWh while nobody worked on them."
    if report["truncated"]:
        yield f"Only the {len(report['rows'])} largest rows are shown; raise --limit for more."
