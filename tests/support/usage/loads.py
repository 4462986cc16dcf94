"""Sets a usage report against the work that the loads have counted themselves."""

import signal
import time
from typing import NamedTuple

from rig import Rig
from waiting import eventually
from workers import Worker

HOUR = 3600


class Reading(NamedTuple):
    """Seconds."""

    at: float
    counted: float
    used: float
    unknown: float


def rows(rig: Rig, by: str = "tenant") -> dict[str, dict]:
    report = rig.client.request("GET", f"/v1/usage?since=1d&by={by}")
    return {row["name"]: row for row in report["rows"]}


def read(rig: Rig, loads: dict[str, Worker]) -> dict[str, Reading]:
    time.sleep(0.25)  # so that the report is a fresh one
    at = time.monotonic()
    counts = {name: w.report().launches * w.load.kernel_us / 1e6 for name, w in loads.items()}
    found = rows(rig)
    return {
        name: Reading(at, count, *(found[name][k] * HOUR for k in ("gpu_hours", "unknown_hours")))
        for name, count in counts.items()
    }


def await_work(rig: Rig, loads: dict[str, Worker]) -> None:
    eventually(lambda: all(rows(rig).get(name, {}).get("gpu_hours") for name in loads), 20)


def across_restarts(rig: Rig, loads: dict[str, Worker], stretch: float, **agent) -> dict:
    """Each load's error in percent, and its unknown seconds, in which it kept its mean pace."""
    before = read(rig, loads)
    for number in (signal.SIGTERM, signal.SIGKILL):
        time.sleep(stretch)
        rows(rig)  # A report writes the record, so that the kill loses only what follows.
        time.sleep(0.5)
        rig.stop_agent(number)
        rig.start_agent(**agent)
    time.sleep(stretch)
    results = {}
    for name, after in read(rig, loads).items():
        seconds, counted, used, unknown = (a - b for a, b in zip(after, before[name], strict=True))
        results[name] = 100 * ((used + unknown * counted / seconds) / counted - 1), unknown
    return results
