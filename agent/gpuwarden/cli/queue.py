"""`gpuwarden queue`: list the jobs that wait for cards, and cancel one."""

import json
from datetime import timedelta
from typing import Annotated, Any
from urllib.parse import quote

import typer

from gpuwarden.cli.options import Json, client
from gpuwarden.errors import BadInputError, NotFoundError
from gpuwarden.text import printable

HEADINGS = ("PLACE", "ID", "OWNER", "PID", "JOB", "GPUS", "WAITED", "STATE")

queue_app = typer.Typer(rich_markup_mode=None)


@queue_app.callback(invoke_without_command=True)
def list_jobs(context: typer.Context, as_json: Json = False) -> None:
    """List the jobs that wait for cards, or cancel one."""
    if context.invoked_subcommand:
        return
    answer = client().request("GET", "/v1/queue")
    if as_json:
        print(json.dumps(answer, indent=2))
    elif not answer["jobs"]:
        print("No job is waiting.")
    else:
        rows = [HEADINGS, *map(_row, answer["jobs"])]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            print("  ".join(map(str.ljust, row, widths)).rstrip())


def _row(job: dict[str, Any]) -> tuple[str, ...]:
    cells = (
        job["place"],
        job["id"],
        job["owner"]["name"],
        job["pid"],
        job["name"] or job["command"],
        job["gpus"],
        timedelta(seconds=round(job["waited_seconds"])),
        job["waits_for"] or "-",
    )
    return tuple(printable(str(cell)) for cell in cells)


@queue_app.command()
def cancel(job: Annotated[str, typer.Argument(help="Its id or name.")]) -> None:
    """Take a job out of the queue, or send SIGTERM to a run that has started."""
    if not job:
        raise BadInputError("name a job; see `gpuwarden queue`")
    word = quote(job, safe="", errors="replace")
    try:
        print(f"Cancelled {client().request('DELETE', f'/v1/queue/{word}')['id']}.")
    except NotFoundError:
        print(f"Sent SIGTERM to {client().request('DELETE', f'/v1/runs/{word}')['id']}.")
